package integration

import (
	"context"
	"database/sql"
	"errors"
	"slices"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/prometheus/client_golang/prometheus"

	"github.com/tailpost/tailpost/consumerkit"
	"github.com/tailpost/tailpost/integration/internal/proxy"
	"github.com/tailpost/tailpost/outbox"
	"github.com/tailpost/tailpost/relay"
)

const outcomes = "tailpost_consumer_events_total"

// inject appends an entry as a relay would.
func (e *env) inject(id, key string) {
	e.do("xadd", "orders", "*", "event_id", id, "type", "", "key", key, "created_at", "2026-01-01T00:00:00Z", "payload", "")
}

// A gate keeps handlers waiting until the test opens it.
type gate struct {
	arrivals atomic.Int64
	open     chan struct{}
}

func newGate() *gate { return &gate{open: make(chan struct{})} }

func (g *gate) pass(ctx context.Context) error {
	g.arrivals.Add(1)
	select {
	case <-g.open:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// before is a handler that applies every event, but makes the one with this id wait first.
func (g *gate) before(id string) consumerkit.Handler {
	return func(ctx context.Context, tx pgx.Tx, m consumerkit.Message) error {
		if m.ID == id {
			if err := g.pass(ctx); err != nil {
				return err
			}
		}
		return apply(ctx, tx, m)
	}
}

func (e *env) untilAt(g *gate, arrivals int64) {
	e.Helper()
	e.until("handlers reach the gate", func() bool { return g.arrivals.Load() >= arrivals })
}

func applyAll(ctx context.Context, tx pgx.Tx, batch []consumerkit.Message) error {
	for _, m := range batch {
		if err := apply(ctx, tx, m); err != nil {
			return err
		}
	}
	return nil
}

func applySQL(ctx context.Context, tx *sql.Tx, m consumerkit.Message) error {
	_, err := tx.ExecContext(ctx, insertEffect, m.ID, m.Key, m.Attempt, "")
	return err
}

func TestRepeatedIDInOneReadHasOneEffect(t *testing.T) {
	t.Parallel()
	for name, build := range map[string]func(consumerkit.Config) (*consumerkit.Consumer, error){
		"pgx": func(cfg consumerkit.Config) (*consumerkit.Consumer, error) { return consumerkit.New(cfg, apply) },
		"batch": func(cfg consumerkit.Config) (*consumerkit.Consumer, error) {
			return consumerkit.NewBatch(cfg, applyAll)
		},
		"sql": func(cfg consumerkit.Config) (*consumerkit.Consumer, error) { return consumerkit.NewSQL(cfg, applySQL) },
	} {
		t.Run(name, func(t *testing.T) {
			e := newEnv(t)
			for _, id := range []string{"a", "b", "a", "c", "b"} {
				e.inject(id, "k")
			}
			metrics := prometheus.NewRegistry()
			e.run(build(e.config(consumerkit.Config{Metrics: metrics})))
			e.untilAcknowledged("billing", "orders")
			e.Equal([]string{"a", "b", "c"}, e.effects())
			e.Equal(3, e.metric(metrics, outcomes, "applied"))
			e.Equal(2, e.metric(metrics, outcomes, "duplicate"))
		})
	}
}

func (e *env) untilWaitingForALock() {
	e.Helper()
	e.until("a session waits for a lock", func() bool {
		return e.count(`pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'`) > 0
	})
}

func TestRepeatedIDOnTwoWorkersHasOneEffect(t *testing.T) {
	e := newEnv(t)
	e.inject("a", "one key")
	e.inject("a", "another")
	g := newGate()
	e.consume(consumerkit.Config{MaxAttempts: 1}, g.before("a"))
	e.untilWaitingForALock()
	e.until("the second worker has stopped waiting, which is no attempt", func() bool {
		return e.count(`pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'`) == 0
	})
	close(g.open)
	e.untilAcknowledged("billing", "orders")
	e.Equal([]string{"a"}, e.effects())
	e.EqualValues(1, g.arrivals.Load())
}

func TestDeathBetweenCommitAndAckHasOneEffect(t *testing.T) {
	e := newEnv(t)
	e.startRelay()
	lock := e.begin()
	e.execIn(lock, `SELECT pg_advisory_xact_lock(7)`)
	via, network := e.viaRedisProxy()
	first := via.spawn(child{Name: "first", HandlerTimeout: time.Minute})
	e.write(outbox.Event{Stream: "orders", Type: "lock"})
	e.untilWaitingForALock()

	network.Set(proxy.Silent)
	e.NoError(lock.Commit(e.ctx))
	e.untilEffects(1)
	first.End(syscall.SIGKILL)
	e.EqualValues(1, reply(e, e.redis.XPending(e.ctx, "orders", "billing")).Count)

	e.consume(consumerkit.Config{}, apply)
	e.untilAcknowledged("billing", "orders")
	e.Equal(e.sent.ids("orders"), e.effects())
}

func TestConsumerCarriesOnThroughAFlush(t *testing.T) {
	e := newEnv(t)
	e.startRelay()
	metrics := prometheus.NewRegistry()
	e.consume(consumerkit.Config{Metrics: metrics}, apply)
	stop := e.load("orders")
	e.untilEffects(100)
	e.do("flushall")
	e.untilSent("orders", 100)
	stop()
	e.wantApplied("orders")
	e.GreaterOrEqual(e.metric(metrics, outcomes, "duplicate"), 100)
}

// With its last id ahead of the clock, Redis gives a new entry the very id that a lost one had.
func TestAckFromBeforeALossMissesAReusedEntryID(t *testing.T) {
	e := newEnv(t)
	add := func(id string) {
		e.do("xadd", "orders", "9999999999999-1", "event_id", id, "type", "", "key", "", "created_at", "2026-01-01T00:00:00Z", "payload", "")
	}
	add("lost")
	g := newGate()
	e.consume(consumerkit.Config{}, g.before("lost"))
	e.untilAt(g, 1)

	e.do("del", "orders")
	add("new")
	e.do("xgroup", "create", "orders", "billing", "0")
	e.read("orders", "billing", 1)
	close(g.open)
	e.until("the new event is applied", func() bool { return slices.Contains(e.effects(), "new") })
}

func TestGroupsAreIndependentAndMayHaveTheirOwnDatabase(t *testing.T) {
	e := newEnv(t)
	e.startRelay()
	mailer := e.withNewDatabase()
	e.consume(consumerkit.Config{}, apply)
	mailer.consume(consumerkit.Config{Group: "mailer"}, apply)
	e.emit("orders", 50)
	e.wantApplied("orders")
	mailer.wantApplied("orders")
}

func TestHandlerSeesTheWholeEventAndCanEmit(t *testing.T) {
	e := newEnv(t)
	e.startRelay()
	seen := make(chan consumerkit.Message, 1)
	e.consume(consumerkit.Config{}, consumerkit.JSON(func(ctx context.Context, tx pgx.Tx, m consumerkit.Message, order struct{ Invoice string }) error {
		if err := outbox.Write(ctx, tx, outbox.Event{ID: order.Invoice, Stream: "invoices"}); err != nil || m.Attempt == 1 {
			return errors.Join(err, errors.New("undo it"))
		}
		seen <- m
		return nil
	}))
	e.write(outbox.Event{ID: "a", Stream: "orders", Key: "7", Type: "created", Payload: []byte(`{"invoice":"i7"}`), Headers: map[string]string{"x": "y"}})
	e.wantEntries("invoices", "i7")

	m := <-seen
	e.Equal([]string{"a", "orders", "7", "created", `{"invoice":"i7"}`, "y", "7"}, []string{m.ID, m.Stream, m.Key, m.Type, string(m.Payload), m.Headers["x"], m.Fields()["key"]})
	e.True(m.CreatedAt.Equal(value[time.Time](e, `SELECT created_at FROM tailpost.outbox WHERE event_id = 'a'`)))
}

const oneDay = 24 * time.Hour

func TestIDsAreKeptWhileARefillCouldBringThemBack(t *testing.T) {
	e := newEnv(t)
	// A month ago, the database's log began and these events were applied.
	e.backdateStartOfLog(31 * oneDay)
	r := e.startRelay()
	e.emit("orders", 10)
	e.consume(consumerkit.Config{Remember: time.Second}, apply)
	e.wantApplied("orders")
	e.untilRows(horizonRows, 1)
	e.backdateProcessedIDs(30 * oneDay)

	untilPruned := func() {
		e.storeProcessedID("older than the log", 40*oneDay)
		e.untilRows(inboxRowsOfEvent, 0, "older than the log")
	}
	untilPruned()
	r.stop()
	e.do("flushall")
	untilPruned()
	e.Equal(10, e.count(inboxRows))

	e.set("orders", relay.StreamSettings{Keep: time.Millisecond})
	e.startRelayWith(briefly)
	e.untilRows(inboxRows, 0)
	e.wantApplied("orders")
}

func TestIDsAreKeptWhileAReplayCouldBringThemBack(t *testing.T) {
	e := newEnv(t)
	e.set("orders", relay.StreamSettings{Keep: time.Millisecond})
	e.emit("orders", 10)
	e.sequenceAll()
	e.backdateBatches(8 * oneDay)
	e.startRelayWith(relay.Config{Retention: 30 * 24 * time.Hour})
	e.consume(consumerkit.Config{Remember: time.Second}, apply)
	e.wantApplied("orders")
	e.untilFloorIsHead()
	e.untilSwept()
	e.untilRows(horizonsThatHaveMoved, 1)
	e.backdateProcessedIDs(8 * oneDay)
	e.storeProcessedID("older than the log", 40*oneDay)
	e.untilRows(inboxRowsOfEvent, 0, "older than the log")

	e.tailpost("replay", "orders", "--since", "9d", "--group", "new", "--yes")
	e.Equal(e.sent.ids("orders"), e.drain("orders", "new", 10))
	e.emit("orders", 16)
	e.wantApplied("orders")
}

func TestRedisOnlyConsumerRecordsAnIDAfterSuccess(t *testing.T) {
	e := newEnv(t)
	var mended atomic.Bool
	cfg := e.config(consumerkit.Config{MaxAttempts: 2, Remember: time.Hour})
	cfg.DB = nil
	for _, id := range []string{"flaky", "flaky", "broken", "fine"} {
		e.inject(id, "k")
	}
	cfg.SkipDeadLetters = true
	e.run(consumerkit.NewRedisOnly(cfg, func(ctx context.Context, m consumerkit.Message) error {
		if m.ID == "flaky" && m.Attempt == 1 || m.ID == "broken" && !mended.Load() {
			return errors.New("the mail server is down")
		}
		_, err := e.db.Exec(ctx, insertEffect, m.ID, m.Key, m.Attempt, "")
		return err
	}))
	e.untilAcknowledged("billing", "orders")
	e.Equal([]string{"flaky", "fine"}, e.effects())
	e.InDelta(time.Hour, reply(e, e.redis.TTL(e.ctx, "tailpost:done:orders:billing:fine")), float64(10*time.Minute))
	e.Contains(e.tailpost("dlq", "show", "broken"), "the mail server is down")

	mended.Store(true)
	e.tailpost("dlq", "retry", "--all", "--yes")
	e.untilEffects(3)
	e.untilCommand("the letter is gone", func() bool { return e.tailpost("dlq", "list", "--json") == "[]\n" })
}
