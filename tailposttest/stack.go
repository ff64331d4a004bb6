// Package tailposttest tests a whole flow of events, from a producer through its consumers. It gives each test its
// own Postgres database, Redis server and relay.
//
// Call [Start], pass each consumer to [Stack.Run], write an event, call [Stack.Settle], and then check your
// tables. Tests may run in parallel, and need no TestMain. To test one handler by itself, package consumertest is
// quicker.
//
// Redis is started from the redis-server or valkey-server on this machine. If TAILPOST_TEST_DATABASE_URL is set,
// the database is created on that server. Otherwise it is created on a throwaway server that the tests share.
package tailposttest

import (
	"context"
	"fmt"
	"log/slog"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/redis/go-redis/v9"

	"github.com/tailpost/tailpost/internal/consumer/store"
	"github.com/tailpost/tailpost/internal/redisrun"
	"github.com/tailpost/tailpost/internal/support/localstack"
	"github.com/tailpost/tailpost/internal/support/testdb"
	"github.com/tailpost/tailpost/internal/wire"
	"github.com/tailpost/tailpost/receipt"
	"github.com/tailpost/tailpost/relay"
)

const (
	defaultTimeout = 30 * time.Second
	// setUpTimeout bounds a step that starts something.
	setUpTimeout = time.Minute
	// ownConnections is the size of the pool that a database's relay and Settle share.
	ownConnections = 4
)

// A Stack is the database, Redis server and relay of one test. If one of its methods cannot do its work, it fails
// the test, so call the methods only from the test's own goroutine.
type Stack struct {
	// DB is a new database that has Tailpost's schema. A relay is running for it.
	DB *pgxpool.Pool
	// Redis is a client of the test's own Redis server.
	Redis *redis.Client
	// Timeout is how long each method waits before it fails the test. Start sets it to 30 s.
	Timeout time.Duration

	tb  testing.TB
	log *slog.Logger
	// ownRedis is apart from Redis, which the test may close or fill.
	ownRedis  *redis.Client
	runner    *redisrun.Runner
	sources   []source
	consumers []consumer

	// health ends when a relay or a consumer fails, with that as its cause.
	health    context.Context
	breakDown context.CancelCauseFunc
}

// A source is one of the stack's databases.
type source struct {
	// db is the stack's own pool, so a test that uses up its connections does not stop the relay.
	db       *pgxpool.Pool
	identity string
	receipts *receipt.Client
}

// Start starts a stack, which is removed when the test ends. The relay logs to the test's log.
func Start(tb testing.TB) *Stack {
	tb.Helper()
	s := &Stack{Timeout: defaultTimeout, tb: tb, log: newLogger(tb)}
	s.health, s.breakDown = context.WithCancelCause(context.Background())
	s.startRedis()
	s.DB = s.NewDB()
	return s
}

func (s *Stack) startRedis() {
	s.tb.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), setUpTimeout)
	defer cancel()
	server, err := localstack.StartPrivateRedis(ctx)
	s.must("start Redis", err)
	s.tb.Cleanup(func() {
		server.Remove()
		localstack.ReleasePort(server.Port)
	})
	s.Redis = s.openRedis(server.URL())
	s.ownRedis = s.openRedis(server.URL())
	s.runner = redisrun.New(s.ownRedis)
}

func (s *Stack) openRedis(url string) *redis.Client {
	s.tb.Helper()
	options, err := redis.ParseURL(url)
	s.must("connect to Redis", err)
	client := redis.NewClient(options)
	s.tb.Cleanup(func() { _ = client.Close() })
	return client
}

// NewDB returns another database like Stack.DB, for a service that has its own database. It gets its own relay,
// which writes to the same Redis. [Stack.Settle] and the other methods cover this database too.
func (s *Stack) NewDB() *pgxpool.Pool {
	s.tb.Helper()
	db, err := testdb.New(s.tb)
	s.must("get a database", err)
	config := db.Config()
	config.MinConns = 0
	config.MaxConns = ownConnections
	own, err := testdb.Open(s.tb, config)
	s.must("get a database", err)

	ctx, cancel := context.WithTimeout(context.Background(), setUpTimeout)
	defer cancel()
	identity, err := store.Operator{DB: own}.Identity(ctx)
	s.must("read the database's identity", err)
	receipts, err := receipt.New(receipt.Config{DB: own, Redis: s.ownRedis})
	s.must("prepare to wait for events", err)
	s.sources = append(s.sources, source{db: own, identity: identity, receipts: receipts})

	r, err := relay.New(relay.Config{DB: own, Redis: s.ownRedis, Logger: s.log, Timings: relayTimings()})
	s.must("start a relay", err)
	s.runUntilCleanup("the relay", r.Run)
	return db
}

// relayTimings shorten the chores that Settle waits for. Leases keep their lengths, for the sake of a busy machine.
func relayTimings() *wire.Timings {
	timings := wire.DefaultTimings()
	timings.UpkeepTick = 25 * time.Millisecond
	timings.ShortestSweep = 50 * time.Millisecond
	timings.SettingsRefresh = 100 * time.Millisecond
	return &timings
}

// runUntilCleanup calls run in a goroutine, and stops it before anything that the test has set up so far is removed.
func (s *Stack) runUntilCleanup(name string, run func(context.Context) error) {
	ctx, stop := context.WithCancel(context.Background())
	stopped := make(chan struct{})
	go func() {
		defer close(stopped)
		if err := run(ctx); err != nil {
			s.tb.Errorf("tailposttest: %s has stopped: %v", name, err)
			s.breakDown(fmt.Errorf("%s has stopped: %w", name, err))
		}
	}()
	s.tb.Cleanup(func() {
		stop()
		<-stopped
	})
}

func (s *Stack) must(doing string, err error) {
	s.tb.Helper()
	if err != nil {
		s.tb.Fatalf("tailposttest: %s: %v", doing, err)
	}
}
