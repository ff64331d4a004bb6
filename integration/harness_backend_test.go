package integration

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"time"

	"github.com/testcontainers/testcontainers-go"
	"github.com/testcontainers/testcontainers-go/wait"

	"github.com/tailpost/tailpost/internal/support/localstack"
)

// A server is a real Postgres or Redis, wherever it runs.
type server struct {
	url    string
	remove func()
}

type backend interface {
	postgres(ctx context.Context, settings ...string) (server, error)
	redis(ctx context.Context) (server, error)
}

func pickBackend(ctx context.Context) (backend, error) {
	switch asked := os.Getenv("TAILPOST_TEST_BACKEND"); asked {
	case "local":
		return local{}, nil
	case "containers":
		return containers{}, dockerAnswers(ctx)
	case "":
		_, noPostgres := localstack.PostgresProgram("initdb")
		_, noRedis := localstack.RedisProgram()
		if noPostgres == nil && noRedis == nil {
			return local{}, nil
		}
		if err := dockerAnswers(ctx); err != nil {
			return nil, errors.Join(noPostgres, noRedis, err)
		}
		return containers{}, nil
	default:
		return nil, fmt.Errorf("TAILPOST_TEST_BACKEND is %q: use local or containers", asked)
	}
}

type local struct{}

func (local) postgres(ctx context.Context, settings ...string) (server, error) {
	p, err := localstack.StartPostgres(ctx, settings...)
	if err != nil {
		return server{}, err
	}
	return server{p.URL("postgres"), p.Remove}, nil
}

func (local) redis(ctx context.Context) (server, error) {
	r, err := localstack.StartRedis(ctx)
	if err != nil {
		return server{}, err
	}
	return server{r.URL(), r.Remove}, nil
}

type containers struct{}

func dockerAnswers(ctx context.Context) (err error) {
	defer func() {
		if cause := recover(); cause != nil { // testcontainers panics when it finds no socket
			err = fmt.Errorf("no Docker engine answers: %v", cause)
		}
	}()
	provider, err := testcontainers.NewDockerProvider()
	if err != nil {
		return err
	}
	defer provider.Close()
	return provider.Health(ctx)
}

func (containers) postgres(ctx context.Context, settings ...string) (server, error) {
	args := []string{"postgres"}
	for _, setting := range settings {
		args = append(args, "-c", setting)
	}
	return startContainer(ctx, cmp.Or(os.Getenv("POSTGRES_IMAGE"), "postgres:18"), "5432/tcp",
		"postgres://postgres:postgres@%s/postgres?sslmode=disable",
		testcontainers.WithEnv(map[string]string{"POSTGRES_PASSWORD": "postgres"}), testcontainers.WithCmd(args...),
		// The first time, it is only up to be initialised.
		testcontainers.WithWaitStrategy(wait.ForLog("ready to accept connections").WithOccurrence(2).WithStartupTimeout(2*time.Minute)))
}

func (containers) redis(ctx context.Context) (server, error) {
	return startContainer(ctx, cmp.Or(os.Getenv("REDIS_IMAGE"), "redis:8"), "6379/tcp", "redis://%s",
		testcontainers.WithCmd("redis-server", "--save", "", "--protected-mode", "no"),
		testcontainers.WithWaitStrategy(wait.ForLog("Ready to accept connections")))
}

func startContainer(ctx context.Context, image, port, urlFormat string, opts ...testcontainers.ContainerCustomizer) (server, error) {
	c, err := testcontainers.Run(ctx, image, append(opts, testcontainers.WithExposedPorts(port), testcontainers.WithLogger(log.New(io.Discard, "", 0)))...)
	remove := func() { _ = testcontainers.TerminateContainer(c, testcontainers.StopTimeout(0)) }
	if err != nil {
		remove()
		return server{}, fmt.Errorf("start %s: %w", image, err)
	}
	address, err := c.Endpoint(ctx, "")
	return server{fmt.Sprintf(urlFormat, address), remove}, err
}
