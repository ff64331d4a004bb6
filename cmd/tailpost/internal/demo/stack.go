// Package demo runs the example shop on throwaway servers, through faults.
package demo

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http/httptest"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/redis/go-redis/v9"

	"github.com/tailpost/tailpost/consumerkit"
	"github.com/tailpost/tailpost/examples/shop"
	"github.com/tailpost/tailpost/internal/support/localstack"
	"github.com/tailpost/tailpost/migrations"
)

// A Demo is the running stack.
type Demo struct {
	out      io.Writer
	postgres localstack.Postgres
	redis    localstack.Redis
	relay    *localstack.Process
	listen   string

	db     *pgxpool.Pool
	client *redis.Client
	bank   shop.FakeBank
	placed int

	// cleanUp runs in reverse.
	cleanUp []func()
}

// Start starts the servers and a relay. It tells its story on out.
func Start(ctx context.Context, out io.Writer) (*Demo, error) {
	_, noPostgres := localstack.PostgresProgram("initdb")
	_, noRedis := localstack.RedisProgram()
	if err := errors.Join(noPostgres, noRedis); err != nil {
		return nil, err
	}
	d := &Demo{out: out}
	if err := d.start(ctx); err != nil {
		d.Stop()
		return nil, err
	}
	return d, nil
}

func (d *Demo) start(ctx context.Context) (err error) {
	d.say("Starting a throwaway Postgres and Redis.")
	if d.postgres, err = localstack.StartPostgres(ctx); err != nil {
		return err
	}
	d.cleanUp = append(d.cleanUp, d.postgres.Remove)
	if d.redis, err = localstack.StartRedis(ctx); err != nil {
		return err
	}
	d.client = redis.NewClient(&redis.Options{Addr: d.redis.Addr()})
	d.cleanUp = append(d.cleanUp, d.redis.Remove, func() { _ = d.client.Close() })
	if d.db, err = pgxpool.New(ctx, d.postgres.URL("postgres")+"&pool_max_conns=10"); err != nil {
		return err
	}
	d.cleanUp = append(d.cleanUp, d.db.Close)
	if err := migrations.Up(ctx, d.db); err != nil {
		return err
	}
	if _, err := d.db.Exec(ctx, shop.Schema); err != nil {
		return err
	}

	port, err := localstack.FreePort()
	if err != nil {
		return err
	}
	d.listen = "127.0.0.1:" + strconv.Itoa(port)
	if err := d.startRelay(); err != nil {
		return err
	}
	d.cleanUp = append(d.cleanUp, func() { d.relay.End(syscall.SIGKILL) })
	return nil
}

// startRelay runs this same program as a relay, so that there is a process to kill.
func (d *Demo) startRelay() error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	cmd := exec.Command(self, "relay", "--database-url", d.postgres.URL("postgres"), "--redis-url", d.redis.URL(), "--listen", d.listen, "--show-payloads")
	// The user's own settings must not lead it to another server.
	cmd.Env = slices.DeleteFunc(os.Environ(), func(v string) bool { return strings.HasPrefix(v, "TAILPOST_") })
	relay, err := localstack.Start(cmd)
	if err == nil {
		d.relay = relay
	}
	return err
}

func (d *Demo) openShop(ctx context.Context) error {
	bank := httptest.NewServer(&d.bank)
	consumers, err := shop.Consumers(consumerkit.Config{DB: d.db, Redis: d.client, Concurrency: 4, Logger: slog.New(slog.DiscardHandler)}, shop.Bank(bank.URL))
	ctx, stop := context.WithCancel(ctx)
	var running sync.WaitGroup
	d.cleanUp = append(d.cleanUp, bank.Close, running.Wait, stop)
	if err != nil {
		return err
	}
	for _, c := range consumers {
		running.Go(func() { _ = c.Run(ctx) }) // the schema is there
	}
	return nil
}

// Stop leaves nothing running, and nothing on disk.
func (d *Demo) Stop() {
	for _, undo := range slices.Backward(d.cleanUp) {
		undo()
	}
}

func (d *Demo) say(format string, args ...any) { fmt.Fprintf(d.out, format+"\n", args...) }
