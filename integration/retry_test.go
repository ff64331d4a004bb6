package integration

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/tailpost/tailpost/consumerkit"
	"github.com/tailpost/tailpost/integration/internal/proxy"
	"github.com/tailpost/tailpost/internal/ops/status"
	"github.com/tailpost/tailpost/internal/wire"
	"github.com/tailpost/tailpost/outbox"
)

// failing is a handler that applies every event, but fails for those of type "bad".
func failing(calls *atomic.Int64) consumerkit.Handler {
	return func(ctx context.Context, tx pgx.Tx, m consumerkit.Message) error {
		if err := apply(ctx, tx, m); err != nil || m.Type != "bad" {
			return err
		}
		calls.Add(1)
		return errors.New("no such customer")
	}
}

func TestFailingEventHoldsOnlyItsKey(t *testing.T) {
	e := newEnv(t).tuned(func(v *wire.Timings) { v.ParkAfter = 2 * time.Hour })
	e.startRelay()
	var calls atomic.Int64
	stop := e.consume(consumerkit.Config{Backoff: backoff(time.Hour)}, failing(&calls))
	e.write(outbox.Event{ID: "bad", Stream: "orders", Key: "stuck", Type: "bad"}, outbox.Event{ID: "behind", Stream: "orders", Key: "stuck"})
	e.emit("orders", 50)
	e.untilEffects(50)
	e.untilOutcome("retried")

	// A successor honours the wait, and keeps the order.
	stop()
	e.consume(consumerkit.Config{Name: "successor"}, failing(&calls))
	e.emit("orders", 50)
	e.untilEffects(100)
	e.NotContains(e.effects(), "behind")
	e.EqualValues(1, calls.Load())
	traced := ask[status.Trace](e, "trace", "bad").Groups[0]
	e.Equal(status.GroupTrace{Name: "billing", State: status.Retrying, Consumer: "successor", Attempts: 1, Error: "no such customer", At: traced.At}, traced)
}

func TestRetriesKeepTheKeysOrder(t *testing.T) {
	e := newEnv(t).tuned(quickly)
	e.startRelay()
	// Not every failure uses an attempt, so the handler counts its own calls.
	var calls [151]atomic.Int64
	e.consume(consumerkit.Config{}, func(ctx context.Context, tx pgx.Tx, m consumerkit.Message) error {
		serial, _ := strconv.Atoi(m.ID[1:])
		call := calls[serial].Add(1)
		if call <= int64(serial%3) {
			return errors.New("not yet")
		}
		return apply(ctx, tx, m)
	})
	e.emit("orders", 150)
	e.wantApplied("orders")
}

func TestHandlerAsksForItsOwnDelay(t *testing.T) {
	e := newEnv(t)
	e.inject("a", "k")
	e.consume(consumerkit.Config{Backoff: backoff(time.Hour)}, func(ctx context.Context, tx pgx.Tx, m consumerkit.Message) error {
		if m.Attempt == 1 {
			return fmt.Errorf("wrapped: %w", consumerkit.RetryAfter(time.Millisecond, errors.New("rate limited")))
		}
		return apply(ctx, tx, m)
	})
	e.untilEffects(1)
	e.Equal(2, value[int](e, `SELECT attempt FROM effects`))
}

func TestPostgresOutageUsesNoAttempt(t *testing.T) {
	t.Parallel()
	for name, state := range map[string]proxy.State{"cut": proxy.Cut, "silent": proxy.Silent} {
		t.Run(name, func(t *testing.T) {
			e := newEnv(t)
			e.startRelay()
			via, network := e.viaPostgresProxy()
			g := newGate()
			via.consume(consumerkit.Config{MaxAttempts: 1, HandlerTimeout: 5 * time.Second}, g.before("e1"))
			e.emit("orders", 1)
			e.untilAt(g, 1)

			network.Set(state)
			close(g.open)
			e.emit("orders", 20)
			e.untilCannotApply()
			network.Set(proxy.Working)
			e.wantApplied("orders")
		})
	}
}

func TestRedisOutageUsesNoAttempt(t *testing.T) {
	e := newEnv(t)
	via, network := e.viaRedisProxy()
	g := newGate()
	e.inject("a", "k")
	via.consume(consumerkit.Config{MaxAttempts: 1}, func(ctx context.Context, tx pgx.Tx, m consumerkit.Message) error {
		return errors.Join(g.pass(ctx), via.redis.Ping(ctx).Err(), apply(ctx, tx, m))
	})
	e.untilAt(g, 1)
	network.Set(proxy.Cut)
	close(g.open)
	e.untilCannotApply()
	network.Set(proxy.Working)
	e.untilAcknowledged("billing", "orders")
	e.Equal([]string{"a"}, e.effects())
}

func TestBatchFindsTheEventAtFault(t *testing.T) {
	e := newEnv(t)
	e.emit("orders", 200)
	e.write(outbox.Event{ID: "bad", Stream: "orders", Key: "k3", Type: "bad"})
	e.emit("orders", 200)
	e.startRelay()
	e.untilLength("orders", 401)

	var calls atomic.Int64
	var sawBatch atomic.Bool
	e.run(consumerkit.NewBatch(e.config(consumerkit.Config{MaxAttempts: 3, BatchSize: 100, SkipDeadLetters: true}), func(ctx context.Context, tx pgx.Tx, batch []consumerkit.Message) error {
		sawBatch.CompareAndSwap(false, len(batch) > 10)
		for _, m := range batch {
			if err := failing(&calls)(ctx, tx, m); err != nil {
				return err
			}
		}
		return nil
	}))
	e.wantAppliedBut([]string{"bad"}, "orders")
	e.True(sawBatch.Load())
	e.Equal([]int{1}, column[int](e, `SELECT DISTINCT attempt FROM effects`), "no other event used an attempt")
}

// It measures the whole process's heap, so it is not parallel.
func TestScaleHundredThousandEventsWaitBehindOneKeyInBoundedMemory(t *testing.T) {
	e := serialEnv(t).withNewDatabase().withNewRedis().tuned(func(v *wire.Timings) { v.ParkAfter = 2 * time.Hour })
	e.write(outbox.Event{Stream: "orders", Key: "stuck", Type: "bad"})
	e.exec(`INSERT INTO tailpost.outbox (stream, key, payload) SELECT 'orders', 'stuck', convert_to(repeat('x', 1024), 'UTF8') FROM generate_series(1, 100000)`)
	e.emit("orders", 20)
	e.spawnRelay("a")
	e.untilLength("orders", 100_021)

	before := heapBytes()
	var calls atomic.Int64
	e.consume(consumerkit.Config{Backoff: backoff(time.Hour)}, failing(&calls))
	e.untilEffects(20)
	e.Less(heapBytes()-before, int64(30<<20), "their payloads are 100 MiB")
	e.ElementsMatch(e.sent.ids("orders")[1:], e.effects())
}

func TestHandlerThatIsAlwaysInterruptedEndsAsADeadLetter(t *testing.T) {
	t.Parallel()
	for name, lose := range map[string]string{
		"by losing its connection": `SELECT pg_terminate_backend(pg_backend_pid())`,
		"by a conflict":            `DO $$ BEGIN RAISE serialization_failure; END $$`,
	} {
		t.Run(name, func(t *testing.T) {
			e := newEnv(t)
			e.inject("bad", "k")
			e.inject("next", "k")
			e.consume(consumerkit.Config{MaxAttempts: 2}, func(ctx context.Context, tx pgx.Tx, m consumerkit.Message) error {
				if m.ID != "bad" {
					return apply(ctx, tx, m)
				}
				_, err := tx.Exec(ctx, lose)
				return err
			})
			e.Equal(2, e.untilLetters(1)[0].Attempts)
			e.untilParked(1)
			e.Empty(e.effects())
		})
	}
}

func TestHandlerThatOutlastsItsSessionFailsItsAttempt(t *testing.T) {
	e := newEnv(t)
	e.inject("slow", "k")
	e.consume(consumerkit.Config{MaxAttempts: 1, HandlerTimeout: time.Second}, func(_ context.Context, tx pgx.Tx, _ consumerkit.Message) error {
		pid := int(tx.Conn().PgConn().PID())
		e.until("Postgres ends the session", func() bool { return e.count(`pg_stat_activity WHERE pid = $1`, pid) == 0 })
		return nil
	})
	e.Contains(e.untilLetters(1)[0].Error, "was abandoned")
}
