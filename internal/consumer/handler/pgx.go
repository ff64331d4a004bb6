package handler

import (
	"context"
	"errors"
	"fmt"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
)

// A lentTx is the pgx.Tx of one call, or a savepoint within it. It leaves ending the transaction to the kit.
type lentTx struct {
	loan *loan
	// ctx is for LargeObjects, which takes none.
	ctx context.Context

	// parent is nil unless this is a savepoint. Savepoints form a stack, and inner is the next one on it.
	parent, inner *lentTx
	depth         int
	isClosed      bool
}

func (t *lentTx) enter(ctx context.Context, statements ...statement) (*pgx.Conn, error) {
	if t.isClosed {
		return nil, pgx.ErrTxClosed
	}
	return t.loan.enter(ctx, statements...)
}

// savepoint is named for its depth, so that pg_stat_statements sees only a few names.
func savepoint(depth int) string { return fmt.Sprintf("tailpost_%d", depth) }

func (t *lentTx) Begin(ctx context.Context) (pgx.Tx, error) {
	conn, err := t.enter(ctx)
	if err != nil {
		return nil, err
	}
	defer t.loan.leave()
	top := t
	for top.inner != nil {
		top = top.inner
	}
	if _, err := conn.Exec(ctx, "SAVEPOINT "+savepoint(top.depth+1)); err != nil {
		return nil, err
	}
	top.inner = &lentTx{loan: t.loan, ctx: t.ctx, parent: top, depth: top.depth + 1}
	return top.inner, nil
}

func (t *lentTx) Commit(ctx context.Context) error {
	if t.parent == nil {
		return t.loan.refuseCommit()
	}
	return t.endSavepoint(ctx, "RELEASE "+savepoint(t.depth))
}

func (t *lentTx) Rollback(ctx context.Context) error {
	if t.parent == nil {
		return t.loan.refuseRollback()
	}
	return t.endSavepoint(ctx, "ROLLBACK TO "+savepoint(t.depth)+"; RELEASE "+savepoint(t.depth))
}

// endSavepoint ends this savepoint and, as Postgres does, all that were made after it.
func (t *lentTx) endSavepoint(ctx context.Context, sql string) error {
	conn, err := t.enter(ctx)
	if err != nil {
		return err
	}
	defer t.loan.leave()
	if _, err := conn.Exec(ctx, sql); err != nil {
		return err // it is still there, and can be rolled back to
	}
	t.parent.inner = nil
	for ended := t; ended != nil; ended = ended.inner {
		ended.isClosed = true
	}
	return nil
}

func (t *lentTx) Exec(ctx context.Context, sql string, args ...any) (pgconn.CommandTag, error) {
	conn, err := t.enter(ctx, statement{sql: sql, args: args})
	if err != nil {
		return pgconn.CommandTag{}, err
	}
	defer t.loan.leave()
	return conn.Exec(ctx, sql, args...)
}

func (t *lentTx) Query(ctx context.Context, sql string, args ...any) (pgx.Rows, error) {
	conn, err := t.enter(ctx, statement{sql: sql, args: args})
	if err != nil {
		return pgx.FailedBatchResults(&pgx.Batch{}, err).Query() // rows that have only the error
	}
	defer t.loan.leave()
	return conn.Query(ctx, sql, args...)
}

func (t *lentTx) QueryRow(ctx context.Context, sql string, args ...any) pgx.Row {
	conn, err := t.enter(ctx, statement{sql: sql, args: args})
	if err != nil {
		return pgx.FailedBatchResults(&pgx.Batch{}, err).QueryRow()
	}
	defer t.loan.leave()
	return conn.QueryRow(ctx, sql, args...)
}

func (t *lentTx) SendBatch(ctx context.Context, batch *pgx.Batch) pgx.BatchResults {
	statements := make([]statement, len(batch.QueuedQueries))
	for i, query := range batch.QueuedQueries {
		statements[i] = statement{sql: query.SQL, args: query.Arguments}
	}
	if pgx.FailedBatchResults(batch, nil).Tx() != nil {
		// After Batch.BeginTx the results would have a Tx that ends the kit's transaction.
		return pgx.FailedBatchResults(batch, errBatchBegins)
	}
	conn, err := t.enter(ctx, statements...)
	if err != nil {
		return pgx.FailedBatchResults(batch, err)
	}
	defer t.loan.leave()
	return conn.SendBatch(ctx, batch)
}

var errBatchBegins = errors.New("Batch.BeginTx cannot be used within a transaction")

func (t *lentTx) CopyFrom(ctx context.Context, table pgx.Identifier, columns []string, rows pgx.CopyFromSource) (int64, error) {
	conn, err := t.enter(ctx)
	if err != nil {
		return 0, err
	}
	defer t.loan.leave()
	return conn.CopyFrom(ctx, table, columns, rows)
}

func (t *lentTx) Prepare(ctx context.Context, name, sql string) (*pgconn.StatementDescription, error) {
	conn, err := t.enter(ctx)
	if err != nil {
		return nil, err
	}
	defer t.loan.leave()
	description, err := conn.Prepare(ctx, name, sql)
	if err == nil && name != "" && name != sql {
		conn.PgConn().CustomData()[preparedKey+name] = sql
	}
	return description, err
}

// LargeObjects can be made only from one of pgx's own transactions. This one sends no BEGIN, and is on the
// stand-in, so it ends with the call.
func (t *lentTx) LargeObjects() pgx.LargeObjects {
	if _, err := t.enter(t.ctx); err != nil {
		return closedTx().LargeObjects()
	}
	defer t.loan.leave()
	tx, err := t.loan.standIn().BeginTx(t.ctx, pgx.TxOptions{BeginQuery: `SELECT`})
	if err != nil {
		return closedTx().LargeObjects()
	}
	return tx.LargeObjects()
}

func closedTx() pgx.Tx {
	var batch pgx.Batch
	batch.BeginTx(pgx.TxOptions{})
	return pgx.FailedBatchResults(&batch, pgx.ErrTxClosed).Tx()
}

func (t *lentTx) Conn() *pgx.Conn { return t.loan.watchedConn() }
