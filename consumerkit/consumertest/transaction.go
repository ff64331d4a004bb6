package consumertest

import (
	"context"
	"database/sql"
	"encoding/json"
	"slices"
	"testing"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/tailpost/tailpost/internal/consumer/handler"
	"github.com/tailpost/tailpost/internal/support/lineage"
	"github.com/tailpost/tailpost/internal/support/written"
	"github.com/tailpost/tailpost/outbox"
	"github.com/tailpost/tailpost/outbox/outboxtest"
)

// A step is the part of a handler that runs in a transaction.
type step func(context.Context, handler.Tx) error

// A lender is a real consumer's transaction, or an imitation of one inside the test's transaction.
type lender interface {
	Lend(ctx context.Context, cause *lineage.Cause, call func(handler.Tx) handler.Result) (handler.Result, error)
	Commit(ctx context.Context) error
	RollBack(ctx context.Context)
	Abandon(ctx context.Context)
}

// transact runs the step in a transaction on db.
func transact(ctx context.Context, tb testing.TB, db database, run step) Result {
	tb.Helper()
	switch db := db.(type) {
	case nil:
		tb.Fatal("consumertest: this handler needs a database: pass one from DB or Tx")
	case *pgxpool.Pool:
		return onPool(ctx, tb, db, run)
	}
	return inTestsTx(ctx, tb, db, run)
}

// onPool runs the step in the very transaction that a consumer would give it, but claims no id.
func onPool(ctx context.Context, tb testing.TB, db *pgxpool.Pool, run step) Result {
	tb.Helper()
	view := handler.OpenSQL(db)
	defer func() { go view.Close() }() // it would wait for a handler that was abandoned
	opening := handler.Opening{SQL: `SELECT pg_current_xact_id()::text`}
	tx, err := handler.NewPool(db, view).Begin(ctx, handler.OneCall, lineage.From(ctx), opening)
	must(tb, "begin", err)
	txid := tx.Answer()
	result := lendAndEnd(ctx, tb, tx, run)
	tx.Release()
	if result.Outcome != Applied {
		return result
	}
	var document []byte
	must(tb, "read the outbox", db.QueryRow(ctx, written.SQL, txid).Scan(&document))
	must(tb, "decode the outbox", json.Unmarshal(document, &result.Events))
	return result
}

func inTestsTx(ctx context.Context, tb testing.TB, db database, run step) Result {
	tb.Helper()
	outer, err := db.Begin(ctx)
	must(tb, "begin", err)
	defer outer.Rollback(ctx) //nolint:errcheck // it has usually been committed

	view, _ := outer.Conn().PgConn().CustomData()[sqlView].(*sql.Conn)
	tx, err := handler.Nest(ctx, outer.Conn(), view)
	must(tb, "begin, and check the constraints that the test has deferred", err)
	earlier := outboxtest.Events(tb, outer)
	result := lendAndEnd(ctx, tb, tx, run)
	if result.Outcome != Applied {
		return result
	}
	result.Events = slices.DeleteFunc(outboxtest.Events(tb, outer), func(e outbox.Event) bool {
		return slices.ContainsFunc(earlier, func(old outbox.Event) bool { return old.ID == e.ID })
	})
	must(tb, "commit", outer.Commit(ctx))
	return result
}

// lendAndEnd calls the step, and then commits or rolls back.
func lendAndEnd(ctx context.Context, tb testing.TB, tx lender, run step) Result {
	tb.Helper()
	var c call
	called, err := tx.Lend(ctx, lineage.From(ctx), func(lent handler.Tx) handler.Result {
		return c.make(ctx, func(ctx context.Context) error { return run(ctx, lent) })
	})
	must(tb, "begin", err)
	if called.Abandoned {
		tx.Abandon(ctx)
	}
	result := c.result(tb, called)
	if result.Outcome == Applied {
		result = judge(ctx, tb, tx.Commit)
	}
	if result.Outcome != Applied {
		tx.RollBack(ctx)
	}
	return result
}
