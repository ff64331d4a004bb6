// Package pg runs Tailpost's own statements on a pool whose defaults it does not control.
//
// Three of those defaults could do harm. Under SERIALIZABLE, reading the outbox could abort a business
// transaction. A role's statement timeout could stop a large backlog for good. A row-level policy could hide
// an event. So Run overrides all three, and the caller's context bounds the call.
//
// Prefer Run, and the functions built on it, to Transact. Run sends a whole transaction in one round trip, so a
// process that freezes leaves no lock behind.
package pg

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/tailpost/tailpost/internal/support/pause"
	"github.com/tailpost/tailpost/internal/wire"
)

// These statements open a transaction of Run. With SeeAllRows, a statement that a policy would filter fails instead.
const (
	Begin      = `BEGIN ISOLATION LEVEL READ COMMITTED`
	Unlimit    = `SET LOCAL statement_timeout = 0`
	SeeAllRows = `SET LOCAL row_security = off`
)

// Run sends the statements that queue adds, as one transaction and in one round trip. Their callbacks
// have run when it returns.
func Run(ctx context.Context, db *pgxpool.Pool, queue func(*pgx.Batch)) error {
	var batch pgx.Batch
	batch.Queue(Begin)
	batch.Queue(Unlimit)
	batch.Queue(SeeAllRows)
	queue(&batch)
	batch.Queue(`COMMIT`)
	err := WithConn(ctx, db, func(conn *pgxpool.Conn) error {
		return conn.SendBatch(ctx, &batch).Close()
	})
	return NamePolicies(ctx, db, err)
}

// Transact is for a transaction whose later statements depend on the results of earlier ones. It commits if work
// returns nil. Unlike Run, it leaves the role's statement timeout in force.
func Transact(ctx context.Context, db *pgxpool.Pool, work func(pgx.Tx) error) error {
	err := WithConn(ctx, db, func(conn *pgxpool.Conn) error {
		return pgx.BeginTxFunc(ctx, conn, pgx.TxOptions{BeginQuery: Begin + "; " + SeeAllRows}, work)
	})
	return NamePolicies(ctx, db, err)
}

// Exec runs one statement and returns how many rows it affected.
func Exec(ctx context.Context, db *pgxpool.Pool, sql string, args ...any) (affected int64, err error) {
	err = Run(ctx, db, func(b *pgx.Batch) {
		b.Queue(sql, args...).Query(func(rows pgx.Rows) error {
			rows.Close()
			affected = rows.CommandTag().RowsAffected()
			return rows.Err()
		})
	})
	return affected, err
}

// All runs one query and collects its rows.
func All[T any](ctx context.Context, db *pgxpool.Pool, scan pgx.RowToFunc[T], sql string, args ...any) ([]T, error) {
	var rows []T
	err := Run(ctx, db, func(b *pgx.Batch) {
		Collect(b.Queue(sql, args...), scan, &rows)
	})
	return rows, err
}

// One runs one query and returns its first row, or pgx.ErrNoRows.
func One[T any](ctx context.Context, db *pgxpool.Pool, scan pgx.RowToFunc[T], sql string, args ...any) (T, error) {
	var none T
	rows, err := All(ctx, db, scan, sql, args...)
	if err != nil {
		return none, err
	}
	if len(rows) == 0 {
		return none, pgx.ErrNoRows
	}
	return rows[0], nil
}

// Collect arranges for a queued query's rows to land in into.
func Collect[T any](query *pgx.QueuedQuery, scan pgx.RowToFunc[T], into *[]T) {
	query.Query(func(rows pgx.Rows) error {
		collected, err := pgx.CollectRows(rows, scan)
		*into = collected
		return err
	})
}

// ForEach arranges for visit to be called with each of a queued query's rows.
func ForEach(query *pgx.QueuedQuery, visit func(pgx.CollectableRow) error) {
	query.Query(func(rows pgx.Rows) error {
		for rows.Next() {
			if err := visit(rows); err != nil {
				return err
			}
		}
		return rows.Err()
	})
}

// Large is All for rows that may each carry an event, and so may take long to arrive. It times out on silence
// alone. The server has the time first to begin its answer, and each row the time that a slow link needs.
func Large[T any](
	ctx context.Context, db *pgxpool.Pool, first time.Duration, scan pgx.RowToFunc[T], sql string, args ...any,
) ([]T, error) {
	// Some of pgx's query modes get bytes as hex, which doubles their size.
	limit := pause.Silence{First: first, Next: pause.Transfer(2 * wire.MaxEntry)}
	ctx, heard, stop := limit.Watch(ctx)
	defer stop()

	var rows []T
	err := Run(ctx, db, func(b *pgx.Batch) {
		// pgx shows a row only once it is whole. The answer to this empty statement arrives with the start of
		// the first row, and so tells that the server has begun.
		b.Queue(`SELECT`).Exec(func(pgconn.CommandTag) error {
			heard()
			return nil
		})
		scanAndResetLimit := func(row pgx.CollectableRow) (T, error) {
			heard()
			return scan(row)
		}
		Collect(b.Queue(sql, args...), scanAndResetLimit, &rows)
	})
	if err != nil && ctx.Err() != nil {
		return rows, context.Cause(ctx)
	}
	return rows, err
}
