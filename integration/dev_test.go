package integration

import (
	"bufio"
	"encoding/json"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/redis/go-redis/v9"

	"github.com/tailpost/tailpost/internal/support/localstack"
)

// A devRun is a `tailpost dev` that has said that it is ready.
type devRun struct {
	*localstack.Process `json:"-"`
	Ports               struct{ Postgres, Redis, Dashboard int }
	PasswordFile        string `json:"password_file"`
	Exports             []string
}

// devDir returns a folder that Postgres's user can reach even under root, unlike the test's own.
func (e *env) devDir() string {
	parent, err := os.MkdirTemp("", "tailpost-dev-test-")
	e.NoError(err)
	e.Cleanup(func() { _ = os.RemoveAll(parent) })
	e.NoError(os.Chmod(parent, 0o711)) //nolint:gosec // see above
	return filepath.Join(parent, "ada's data")
}

// startDev runs it with variables that lead to the env's own servers, which it is to ignore.
func (e *env) startDev(dir string, flags ...string) devRun {
	output, input, err := os.Pipe()
	e.NoError(err)
	defer output.Close()
	cmd := e.command(shared.binary, append([]string{"dev", "--json", "--dir", dir}, flags...)...)
	cmd.Stdout = input
	run := devRun{Process: e.start(cmd)}
	e.Cleanup(func() { run.End(syscall.SIGINT) })
	e.NoError(input.Close())

	line, err := bufio.NewReader(output).ReadBytes('\n')
	e.NoError(err)
	e.NoError(json.Unmarshal(line, &run))
	return run
}

// inDev runs tailpost in a shell into which the run's lines have been pasted.
func (e *env) inDev(run devRun, args ...string) string {
	script := strings.Join(run.Exports, "\n") + "\n" + `exec "$@"`
	return e.succeed(e.command("sh", append([]string{"-c", script, "sh", shared.binary}, args...)...))
}

func TestLocalDevKeepsItsDataAndAddressesThroughAStopAndAKill(t *testing.T) {
	e := newEnv(t)
	dir := e.devDir()
	first := e.startDev(dir)
	e.inDev(first, "emit", "orders", "{}", "--key", "kept")
	e.Zero(e.count("tailpost.outbox"), "the user's own database")

	second := e.try("dev", "--dir", dir)
	e.Equal(2, second.code)
	e.Contains(second.errors, "another `tailpost dev` is using")

	first.End(syscall.SIGINT)
	e.True(first.State().Success())
	for _, port := range []int{first.Ports.Postgres, first.Ports.Redis, first.Ports.Dashboard} {
		e.NoError(localstack.CheckPort(port))
	}

	e.startDev(dir).End(syscall.SIGKILL)
	last := e.startDev(dir)
	e.Equal(first.Exports, last.Exports)
	e.Equal(first.Ports, last.Ports)
	e.Contains(e.inDev(first, "events", "--key", "kept"), "orders")

	password := strings.TrimSpace(e.readFile(last.PasswordFile))
	e.NotContains(strings.Join(last.Exports, ""), password)
	client := redis.NewClient(&redis.Options{Addr: localstack.Loopback(last.Ports.Redis), Password: password})
	defer client.Close()
	e.until("the relay has sent the event", func() bool { return client.XLen(e.ctx, "orders").Val() == 1 })
	e.untilStatus("http://ada:"+password+"@"+localstack.Loopback(last.Ports.Dashboard), http.StatusOK)
	e.wantPasswordsAsked(last)
}

func (e *env) wantPasswordsAsked(run devRun) {
	_, err := pgconn.Connect(e.ctx, "postgres://postgres@"+localstack.Loopback(run.Ports.Postgres)+"?sslmode=disable")
	e.ErrorContains(err, "password")
	client := redis.NewClient(&redis.Options{Addr: localstack.Loopback(run.Ports.Redis)})
	defer client.Close()
	e.ErrorContains(client.Ping(e.ctx).Err(), "NOAUTH")
	e.untilStatus("http://"+localstack.Loopback(run.Ports.Dashboard), http.StatusUnauthorized)

	info, err := os.Stat(run.PasswordFile)
	e.NoError(err)
	e.Equal(os.FileMode(0o600), info.Mode())
}

func TestLocalDevSaysWhatIsInItsWay(t *testing.T) {
	e := newEnv(t)
	wantRefusal := func(dir, reason string) {
		refused := e.try("dev", "--dir", dir)
		e.Equal(2, refused.code)
		e.Contains(refused.errors, reason)
	}
	dir := e.devDir()
	first := e.startDev(dir)
	first.End(syscall.SIGINT)
	wantRefusal(filepath.Dir(dir), "has files that `tailpost dev` did not make")

	squatter, err := net.Listen("tcp", localstack.Loopback(first.Ports.Redis))
	e.NoError(err)
	defer squatter.Close()
	wantRefusal(dir, "--redis-port")
	port, err := localstack.FreePort()
	e.NoError(err)
	moved := e.startDev(dir, "--redis-port", strconv.Itoa(port))
	e.Equal(port, moved.Ports.Redis)
	moved.End(syscall.SIGINT)

	e.NoError(os.WriteFile(filepath.Join(dir, "postgres", "data", "PG_VERSION"), []byte("13\n"), 0o600))
	wantRefusal(dir, "is of Postgres 13")

	withoutRedis := e.command(shared.binary, "dev", "--dir", dir)
	withoutRedis.Env = append(withoutRedis.Env, "PATH=", "TAILPOST_REDIS_SERVER=")
	e.Contains(e.finish(withoutRedis).errors, "Redis is not installed")

	if os.Geteuid() == 0 {
		private := filepath.Join(filepath.Dir(dir), "private")
		e.NoError(os.Mkdir(private, 0o700))
		wantRefusal(filepath.Join(private, "dev"), "runs as the user nobody")
	}
}
