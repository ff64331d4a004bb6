// Package pg runs Tailpost's own statements on a pool whose defaults it does not control.
//
// Under SERIALIZABLE, reading the outbox could abort a business transaction. A role's timeouts could
// stop a large backlog for good, and a row-level policy could hide an event. So each call sets all
// three, and the caller's context bounds it.
// A transaction travels in one round trip: a process that freezes then holds no lock.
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

// These open every transaction. With SeeAllRows, a statement that a policy would filter fails instead.
const (
	Begin      = `BEGIN ISOLATION LEVEL READ COMMITTED`
	Unlimit    = `SET LOCAL statement_timeout = 0`
	SeeAllRows = `SET LOCAL row_security = off`
)

// Run sends the statements that queue adds, as one transaction.
func Run(ctx context.Context, db *pgxpool.Pool, queue func(*pgx.Batch)) error {
	var batch pgx.Batch
	batch.Queue(Begin)
	batch.Queue(Unlimit)
	batch.Queue(SeeAllRows)
	queue(&batch)
	batch.Queue(`COMMIT`)
	err := WithConn(ctx, db, func(conn *pgxpool.Conn) error { return conn.SendBatch(ctx, &batch).Close() })
	return NamePolicies(ctx, db, err)
}

// Transact is for a transaction whose later statements depend on the results of earlier ones. It commits if work
// returns nil.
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
func All[T any](ctx context.Context, db *pgxpool.Pool, scan pgx.RowToFunc[T], sql string, args ...any) (all []T, err error) {
	err = Run(ctx, db, func(b *pgx.Batch) { Collect(b.Queue(sql, args...), scan, &all) })
	return all, err
}

// One runs one query and returns its first row, or pgx.ErrNoRows.
func One[T any](ctx context.Context, db *pgxpool.Pool, scan pgx.RowToFunc[T], sql string, args ...any) (one T, err error) {
	all, err := All(ctx, db, scan, sql, args...)
	if err != nil {
		return one, err
	}
	if len(all) == 0 {
		return one, pgx.ErrNoRows
	}
	return all[0], nil
}

// Collect arranges for a queued query's rows to land in into.
func Collect[T any](query *pgx.QueuedQuery, scan pgx.RowToFunc[T], into *[]T) {
	query.Query(func(rows pgx.Rows) (err error) {
		*into, err = pgx.CollectRows(rows, scan)
		return err
	})
}

// Large is All for rows that may each hold an event. The server has the given time to begin its
// answer, and each row the time that a slow link needs.
func Large[T any](ctx context.Context, db *pgxpool.Pool, first time.Duration, scan pgx.RowToFunc[T], sql string, args ...any) (all []T, err error) {
	// Some of pgx's query modes send bytes as hex.
	ctx, heard, stop := pause.Silence{First: first, Next: pause.Transfer(2 * wire.MaxEntry)}.Watch(ctx)
	defer stop()
	err = Run(ctx, db, func(b *pgx.Batch) {
		// This answer is sent with the start of the first row, which pgx shows only once it is whole.
		b.Queue(`SELECT`).Exec(func(pgconn.CommandTag) error { heard(); return nil })
		Collect(b.Queue(sql, args...), func(row pgx.CollectableRow) (T, error) { heard(); return scan(row) }, &all)
	})
	if err != nil && ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	return all, err
}
