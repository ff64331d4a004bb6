package inbox

import (
	"context"

	"github.com/jackc/pgx/v5"

	"github.com/tailpost/tailpost/internal/pgtx"
)

// Apply claims the events and handles them in one pgx transaction.
func (p Postgres) Apply(ctx context.Context, c Claim, handle Handle[pgx.Tx]) error {
	beginning, cancel := context.WithTimeout(ctx, serverTimeout)
	defer cancel()
	conn, err := p.DB.Acquire(beginning)
	if err != nil {
		return notBegun(err)
	}
	defer conn.Release()
	views, err := viewsOf(beginning, conn.Conn())
	if err != nil {
		return notBegun(err)
	}

	tx := &handlerTx{Tx: views.open}
	t := transaction[pgx.Tx]{
		tx: tx,
		commit: func(ctx context.Context) error {
			if tx.committed {
				return errEnded
			}
			var end pgx.Batch
			end.Queue(unguardSQL)
			end.Queue(`COMMIT`)
			return conn.SendBatch(ctx, &end).Close()
		},
		rollBack: func(ctx context.Context) bool {
			// A handler that left rows open has the connection busy, but not lost.
			_, _ = conn.Exec(ctx, `ROLLBACK`)
			return !conn.Conn().IsClosed()
		},
	}
	// A handler that kept its tx must not reach the connection's next transaction.
	defer func() { tx.Tx = views.closed }()

	var begin pgx.Batch
	sql, args := p.statement(c)
	begin.Queue(`BEGIN`)
	pgtx.Collect(begin.Queue(sql, args...), pgx.RowTo[string], &t.fresh)
	begin.Queue(guardSQL)
	if err := conn.SendBatch(beginning, &begin).Close(); err != nil {
		t.rollBack(beginning)
		return notBegun(err)
	}
	return run(ctx, p, t, handle)
}

// handlerTx leaves ending the transaction to the kit.
type handlerTx struct {
	pgx.Tx
	committed bool
}

// Commit fails the attempt even if its error is ignored: the handler believes its work is done.
func (t *handlerTx) Commit(context.Context) error {
	t.committed = true
	return errEnded
}

// Rollback does nothing, so that the customary `defer tx.Rollback(ctx)` is harmless.
func (*handlerTx) Rollback(context.Context) error { return errEnded }

// views are pgx.Tx values for whatever transaction their connection is in. pgx makes one only by
// sending a BEGIN on its own; keeping one for each connection lets BEGIN travel with the claim.
type views struct{ open, closed pgx.Tx }

func viewsOf(ctx context.Context, conn *pgx.Conn) (v views, err error) {
	const key = "tailpost.views"
	if cached, ok := conn.PgConn().CustomData()[key].(views); ok {
		return cached, nil
	}
	nothing := pgx.TxOptions{BeginQuery: `SELECT`, CommitQuery: `SELECT`}
	if v.open, err = conn.BeginTx(ctx, nothing); err != nil {
		return v, err
	}
	if v.closed, err = conn.BeginTx(ctx, nothing); err != nil {
		return v, err
	}
	if err = v.closed.Commit(ctx); err == nil {
		conn.PgConn().CustomData()[key] = v
	}
	return v, err
}
