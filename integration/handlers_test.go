package integration

import (
	"context"
	"database/sql"
	"errors"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/prometheus/client_golang/prometheus"

	"github.com/tailpost/tailpost/consumerkit"
	"github.com/tailpost/tailpost/integration/internal/proxy"
	"github.com/tailpost/tailpost/internal/wire"
	"github.com/tailpost/tailpost/outbox"
)

// hanging is a handler that applies every event, and ignores its context on the first attempt at type "hang".
func (e *env) hanging(g *gate) consumerkit.Handler {
	return func(ctx context.Context, tx pgx.Tx, m consumerkit.Message) error {
		err := apply(ctx, tx, m)
		if m.Type == "hang" && m.Attempt == 1 {
			_ = g.pass(e.ctx)
		}
		return err
	}
}

func hangs(n int) (events []outbox.Event) {
	for i := range n {
		events = append(events, outbox.Event{Stream: "orders", Key: "k" + strconv.Itoa(i), Type: "hang"})
	}
	return events
}

func TestHandlersThatHangCostAnAttemptEachAndStopNothing(t *testing.T) {
	e := newEnv(t).tuned(quickly)
	e.startRelay()
	metrics, g := prometheus.NewRegistry(), newGate()
	small := e.pool(e.dbURL + "&pool_max_conns=3")
	e.consume(consumerkit.Config{DB: small, HandlerTimeout: time.Second, Metrics: metrics}, e.hanging(g))
	e.write(hangs(4)...)
	e.emit("orders", 50)
	e.wantApplied("orders")
	e.Equal(4, e.count(`effects WHERE attempt = 2`))
	e.Equal(4, e.metric(metrics, "tailpost_consumer_abandoned_handlers_total"))
	e.Positive(e.log.count(atError("error", "integration.(*gate).pass")), "the log has the stack")

	// Waking at last, they can commit nothing.
	close(g.open)
	e.do("flushall")
	e.emit("orders", 10)
	e.wantApplied("orders")
}

func TestSQLHandlerThatHangsIsAbandoned(t *testing.T) {
	e := newEnv(t).tuned(quickly)
	e.inject("a", "k")
	e.inject("b", "k")
	stop := e.run(consumerkit.NewSQL(e.config(consumerkit.Config{HandlerTimeout: time.Second}), func(ctx context.Context, tx *sql.Tx, m consumerkit.Message) error {
		if m.ID == "a" && m.Attempt == 1 {
			_, _ = tx.ExecContext(context.WithoutCancel(ctx), `SELECT pg_sleep(3600)`)
			<-e.ctx.Done()
		}
		return applySQL(ctx, tx, m)
	}))
	e.untilEffects(2)
	stop()
	e.Equal([]string{"a", "b"}, e.effects())
}

func TestRunReturnsWhileAHandlerHangs(t *testing.T) {
	e := newEnv(t).tuned(quickly)
	e.startRelay()
	g := newGate()
	stop := e.consume(consumerkit.Config{HandlerTimeout: time.Hour, ShutdownTimeout: time.Millisecond}, e.hanging(g))
	e.write(hangs(1)...)
	e.untilAt(g, 1)
	stop()
	e.Empty(e.keys("*:owners:*"))
	e.consume(consumerkit.Config{}, e.hanging(g))
	e.wantApplied("orders")
}

func TestReplicaFullOfAbandonedHandlersStandsAsideUntilTheyEnd(t *testing.T) {
	e := newEnv(t).tuned(quickly).tuned(func(v *wire.Timings) { v.MaxAbandoned = 2 })
	e.startRelay()
	g := newGate()
	sick, err := consumerkit.New(e.config(consumerkit.Config{Name: "sick", HandlerTimeout: time.Second}), e.hanging(g))
	e.ErrorContains(sick.Ready(), "not running")
	e.run(sick, err)
	e.until("it is ready", func() bool { return sick.Ready() == nil })
	e.write(hangs(2)...)
	e.until("it is not ready", func() bool { return sick.Ready() != nil })
	e.ErrorContains(sick.Ready(), "2 abandoned handlers")
	e.trouble(`"sick", that cannot work`)

	e.consume(consumerkit.Config{}, apply)
	e.emit("orders", 20)
	e.wantApplied("orders")
	close(g.open)
	e.until("it is ready again", func() bool { return sick.Ready() == nil })
}

func TestReadyNamesTheServerThatIsOut(t *testing.T) {
	e := newEnv(t)
	via, toRedis := e.viaRedisProxy()
	via, toPostgres := via.viaPostgresProxy()
	c, err := consumerkit.New(via.config(consumerkit.Config{}), apply)
	e.run(c, err)
	for server, network := range map[string]*proxy.Proxy{"Redis": toRedis, "Postgres": toPostgres} {
		e.until("it is ready", func() bool { return c.Ready() == nil })
		network.Set(proxy.Cut)
		e.until("it is not ready", func() bool { err = c.Ready(); return err != nil })
		e.ErrorContains(err, server)
		network.Set(proxy.Working)
	}
}

func TestAnotherServersErrorIsNoOutageForABatch(t *testing.T) {
	e := newEnv(t)
	e.emit("orders", 10)
	e.write(outbox.Event{ID: "bad", Stream: "orders", Key: "other", Type: "bad"})
	e.emit("orders", 10)
	e.startRelay()
	e.run(consumerkit.NewBatch(e.config(consumerkit.Config{MaxAttempts: 2}), func(ctx context.Context, tx pgx.Tx, batch []consumerkit.Message) error {
		for _, m := range batch {
			if m.Type == "bad" {
				return &pgconn.PgError{Code: "53300"}
			}
		}
		return applyAll(ctx, tx, batch)
	}))
	e.wantAppliedBut([]string{"bad"}, "orders")
	e.Zero(e.log.count(cannotApply))
}

// onCommit has each transaction that has an effect of such an event run the statement as it commits.
func (e *env) onCommit(when, statement string) {
	e.exec(`CREATE FUNCTION at_commit() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN ` + statement + `; RETURN NULL; END $$;
		CREATE CONSTRAINT TRIGGER at_commit AFTER INSERT ON effects INITIALLY DEFERRED FOR EACH ROW WHEN (` + when + `) EXECUTE FUNCTION at_commit()`)
}

func TestSlowCommitHasTheHandlersTime(t *testing.T) {
	e := newEnv(t).tuned(func(v *wire.Timings) { v.Statement = 2 * time.Second })
	e.onCommit(`new.event_id <> 'next'`, `PERFORM pg_sleep(CASE new.event_id WHEN 'slow' THEN 2.5 ELSE 3600 END)`)
	e.inject("slow", "a")
	e.inject("endless", "b")
	e.inject("next", "b")
	e.consume(consumerkit.Config{MaxAttempts: 1, HandlerTimeout: 6 * time.Second, SkipDeadLetters: true}, apply)
	e.untilAcknowledged("billing", "orders")
	e.ElementsMatch([]string{"slow", "next"}, e.effects())
	e.Contains(e.untilLetters(1)[0].Error, "COMMIT was not confirmed in time")
}

func TestLocalNothingIsAcknowledgedThatASynchronousStandbyLacks(t *testing.T) {
	e := bareEnv(t).withNewRedis().tuned(func(v *wire.Timings) { v.Statement = time.Second })
	primary := e.startPostgres()
	e = e.withDatabase(primary.URL("postgres")).migrated()
	link, replication := e.proxyFor(primary.URL("postgres"))
	standby, err := primary.StartStandby(e.ctx, "fsync=off", "primary_conninfo="+replication)
	e.NoError(err)
	t.Cleanup(standby.Remove)
	e.exec(`ALTER SYSTEM SET synchronous_standby_names = '*'`)
	e.exec(`SELECT pg_reload_conf()`)
	e.until("the standby is synchronous", func() bool { return e.count(`pg_stat_replication WHERE sync_state = 'sync'`) == 1 })

	both := "postgres://postgres@" + primary.Addr() + "," + standby.Addr() + "/postgres?sslmode=disable&target_session_attrs=read-write&pool_max_conns=8"
	e.withDatabase(both).consume(consumerkit.Config{MaxAttempts: 1, HandlerTimeout: time.Second}, apply)
	e.inject("before", "k")
	e.untilAcknowledged("billing", "orders")
	link.Set(proxy.Cut)
	e.inject("a", "k")
	e.inject("b", "l")
	e.untilEffects(3) // their COMMITs were cancelled, so the primary shows them
	e.untilLogged(atWarn("error", "synchronous standby"))
	waits := map[time.Time]bool{}
	e.until("it has found their ids, time and again", func() bool {
		for _, began := range column[time.Time](e, `SELECT xact_start FROM pg_stat_activity WHERE wait_event = 'SyncRep' AND xact_start IS NOT NULL`) {
			waits[began] = true
		}
		g, _ := e.group("orders", "billing")
		e.EqualValues(2, g.Pending)
		return len(waits) > 4
	})

	primary.Crash()
	promoted := e.withDatabase(standby.URL("postgres"))
	promoted.exec(`SELECT pg_promote()`)
	e.untilAcknowledged("billing", "orders")
	e.ElementsMatch([]string{"before", "a", "b"}, promoted.effects())
}

func TestConsumersShareTheirPoolsTransactions(t *testing.T) {
	e := newEnv(t)
	e.startRelay()
	pool := e.pool(e.dbURL + "&pool_max_conns=4")
	for _, stream := range []string{"orders", "refunds"} {
		e.consume(consumerkit.Config{DB: pool, Stream: stream, MaxAttempts: 1, HandlerTimeout: 20 * time.Second}, func(ctx context.Context, tx pgx.Tx, m consumerkit.Message) error {
			_, err := pool.Exec(ctx, `SELECT pg_sleep(0.002)`)
			return errors.Join(err, apply(ctx, tx, m))
		})
		e.emit(stream, 100)
	}
	e.wantApplied("orders", "refunds")
}

func TestExhaustedPoolIsNamed(t *testing.T) {
	e := newEnv(t)
	pool := e.pool(e.dbURL + "&pool_max_conns=1")
	e.inject("a", "k")
	e.consume(consumerkit.Config{DB: pool, MaxAttempts: 1, HandlerTimeout: time.Second}, func(ctx context.Context, _ pgx.Tx, _ consumerkit.Message) error {
		return pool.Ping(ctx)
	})
	e.Contains(e.untilLetters(1)[0].Error, "the pool is exhausted, with all 1 connections in use: raise pool_max_conns")
}

func TestRetriedLetterTakesItsTurnWithItsKeysLiveEvents(t *testing.T) {
	e := newEnv(t)
	e.startRelay()
	var running, overlaps atomic.Int64
	g := newGate()
	cfg := consumerkit.Config{SkipDeadLetters: true, HandlerTimeout: time.Hour}
	e.consume(cfg, func(ctx context.Context, tx pgx.Tx, m consumerkit.Message) error {
		if m.Type == "bad" && m.Attempt == 1 {
			return consumerkit.Permanent(errors.New("bad"))
		}
		if m.Key == "k" {
			overlaps.Add(running.Add(1) - 1)
			defer running.Add(-1)
		}
		return g.before("live")(ctx, tx, m)
	})
	e.write(outbox.Event{ID: "dead", Stream: "orders", Key: "k", Type: "bad"}, outbox.Event{ID: "live", Stream: "orders", Key: "k"})
	e.untilAt(g, 1)
	e.write(outbox.Event{ID: "later", Stream: "orders", Key: "other", Type: "bad"})
	e.untilLetters(2)
	e.tailpost("dlq", "retry", "--all", "--yes")
	e.untilEffects(1) // so the earlier letter has been loaded too
	close(g.open)
	e.untilEffects(3)
	e.Equal([]string{"later", "live", "dead"}, e.effects())
	e.Zero(overlaps.Load())
}

func TestBackoffThatPanicsKillsNothing(t *testing.T) {
	e := newEnv(t)
	e.inject("a", "k")
	e.consume(consumerkit.Config{Backoff: func(n int) time.Duration { return []time.Duration{0}[n] }}, func(ctx context.Context, tx pgx.Tx, m consumerkit.Message) error {
		if m.Attempt == 1 {
			return errors.New("once")
		}
		return apply(ctx, tx, m)
	})
	e.untilEffects(1)
	e.Positive(e.log.count(atError("panic", "index out of range")))
}
