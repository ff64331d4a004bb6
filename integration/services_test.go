package integration

import (
	"context"
	"database/sql"
	"errors"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/tailpost/tailpost/consumerkit"
	"github.com/tailpost/tailpost/internal/ops/status"
	"github.com/tailpost/tailpost/outbox"
)

func TestProducerThatIsDeployedFirstKillsNothing(t *testing.T) {
	e := newEnv(t).tuned(quickly)
	e.startRelay()
	var old, next consumerkit.Mux[*sql.Tx]
	consumerkit.On(&old, "known", routeOf[struct{ N int }])
	consumerkit.On(&old, "changed", routeOf[struct{ N int }])
	consumerkit.On(&next, "changed", routeOf[struct{ N string }])
	consumerkit.On(&next, "new", routeOf[struct{ N int }])
	e.PanicsWithValue(`consumerkit: type "new" has a route already: call On once for each type`, func() {
		consumerkit.On(&next, "new", routeOf[int])
	})

	cfg := consumerkit.Config{Backoff: backoff(time.Second)}
	stop := e.run(consumerkit.NewSQL(e.config(cfg), old.Dispatch))
	for range 3 {
		e.write(
			outbox.Event{Stream: "orders", Type: "new", Payload: []byte(`{"N": 1}`)},
			outbox.Event{Stream: "orders", Type: "changed", Payload: []byte(`{"N": "1"}`)})
	}
	e.untilGroup("both types are out", func(g *status.Group) bool { return g.Outage.MoreTypes == 1 })
	e.untilParked(6)
	e.write(outbox.Event{Stream: "orders", Type: "known", Payload: []byte(`{"N": 1}`)})
	e.untilEffects(1)
	listed := e.tailpost("parked", "list", "--json")
	e.Contains(listed, "no route for type")
	e.Contains(listed, "decode the payload")
	stop()

	next.IgnoreOthers = true
	e.run(consumerkit.NewSQL(e.config(cfg), next.Dispatch))
	e.wantApplied("orders")
	e.write(outbox.Event{ID: "ignored", Stream: "orders", Type: "unheard of"})
	e.untilLength("orders", 8)
	e.untilAcknowledged("billing", "orders")
	e.Len(e.effects(), 7)
	e.Zero(e.count(parkedRows))
}

func routeOf[Payload any](ctx context.Context, tx *sql.Tx, m consumerkit.Message, _ Payload) error {
	return applySQL(ctx, tx, m)
}

func TestStreamsShareTheWorkersFairly(t *testing.T) {
	e := newEnv(t)
	e.emit("orders", 1000)
	e.emit("refunds", 50)
	e.startRelay()
	e.untilLength("refunds", 50)
	var running, most atomic.Int64
	g := newGate()
	e.consume(consumerkit.Config{Streams: []string{"refunds", "orders"}, Concurrency: 2}, func(ctx context.Context, tx pgx.Tx, m consumerkit.Message) error {
		if n := running.Add(1); n > most.Load() {
			most.Store(n)
		}
		defer running.Add(-1)
		_, err := tx.Exec(ctx, insertEffect, m.ID, m.Key, m.Attempt, m.Stream)
		return errors.Join(err, g.pass(ctx))
	})
	e.until("both streams are read", func() bool {
		orders, _ := e.group("orders", "billing")
		refunds, _ := e.group("refunds", "billing")
		return orders.Pending > 0 && refunds.Pending == 50
	})
	close(g.open)
	e.wantApplied("orders", "refunds")
	e.EqualValues(2, most.Load())
	e.Less(value[int](e, `SELECT max(n) FROM effects WHERE worker = 'refunds'`), 500)
}

func TestTwoHundredSlowCallsWorkOnAPoolOfFour(t *testing.T) {
	e := newEnv(t)
	e.startRelay()
	g := newGate()
	var calls sync.Map
	cfg := e.config(consumerkit.Config{DB: e.pool(e.dbURL + "&pool_max_conns=4"), Concurrency: 200, MaxAttempts: 1, HandlerTimeout: time.Hour})
	e.run(consumerkit.NewTwoStep(cfg, func(ctx context.Context, m consumerkit.Message) (func(context.Context, pgx.Tx) error, error) {
		if _, again := calls.LoadOrStore(m.ID, true); again {
			return nil, errors.New("a known id reached the call")
		}
		return func(ctx context.Context, tx pgx.Tx) error { return apply(ctx, tx, m) }, g.pass(ctx)
	}))
	events := make([]outbox.Event, 400)
	for i := range events {
		events[i] = outbox.Event{Stream: "orders", Key: strconv.Itoa(i % 200)}
	}
	e.write(events...)
	e.untilAt(g, 200)
	close(g.open)
	e.wantApplied("orders")
	e.inject("e1", "0")
	e.do("flushall")
	e.emit("orders", 1)
	e.wantApplied("orders")
	e.Zero(e.deliveries("retried") + e.deliveries("dead"))
}

func TestTwoStepsParkAndHoldLikeOne(t *testing.T) {
	e := newEnv(t)
	e.startRelay()
	var mu sync.Mutex
	var called []string
	var mended atomic.Bool
	e.run(consumerkit.NewTwoStepSQL(e.config(consumerkit.Config{MaxAttempts: 2, Backoff: backoff(time.Hour)}),
		func(_ context.Context, m consumerkit.Message) (func(context.Context, *sql.Tx) error, error) {
			mu.Lock()
			defer mu.Unlock()
			if called = append(called, m.ID); m.ID == "nothing to record" {
				return nil, nil //nolint:nilnil // nothing to record
			}
			return func(ctx context.Context, tx *sql.Tx) error {
				if err := applySQL(ctx, tx, m); err != nil || m.Type != "bad" || mended.Load() {
					return err
				}
				return errors.New("the second step fails")
			}, nil
		}))
	e.account("k", "a", "nothing to record")
	e.untilParked(2)
	e.tailpost("parked", "retry", "a")
	e.untilLetters(1)
	e.write(outbox.Event{ID: "c", Stream: "orders", Key: "k"})
	e.untilParked(2)
	mended.Store(true)
	e.tailpost("dlq", "retry", "a")
	e.untilEffects(2)
	mu.Lock()
	defer mu.Unlock()
	e.Equal([]string{"a", "a", "a", "nothing to record", "c"}, called)
	e.Equal([]string{"a", "c"}, e.effects())
}

func TestCauseAndCorrelationFollowAChain(t *testing.T) {
	e := newEnv(t)
	e.startRelay()
	e.consume(consumerkit.Config{}, func(ctx context.Context, tx pgx.Tx, m consumerkit.Message) error {
		next := outbox.Event{ID: m.ID + "+", Stream: "orders"}
		if len(m.ID) == 3 {
			next.Headers = map[string]string{"correlation_id": "own"}
		} else if len(m.ID) == 5 {
			return nil
		}
		return outbox.Write(ctx, tx, next)
	})
	e.write(outbox.Event{ID: "a", Stream: "orders"})
	e.untilRows("tailpost.outbox", 5)
	e.True(slices.Equal([]string{"", "a a", "a+ a", "a++ own", "a+++ own"},
		column[string](e, `SELECT concat_ws(' ', headers ->> 'causation_id', headers ->> 'correlation_id') FROM tailpost.outbox ORDER BY id`)))
}
