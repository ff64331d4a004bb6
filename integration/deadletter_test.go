package integration

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"runtime"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/prometheus/client_golang/prometheus"

	"github.com/tailpost/tailpost/consumerkit"
	"github.com/tailpost/tailpost/internal/consumer/store/deadletter"
	"github.com/tailpost/tailpost/internal/ops/status"
	"github.com/tailpost/tailpost/outbox"
)

func TestMisbehavingHandlerFailsItsAttempt(t *testing.T) {
	e := newEnv(t)
	type misdeed struct {
		do       func(context.Context, pgx.Tx) error
		attempts int
		error    string
	}
	ignoring := func(sql string) func(context.Context, pgx.Tx) error {
		return func(ctx context.Context, tx pgx.Tx) error { _, _ = tx.Exec(ctx, sql); return nil }
	}
	misdeeds := map[string]misdeed{
		"panics":       {func(context.Context, pgx.Tx) error { panic("boom") }, 2, "panic: boom"},
		"commits":      {func(ctx context.Context, tx pgx.Tx) error { _ = tx.Commit(ctx); return nil }, 2, "ended its transaction"},
		"sends COMMIT": {ignoring(`COMMIT`), 2, "ended its transaction"},
		"rolls back":   {ignoring(`ROLLBACK`), 2, "ended its transaction"},
		"hides errors": {ignoring(`SELECT 1 / 0`), 2, "after a statement had failed"},
		"returns NUL":  {func(context.Context, pgx.Tx) error { return errors.New("a\x00b\xff") }, 2, "a\uFFFDb\uFFFD"},
		"gives up":     {func(context.Context, pgx.Tx) error { return consumerkit.Permanent(errors.New("never")) }, 1, "never"},
		"hangs": {func(ctx context.Context, tx pgx.Tx) error {
			_, err := tx.Exec(ctx, `SELECT pg_sleep(3600)`)
			return err
		}, 2, "deadline exceeded"},
		"leaves rows open": {func(ctx context.Context, tx pgx.Tx) error {
			_, err := tx.Query(ctx, `SELECT 1`) //nolint:sqlclosecheck // the misdeed
			return err
		}, 2, "left rows open"},
		"returns a nil pointer":     {func(context.Context, pgx.Tx) error { return (*pgconn.PgError)(nil) }, 2, "a nil *pgconn.PgError"},
		"exits its goroutine":       {func(context.Context, pgx.Tx) error { runtime.Goexit(); return nil }, 2, "Goexit"},
		"has an error that panics":  {func(context.Context, pgx.Tx) error { return struct{ error }{} }, 2, "panic: runtime error"},
		"finds another server full": {func(context.Context, pgx.Tx) error { return &pgconn.PgError{Code: "53300"} }, 2, "53300"},
		"finds another read-only":   {func(context.Context, pgx.Tx) error { return consumerkit.Permanent(&pgconn.PgError{Code: "25006"}) }, 1, "25006"},
		"ignores its context":       {func(context.Context, pgx.Tx) error { <-e.ctx.Done(); return nil }, 2, "deadletter_test.go"},
		"ignores it in a statement": {func(ctx context.Context, tx pgx.Tx) error {
			_, err := tx.Exec(context.WithoutCancel(ctx), `SELECT pg_sleep(3600)`)
			return err
		}, 2, "was abandoned"},
	}
	for id := range misdeeds {
		e.inject(id, id)
		e.inject("after "+id, id)
	}
	cfg := consumerkit.Config{SkipDeadLetters: true, MaxAttempts: 2, HandlerTimeout: 3 * time.Second, Concurrency: 8}
	e.consume(cfg, func(ctx context.Context, tx pgx.Tx, m consumerkit.Message) error {
		if err := apply(ctx, tx, m); err != nil || misdeeds[m.ID].do == nil {
			return err
		}
		return misdeeds[m.ID].do(ctx, tx)
	})
	e.untilLettersAmidSuccesses(len(misdeeds), e.injectHealthy)
	e.untilAcknowledged("billing", "orders")

	e.Len(e.letters(), len(misdeeds))
	for _, l := range e.letters() {
		e.Contains(l.Error, misdeeds[l.EventID].error, l.EventID)
		e.Equal(misdeeds[l.EventID].attempts, l.Attempts, l.EventID)
		e.NotContains(e.effects(), l.EventID)
		e.Contains(e.effects(), "after "+l.EventID, "the misdeed harms no later event")
	}
}

func TestSQLHandlerCannotCommit(t *testing.T) {
	e := newEnv(t)
	e.inject("a", "k")
	e.run(consumerkit.NewSQL(e.config(consumerkit.Config{MaxAttempts: 2}), func(ctx context.Context, tx *sql.Tx, m consumerkit.Message) error {
		return errors.Join(applySQL(ctx, tx, m), tx.Commit())
	}))
	e.Contains(e.untilLetters(1)[0].Error, "must not commit")
	e.Empty(e.effects())
}

func TestDeadLettersAreWholeAndRetriedOnceByTheirGroupAlone(t *testing.T) {
	e := newEnv(t)
	e.startRelay()
	var mended atomic.Bool
	var calls, mailed atomic.Int64
	e.consume(consumerkit.Config{SkipDeadLetters: true, MaxAttempts: 2}, func(ctx context.Context, tx pgx.Tx, m consumerkit.Message) error {
		if mended.Load() {
			return apply(ctx, tx, m)
		}
		return failing(&calls)(ctx, tx, m)
	})
	e.consume(consumerkit.Config{Group: "mailer"}, func(context.Context, pgx.Tx, consumerkit.Message) error { mailed.Add(1); return nil })
	for _, id := range []string{"a", "b", "c"} {
		e.write(outbox.Event{ID: id, Stream: "orders", Key: "k", Type: "bad", Payload: []byte{0, 0xff}})
	}
	e.untilLetters(3)
	e.untilLength("orders:dlq", 3)
	e.Subset(e.entries("orders:dlq")[0].Values, map[string]any{"event_id": "a", "payload": "\x00\xff", "dlq_group": "billing", "dlq_error": "no such customer"})
	e.Contains(e.tailpost("dlq", "show", "a", "--json"), `"fields_base64":{"payload":"AP8="}`)
	e.Len(ask[[]deadletter.Letter](e, "dlq", "list", "--group", "billing", "--error", "customer"), 3)

	e.tailpost("dlq", "retry", "a", "--yes")
	e.until("the retry has failed too", func() bool { return e.letters()[0].Attempts == 3 })
	e.Contains(e.try("dlq", "discard", "c").errors, "add --yes")
	e.Contains(e.try("dlq", "discard", "--yes").errors, "which dead letters?")
	e.tailpost("dlq", "discard", "c", "--yes")

	mended.Store(true)
	e.tailpost("dlq", "retry", "--stream", "orders", "--yes")
	e.untilRows(letterRows, 0)
	e.do("flushall")
	e.wantStream("orders")
	e.untilAcknowledged("billing", "orders")
	e.untilAcknowledged("mailer", "orders")
	e.Equal([]string{"a", "b", "e4"}, e.effects())
	e.EqualValues(4, mailed.Load())
}

func TestEventThatKillsTheProcessAloneIsADeadLetter(t *testing.T) {
	e := newEnv(t)
	e.emit("orders", 30)
	e.write(outbox.Event{ID: "poison", Stream: "orders", Key: "of its own", Type: "kill"})
	e.emit("orders", 30)
	e.startRelay()
	e.untilLength("orders", 61)

	spec := child{Lease: 2 * time.Second, Name: "pod", MaxAttempts: 1}
	p := e.spawn(spec)
	e.until("the poison is a dead letter", func() bool {
		select {
		case <-p.Exited():
			e.do("del", "tailpost:{orders}:owners:billing", "tailpost:{orders}:members:billing") // spares waiting for them to expire
			p = e.spawn(spec)
		default:
		}
		return len(e.letters()) > 0
	})
	e.wantAppliedBut([]string{"poison"}, "orders")
	e.Contains(e.letters()[0].Error, "the process died")
}

func TestForeignEntriesAreDecodedOrDead(t *testing.T) {
	e := newEnv(t)
	flat := reply(e, e.redis.Do(e.ctx, "xadd", "orders", "*", "order", "7"))
	e.do("xadd", "orders", "*", "v", `{"event_id": "inner"}`)
	e.do("xadd", "orders", "*", "v", `{"event_id": "inner"}`)
	e.do("xadd", "orders", "*", "v", "not JSON")
	e.do("xadd", "orders", "*", "v", `{"event_id": "NUL\u0000"}`)
	e.inject("native", "")

	e.consume(consumerkit.Config{Concurrency: 1, Decode: func(fields map[string]string) (consumerkit.Message, error) {
		if fields["v"] == "" {
			return consumerkit.Message{Key: fields["order"]}, nil
		}
		var v struct {
			ID string `json:"event_id"`
		}
		err := json.Unmarshal([]byte(fields["v"]), &v)
		return consumerkit.Message{ID: v.ID, Payload: []byte(fields["v"])}, err
	}}, apply)
	e.untilAcknowledged("billing", "orders")
	e.ElementsMatch([]any{flat, "inner", "native"}, e.effects())
	e.Len(e.letters(), 2)

	e.consume(consumerkit.Config{Group: "no hook"}, consumerkit.JSON(func(context.Context, pgx.Tx, consumerkit.Message, int) error { return nil }))
	e.untilAcknowledged("no hook", "orders")
	e.Len(e.lettersThatSay("set Config.Decode"), 5)
	undecodable := e.lettersThatSay("decode the payload as int")
	e.Len(undecodable, 1)
	e.Equal(5, undecodable[0].Attempts, "a deploy may cure it, so it gets all its attempts")
}

func TestPendingEntryTrimmedBySomeoneElseIsReported(t *testing.T) {
	t.Parallel()
	for name, unordered := range map[string]bool{"ordered": false, "unordered": true} {
		t.Run(name, func(t *testing.T) {
			e := newEnv(t)
			ids := []string{"a", "trimmed", "b"}
			for _, id := range ids {
				e.inject(id, "k")
			}
			e.do("xgroup", "create", "orders", "billing", "0")
			e.do("xdel", "orders", e.read("orders", "billing", 3)[1].ID)

			metrics := prometheus.NewRegistry()
			e.consume(consumerkit.Config{Metrics: metrics, Unordered: unordered, ClaimTimeout: time.Second}, apply)
			e.untilEffects(2)
			e.untilAcknowledged("billing", "orders")
			e.ElementsMatch(slices.Delete(ids, 1, 2), e.effects())
			e.Equal(1, e.metric(metrics, outcomes, "trimmed"))
			e.Equal(1, e.log.count(atError("key", "orders", "entry_id", anyValue)))
		})
	}
}

func TestShutdownLeavesARetryRequestedAndDiscardShowsInTrace(t *testing.T) {
	e := newEnv(t)
	e.inject("bad", "")
	g := newGate()
	stop := e.consume(consumerkit.Config{ShutdownTimeout: 100 * time.Millisecond}, func(ctx context.Context, _ pgx.Tx, m consumerkit.Message) error {
		if m.Attempt == 1 {
			return consumerkit.Permanent(errors.New("no"))
		}
		return g.pass(ctx)
	})
	e.untilLetters(1)
	e.tailpost("dlq", "retry", "--all")
	e.untilAt(g, 1)
	stop()
	e.True(e.letters()[0].Retry)

	e.tailpost("dlq", "discard", "--all", "--yes")
	e.Equal(status.Discarded, ask[status.Trace](e, "trace", "bad").Groups[0].State)
}

func TestCopiesOfLargeDeadLettersCannotFillRedis(t *testing.T) {
	e := newEnv(t)
	e.startRelay()
	e.consume(consumerkit.Config{}, func(context.Context, pgx.Tx, consumerkit.Message) error {
		return consumerkit.Permanent(errors.New("no"))
	})
	e.write(slices.Repeat([]outbox.Event{{Stream: "orders", Payload: make([]byte, 1<<20)}}, 12)...)
	e.untilLetters(12)
	e.untilAcknowledged("billing", "orders")
	e.Equal(8, e.length("orders:dlq"))
}

func TestEntryThatDecodeFailsOnOnceOvertakesNothing(t *testing.T) {
	e := newEnv(t)
	e.do("xadd", "orders", "*", "order", "7")
	var calls atomic.Int64
	e.consume(consumerkit.Config{Decode: func(fields map[string]string) (consumerkit.Message, error) {
		if calls.Add(1) == 1 {
			return consumerkit.Message{}, errDown
		}
		return consumerkit.Message{ID: "own", Key: fields["order"]}, nil
	}}, apply)
	e.Contains(e.untilLetters(1)[0].Error, "it must always give the same")
	e.tailpost("dlq", "retry", "--overtaken", "--yes")
	e.untilEffects(1)
}
