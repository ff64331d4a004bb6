package integration

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"log/slog"
	"net/http"
	"os"
	"os/signal"
	"sync"
	"syscall"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/tailpost/tailpost/consumerkit"
	"github.com/tailpost/tailpost/internal/support/connect"
	"github.com/tailpost/tailpost/internal/support/localstack"
	"github.com/tailpost/tailpost/internal/wire"
)

// The test binary runs as a child in place of its tests when this variable holds a child in JSON.
const childVariable = "TAILPOST_TEST_CHILD"

// A child is a consumer of group billing in a process of its own, which a test can kill or freeze.
// It is told what to do by an event's type, as in handle.
type child struct {
	Name, Stream   string
	MaxAttempts    int
	HandlerTimeout time.Duration
	Remember       time.Duration
	// Kind, unless empty, is another kind of handler than that of New.
	Kind handlerKind
	// Lease, unless zero, is how soon it is succeeded.
	Lease time.Duration
	// Flaky fails the first attempt at one event in twenty.
	Flaky bool
	// Wild goes wrong in all the ways that the torture has.
	Wild        bool
	EventsPerTx int
	// Freezes obeys the type "freeze".
	Freezes bool
	// Listen is where it serves the Go runtime's metrics.
	Listen string
	// Produces makes it the torture's producer instead.
	Produces *traffic
}

func (e *env) spawn(c child) *localstack.Process {
	spec, err := json.Marshal(c)
	e.NoError(err)
	cmd := e.command(os.Args[0])
	cmd.Env = append(cmd.Env, childVariable+"="+string(spec), "POD_NAME="+c.Name)
	return e.start(cmd)
}

func runChild(spec string) (exitCode int) {
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	defer stop()
	var c child
	err := json.Unmarshal([]byte(spec), &c)
	if err == nil {
		err = c.run(ctx)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		return 1
	}
	return 0
}

func (c child) run(ctx context.Context) error {
	db, err := pgxpool.New(ctx, os.Getenv("TAILPOST_DATABASE_URL")+"&pool_max_conns=8&connect_timeout=5")
	if err != nil {
		return err
	}
	if c.Produces != nil {
		c.Produces.produce(ctx, db)
		return nil
	}
	if c.Listen != "" {
		go http.ListenAndServe(c.Listen, promhttp.Handler()) //nolint:errcheck,gosec // the test notices if it is not there
	}
	client, err := connect.Redis(os.Getenv("TAILPOST_REDIS_URL"), connect.Files{})
	if err != nil {
		return err
	}
	timings := wire.DefaultTimings()
	timings.ShardLease = cmp.Or(c.Lease, timings.ShardLease)
	consumer, err := c.newConsumer(consumerkit.Config{
		Timings: &timings,
		Logger:  slog.New(slog.NewTextHandler(os.Stderr, nil)),
		DB:      db, Redis: client, Stream: cmp.Or(c.Stream, "orders"), Group: "billing", Concurrency: 4, EventsPerTx: c.EventsPerTx, Remember: c.Remember,
		MaxAttempts: cmp.Or(c.MaxAttempts, 1000), Backoff: backoff(20 * time.Millisecond), HandlerTimeout: cmp.Or(c.HandlerTimeout, 3*time.Second),
	})
	if err != nil {
		return err
	}
	return consumer.Run(ctx)
}

// triedByChild has the ids that countTry has seen.
var triedByChild sync.Map

// countTry returns 1 at this process's first try of an event, and 2 after that. An event that is to fail only once
// cannot go by Message.Attempt alone, since that stands still in what looks like an outage.
func countTry(eventID string) int {
	_, wasTried := triedByChild.LoadOrStore(eventID, true)
	if wasTried {
		return 2
	}
	return 1
}

func (c child) handle(ctx context.Context, tx handlerTx, m consumerkit.Message) error {
	if _, err := tx.Exec(ctx, insertEffect, m.ID, m.Key, m.Attempt, c.Name); err != nil {
		return err
	}
	isFlaky := c.Flaky && crc32.ChecksumIEEE([]byte(m.ID))%20 == 0
	if isFlaky || m.Type == "panic" || m.Type == "later" {
		m.Attempt = max(m.Attempt, countTry(m.ID))
	}
	switch {
	case m.Type == "kill":
		return syscall.Kill(os.Getpid(), syscall.SIGKILL)
	case m.Type == "freeze" && c.Freezes:
		fmt.Println("freezing")
		return syscall.Kill(os.Getpid(), syscall.SIGSTOP)
	case m.Type == "bad":
		return consumerkit.Permanent(errors.New("bad"))
	case m.Type == "lock":
		_, err := tx.Exec(ctx, `SELECT pg_advisory_xact_lock(7)`)
		return err
	case isFlaky && m.Attempt == 1:
		return errors.New("flaky")
	case c.Wild:
		return misbehave(ctx, tx, m)
	}
	return nil
}
