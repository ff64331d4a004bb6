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

// A Demo is a running Postgres, Redis and relay, with the shop that uses them.
type Demo struct {
	out      io.Writer
	postgres localstack.Postgres
	redis    localstack.Redis
	relay    *localstack.Process
	// listen is the address of the relay's dashboard.
	listen string

	// db has the outbox, the orders and the payments. ledgerDB has the ledger.
	db       *pgxpool.Pool
	ledgerDB *pgxpool.Pool
	client   *redis.Client
	bank     shop.FakeBank
	// placed counts the orders, including those that were rolled back.
	placed int
	// lostInRestore and appliedAgain are as in Tally.
	lostInRestore, appliedAgain int

	// cleanUp undoes what has been started. Stop runs it from last to first.
	cleanUp []func()
}

// Start starts the servers and a relay. It tells its story on out.
func Start(ctx context.Context, out io.Writer) (*Demo, error) {
	if err := localstack.CheckPrograms(); err != nil {
		return nil, err
	}
	d := &Demo{out: out}
	if err := d.start(ctx); err != nil {
		d.Stop()
		return nil, err
	}
	return d, nil
}

func (d *Demo) start(ctx context.Context) error {
	d.say("Starting a throwaway Postgres and Redis.")
	if err := d.startPostgres(ctx); err != nil {
		return err
	}
	if err := d.startRedis(ctx); err != nil {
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
	// The demo replaces the relay, so this ends whichever one runs by then.
	d.onStop(func() { d.relay.End(syscall.SIGKILL) })
	return nil
}

// startPostgres also creates the shop's two databases.
func (d *Demo) startPostgres(ctx context.Context) error {
	server, err := localstack.StartPostgres(ctx)
	if err != nil {
		return err
	}
	d.postgres = server
	d.onStop(server.Remove)

	d.db, err = d.openDatabase(ctx, "postgres")
	if err != nil {
		return err
	}
	if err := d.administer(ctx, `CREATE DATABASE `+ledgerDatabase); err != nil {
		return err
	}
	d.ledgerDB, err = d.openDatabase(ctx, ledgerDatabase)
	return err
}

// openDatabase connects to a database, and creates Tailpost's tables and the shop's in it.
func (d *Demo) openDatabase(ctx context.Context, name string) (*pgxpool.Pool, error) {
	db, err := pgxpool.New(ctx, d.postgres.URL(name)+"&pool_max_conns=10")
	if err != nil {
		return nil, err
	}
	d.onStop(db.Close)

	if err := migrations.Up(ctx, db); err != nil {
		return nil, err
	}
	_, err = db.Exec(ctx, shop.Schema)
	return db, err
}

func (d *Demo) startRedis(ctx context.Context) error {
	server, err := localstack.StartRedis(ctx)
	if err != nil {
		return err
	}
	d.redis = server
	d.onStop(server.Remove)

	d.client = redis.NewClient(&redis.Options{Addr: server.Addr()})
	d.onStop(func() { _ = d.client.Close() })
	return nil
}

// startRelay runs this same program as a relay, so that there is a process to kill.
func (d *Demo) startRelay() error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	cmd := exec.Command(self, "relay",
		"--database-url", d.postgres.URL("postgres"),
		"--consumer-database-url", d.postgres.URL(ledgerDatabase),
		"--redis-url", d.redis.URL(),
		"--listen", d.listen,
		"--show-payloads")
	// The user's own settings must not lead it to another server.
	isSetting := func(variable string) bool { return strings.HasPrefix(variable, "TAILPOST_") }
	cmd.Env = slices.DeleteFunc(os.Environ(), isSetting)

	relay, err := localstack.Start(cmd)
	if err != nil {
		return err
	}
	d.relay = relay
	return nil
}

// openShop starts the bank and the shop's consumers.
func (d *Demo) openShop(ctx context.Context) error {
	bank := httptest.NewServer(&d.bank)
	d.onStop(bank.Close)

	cfg := consumerkit.Config{DB: d.db, Redis: d.client, Concurrency: 4, Logger: slog.New(slog.DiscardHandler)}
	payments, paymentsErr := shop.PaymentsConsumer(cfg, shop.Bank(bank.URL))
	orders, ordersErr := shop.OrdersConsumer(cfg)
	cfg.DB = d.ledgerDB
	ledger, ledgerErr := shop.LedgerConsumer(cfg)
	if err := errors.Join(paymentsErr, ordersErr, ledgerErr); err != nil {
		return err
	}

	ctx, cancel := context.WithCancel(ctx)
	var running sync.WaitGroup
	for _, consumer := range []*consumerkit.Consumer{payments, orders, ledger} {
		// Run fails only on a schema that does not suit it, and this one has just been migrated.
		running.Go(func() { _ = consumer.Run(ctx) })
	}
	d.onStop(func() {
		cancel()
		running.Wait()
	})
	return nil
}

func (d *Demo) onStop(undo func()) {
	d.cleanUp = append(d.cleanUp, undo)
}

// Stop leaves nothing running, and nothing on disk.
func (d *Demo) Stop() {
	for _, undo := range slices.Backward(d.cleanUp) {
		undo()
	}
}

func (d *Demo) say(format string, args ...any) { fmt.Fprintf(d.out, format+"\n", args...) }
