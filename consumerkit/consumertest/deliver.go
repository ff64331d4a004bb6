// Package consumertest tests one handler by itself. It calls the handler in the same way as a real consumer, but
// needs no Redis and no relay.
//
// Get a database from [DB] or [Tx], call [Deliver], and check the [Result].
//
// It does need Postgres. If TAILPOST_TEST_DATABASE_URL is set, it uses that server. Otherwise it starts a
// throwaway server from the programs on this machine, and the tests share it.
package consumertest

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"reflect"
	"slices"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/tailpost/tailpost/consumerkit"
	"github.com/tailpost/tailpost/internal/consumer/handler"
	"github.com/tailpost/tailpost/internal/support/lineage"
	"github.com/tailpost/tailpost/internal/wire"
	"github.com/tailpost/tailpost/outbox"
)

// An Outcome is what a real consumer would do with the event after this call of the handler.
type Outcome string

// The possible outcomes. With every outcome except Applied, the handler's writes are rolled back.
const (
	Applied     Outcome = "applied"
	Retry       Outcome = "retry"
	Permanent   Outcome = "permanent"
	Unavailable Outcome = "unavailable"
)

// A Result describes one call of a handler.
type Result struct {
	Outcome Outcome
	// Err is the error that the handler returned. If the call failed in another way, such as a panic, Err
	// describes that.
	Err error
	// Delay is the wait that the handler asked for with RetryAfter. If it is zero, a consumer would use its
	// Backoff.
	Delay time.Duration
	// Events are the events that the handler wrote, in order. Delayed events come last.
	Events []outbox.Event
}

type (
	message          = consumerkit.Message
	inTx[Tx any]     = func(context.Context, Tx, message) error
	twoSteps[Tx any] = func(context.Context, message) (func(context.Context, Tx) error, error)
	batch            = func(context.Context, pgx.Tx, []message) error
	redisOnly        = func(context.Context, message) error

	anyHandler interface {
		~inTx[pgx.Tx] | ~inTx[*sql.Tx] | ~twoSteps[pgx.Tx] | ~twoSteps[*sql.Tx] | ~batch | ~redisOnly
	}
	database interface {
		Begin(ctx context.Context) (pgx.Tx, error)
	}
)

// Deliver calls a handler once, and reports what happened. It accepts every kind of handler that consumerkit does.
//
// Pass one message. Only a BatchHandler can be given several. If a message's ID, CreatedAt or Attempt is empty,
// Deliver fills it in. It does not record the id, so you can deliver the same message again.
//
// db is a pool or a transaction, such as one from [DB] or [Tx]. For a RedisOnlyHandler it may be nil.
func Deliver[H anyHandler](tb testing.TB, db database, handle H, messages ...consumerkit.Message) Result {
	tb.Helper()
	return DeliverWith(tb, db, consumerkit.Config{}, handle, messages...)
}

// DeliverWith is like [Deliver], for a consumer that has the given Config. It uses only cfg.Propagate.
func DeliverWith[H anyHandler](
	tb testing.TB, db database, cfg consumerkit.Config, handle H, messages ...consumerkit.Message,
) Result {
	tb.Helper()
	_, isBatch := as[batch](handle)
	if len(messages) == 0 || len(messages) > 1 && !isBatch {
		tb.Fatalf("consumertest: got %d messages: deliver one, or several to a BatchHandler", len(messages))
	}
	messages = slices.Clone(messages)
	for i := range messages {
		m := &messages[i]
		m.ID = cmp.Or(m.ID, outbox.NewID())
		m.Attempt = cmp.Or(m.Attempt, 1)
		m.CreatedAt = cmp.Or(m.CreatedAt, time.Now().UTC())
	}
	ctx := lineage.With(tb.Context(), causeOf(tb, cfg, isBatch, messages[0]))
	if f, ok := as[redisOnly](handle); ok {
		return judge(ctx, tb, func(ctx context.Context) error { return f(ctx, messages[0]) })
	}
	if first, ok := as[twoSteps[pgx.Tx]](handle); ok {
		return inTwoSteps(ctx, tb, db, first, messages[0], withPgx)
	}
	if first, ok := as[twoSteps[*sql.Tx]](handle); ok {
		return inTwoSteps(ctx, tb, db, first, messages[0], withSQL)
	}
	if f, ok := as[inTx[*sql.Tx]](handle); ok {
		return transact(ctx, tb, db, withSQL(func(ctx context.Context, tx *sql.Tx) error { return f(ctx, tx, messages[0]) }))
	}
	if f, ok := as[inTx[pgx.Tx]](handle); ok {
		return transact(ctx, tb, db, withPgx(func(ctx context.Context, tx pgx.Tx) error { return f(ctx, tx, messages[0]) }))
	}
	f, _ := as[batch](handle)
	return transact(ctx, tb, db, withPgx(func(ctx context.Context, tx pgx.Tx) error { return f(ctx, tx, messages) }))
}

// causeOf returns what the handler's events inherit from.
func causeOf(tb testing.TB, cfg consumerkit.Config, isBatch bool, m message) *lineage.Cause {
	tb.Helper()
	must(tb, "check the Config", lineage.CheckPropagate(cfg.Propagate))
	// Each delivery is to a group of its own. Otherwise a message that is delivered again would write no events.
	subscription := lineage.Subscription{Group: outbox.NewID(), Propagate: cfg.Propagate, Tally: &lineage.Tally{}}
	if !isBatch {
		return subscription.CauseOf(wire.Event{ID: m.ID, Headers: m.Headers})
	}
	if len(cfg.Propagate) > 0 {
		tb.Fatal("consumertest: a BatchHandler cannot have Propagate: unset it, and give each event its Headers")
	}
	return subscription.CauseOfBatch()
}

// as also converts a named type, such as consumerkit.Handler.
func as[F, H any](handle H) (f F, ok bool) {
	if v := reflect.ValueOf(handle); v.CanConvert(reflect.TypeFor[F]()) {
		return reflect.TypeAssert[F](v.Convert(reflect.TypeFor[F]()))
	}
	return f, false
}

func withPgx(f func(context.Context, pgx.Tx) error) step {
	return func(ctx context.Context, tx handler.Tx) error { return f(ctx, tx.Pgx) }
}

func withSQL(f func(context.Context, *sql.Tx) error) step {
	return func(ctx context.Context, tx handler.Tx) error {
		if tx.SQL == nil {
			return errors.New("consumertest: a database/sql handler needs a pool, or a transaction from Tx")
		}
		return f(ctx, tx.SQL)
	}
}

// inTwoSteps runs the first step with no transaction open, and with a context that ends before the second.
func inTwoSteps[Tx any](
	ctx context.Context, tb testing.TB, db database, first twoSteps[Tx], m message,
	asStep func(func(context.Context, Tx) error) step,
) Result {
	tb.Helper()
	var record func(context.Context, Tx) error
	result := judge(ctx, tb, func(ctx context.Context) (err error) {
		record, err = first(ctx, m)
		return err
	})
	if result.Outcome != Applied {
		return result
	}
	if record == nil {
		record = func(context.Context, Tx) error { return nil }
	}
	return transact(ctx, tb, db, asStep(record))
}

// judge makes a call that needs no transaction.
func judge(ctx context.Context, tb testing.TB, f func(context.Context) error) Result {
	tb.Helper()
	var c call
	called := c.make(ctx, f)
	return c.result(tb, called)
}

// A call keeps the error that the user's code returned, of which a consumer keeps only the text.
type call struct{ err error }

func (c *call) make(ctx context.Context, f func(context.Context) error) handler.Result {
	const defaultHandlerTimeout = 30 * time.Second
	guard := handler.Guard{Grace: time.Second}
	return guard.Call(ctx, defaultHandlerTimeout, func(ctx context.Context) error {
		c.err = f(ctx)
		return c.err
	})
}

func (c *call) result(tb testing.TB, called handler.Result) Result {
	tb.Helper()
	if called.Abandoned {
		tb.Fatal("consumertest: " + called.Error)
	}
	result := Result{Outcome: Retry, Err: c.err, Delay: called.Delay}
	switch called.Status {
	case handler.Succeeded:
		return Result{Outcome: Applied}
	case handler.FailedPermanently:
		result.Outcome = Permanent
	case handler.ServiceUnavailable:
		result.Outcome = Unavailable
	default:
	}
	if result.Err == nil {
		result.Err = errors.New(called.Error)
	}
	return result
}
