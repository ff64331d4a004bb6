package integration

import (
	"context"
	"crypto/rand"
	"database/sql"
	"fmt"
	"net/url"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/jackc/pgx/v5/stdlib"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tailpost/tailpost/integration/internal/proxy"
	"github.com/tailpost/tailpost/internal/support/connect"
	"github.com/tailpost/tailpost/internal/support/localstack"
	"github.com/tailpost/tailpost/internal/wire"
	"github.com/tailpost/tailpost/migrations"
)

// An env is one test's database and Redis. A copy with other addresses, as made by the via and
// with methods, shares its record of what was sent.
type env struct {
	*testing.T
	*require.Assertions
	ctx context.Context

	dbURL, redisURL string
	db              *pgxpool.Pool
	redis           redis.UniversalClient

	sent    *record
	log     *logBuffer
	timings wire.Timings
	// consumerMetrics has the metrics of the consumers that were given no registry of their own.
	consumerMetrics *prometheus.Registry
	// raceSetting goes into the environment of each process.
	raceSetting string
}

// newEnv makes the test parallel, and gives it a migrated database and a Redis of its own.
func newEnv(t *testing.T) *env {
	t.Helper()
	return bareEnv(t).withNewDatabase().withNewRedis()
}

// bareEnv is for a test that brings a server itself.
//
// A test whose subtests each have an env must call Parallel itself, or all other tests wait for it.
func bareEnv(t *testing.T) *env {
	t.Helper()
	t.Parallel()
	return serialEnv(t)
}

// serialEnv is bareEnv for a test that must run alone.
func serialEnv(t *testing.T) *env {
	t.Helper()
	return &env{
		T:               t,
		Assertions:      require.New(t),
		ctx:             t.Context(),
		sent:            newRecord(),
		log:             newLogBuffer(t),
		timings:         timingsFor(t),
		consumerMetrics: prometheus.NewRegistry(),
		raceSetting:     watchForRaces(t),
	}
}

func (e *env) withDatabase(address string) *env {
	other := *e
	other.dbURL, other.db = address, e.pool(address)
	return &other
}

func (e *env) withRedis(address string) *env {
	client, err := connect.Redis(address, connect.Files{})
	e.NoError(err)
	e.Cleanup(func() { _ = client.Close() })
	other := *e
	other.redisURL, other.redis = address, client
	return &other
}

func (e *env) pool(address string) *pgxpool.Pool {
	cfg, err := pgxpool.ParseConfig(address)
	e.NoError(err)
	if !strings.Contains(address, "pool_max_conns") {
		cfg.MaxConns = 12
	}
	db, err := pgxpool.NewWithConfig(context.WithoutCancel(e.ctx), cfg)
	e.NoError(err)
	e.Cleanup(func() { go db.Close() }) // it would wait for any transaction that a failed test left open
	return db
}

// sqlDB opens the env's pool for database/sql.
func (e *env) sqlDB() *sql.DB {
	db := stdlib.OpenDBFromPool(e.db)
	e.Cleanup(func() { _ = db.Close() })
	return db
}

// createDatabase returns the URL of a new database on the shared server.
func (e *env) createDatabase(options string) string {
	name := "test_" + strings.ToLower(rand.Text())
	_, err := shared.admin.Exec(e.ctx, "CREATE DATABASE "+name+" "+options+shared.copyStrategy)
	e.NoError(err)
	e.Cleanup(func() { _, _ = shared.admin.Exec(context.Background(), "DROP DATABASE "+name+" WITH (FORCE)") })
	return e.editURL(shared.postgres.url, func(u *url.URL) { u.Path = name })
}

func (e *env) withEmptyDatabase() *env { return e.withDatabase(e.createDatabase("")) }

// withNewDatabase clones the template, and gives the copy an identity of its own.
func (e *env) withNewDatabase() *env {
	other := e.withDatabase(e.createDatabase("TEMPLATE " + templateDatabase))
	other.drawNewSourceID()
	return other
}

func (e *env) migrated() *env {
	e.NoError(migrations.Up(e.ctx, e.db))
	e.exec(effectsTable)
	return e
}

func (e *env) withNewRedis() *env {
	r, err := shared.backend.redis(e.ctx)
	e.NoError(err)
	e.Cleanup(r.remove)
	return e.withRedis(r.url)
}

func (e *env) startPostgres(settings ...string) localstack.Postgres {
	p, err := localstack.StartPostgres(e.ctx, append(settings, "fsync=off")...)
	e.NoError(err)
	e.Cleanup(p.Remove)
	return p
}

func (e *env) startRedis(lines ...string) localstack.Redis {
	r, err := localstack.StartRedis(e.ctx, lines...)
	e.NoError(err)
	e.Cleanup(r.Remove)
	return r
}

func (e *env) editURL(address string, edit func(*url.URL)) string {
	u, err := url.Parse(address)
	e.NoError(err)
	edit(u)
	return u.String()
}

func (e *env) proxyFor(address string) (p *proxy.Proxy, through string) {
	through = e.editURL(address, func(u *url.URL) {
		var err error
		p, err = proxy.Start(context.WithoutCancel(e.ctx), u.Host)
		e.NoError(err)
		e.Cleanup(p.Close)
		u.Host = p.Addr()
	})
	return p, through
}

func (e *env) viaRedisProxy() (*env, *proxy.Proxy) {
	p, through := e.proxyFor(e.redisURL)
	return e.withRedis(through), p
}

func (e *env) viaPostgresProxy() (*env, *proxy.Proxy) {
	p, through := e.proxyFor(e.dbURL)
	return e.withDatabase(through), p
}

func (e *env) exec(sql string, args ...any) {
	e.Helper()
	_, err := e.db.Exec(e.ctx, sql, args...)
	e.NoError(err)
}

func (e *env) begin() pgx.Tx {
	tx, err := e.db.Begin(e.ctx)
	e.NoError(err)
	e.Cleanup(func() { _ = tx.Rollback(context.Background()) })
	return tx
}

func (e *env) execIn(tx pgx.Tx, sql string, args ...any) {
	e.Helper()
	_, err := tx.Exec(e.ctx, sql, args...)
	e.NoError(err)
}

// do runs a Redis command.
func (e *env) do(args ...any) {
	e.Helper()
	e.NoError(e.redis.Do(e.ctx, args...).Err())
}

// reply fails the test on an error, which Val would pass off as a zero or an empty list.
func reply[T any](e *env, cmd interface{ Result() (T, error) }) T {
	e.Helper()
	result, err := cmd.Result()
	e.NoError(err)
	return result
}

// keys leaves out the one by which a relay shows that it works, which belongs to no stream.
func (e *env) keys(pattern string) []string {
	e.Helper()
	return slices.DeleteFunc(reply(e, e.redis.Keys(e.ctx, pattern)), isRelaysPresence)
}

func isRelaysPresence(key string) bool { return strings.Contains(key, "tailpost:relay:") }

// info returns the number that follows the given text in Redis's INFO.
func (e *env) info(text string) (n int) {
	_, rest, _ := strings.Cut(reply(e, e.redis.Info(e.ctx, "all")), text)
	_, err := fmt.Sscanf(rest, "%d", &n)
	e.NoError(err)
	return n
}

func (e *env) readFile(path string) string {
	data, err := os.ReadFile(path)
	e.NoError(err)
	return string(data)
}

func column[T any](e *env, sql string, args ...any) []T {
	e.Helper()
	rows, _ := e.db.Query(e.ctx, sql, args...)
	all, err := pgx.CollectRows(rows, pgx.RowTo[T])
	e.NoError(err)
	return all
}

func value[T any](e *env, sql string, args ...any) T {
	e.Helper()
	return column[T](e, sql, args...)[0]
}

// count counts the rows of a table, with any clauses that follow its name.
func (e *env) count(from string, args ...any) int {
	e.Helper()
	return value[int](e, "SELECT count(*) FROM "+from, args...)
}

// untilRows waits until count gives exactly n.
func (e *env) untilRows(from string, n int, args ...any) {
	e.Helper()
	e.until(fmt.Sprintf("%s has %d rows", from, n), func() bool { return e.count(from, args...) == n })
}

// patience is far beyond what anything takes, so that a busy machine fails no test.
const patience = 90 * time.Second

func (e *env) until(what string, holds func() bool) {
	e.Helper()
	e.poll(what, 0, holds)
}

// untilCommand is until for a condition that runs a command, which takes too much CPU to do often.
func (e *env) untilCommand(what string, holds func() bool) {
	e.Helper()
	e.poll(what, 300*time.Millisecond, holds)
}

// poll checks the condition less and less often, and waits at least the given time between checks.
func (e *env) poll(what string, shortestWait time.Duration, holds func() bool) {
	e.Helper()
	began := time.Now()
	for !holds() {
		waited := time.Since(began)
		if waited > patience {
			e.Fatalf("gave up waiting until %s", what)
		}
		wait := min(10*time.Millisecond+waited/10, 100*time.Millisecond)
		time.Sleep(max(wait, shortestWait))
	}
}

// background runs work until the returned function is called or the test ends.
func (e *env) background(work func(context.Context) error) (stop func()) {
	ctx, cancel := context.WithCancel(e.ctx)
	var running sync.WaitGroup
	running.Go(func() { assert.NoError(e.T, work(ctx)) })
	stop = func() { cancel(); running.Wait() }
	e.Cleanup(stop)
	return stop
}
