package handler

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/tailpost/tailpost/internal/pg"
	"github.com/tailpost/tailpost/internal/support/lineage"
)

// Transactions form a chain if each begins in the round trip that commits the one before it.

// chainFor is how long a chain goes on taking transactions. After that its connection goes back to the pool, and to
// any pooler, where others may be waiting for it.
const chainFor = 100 * time.Millisecond

// allowsChains reports whether a pool's transactions may form chains.
func allowsChains(cfg *pgxpool.Config) bool {
	// The user counts on these hooks to run between any two transactions.
	if cfg.PrepareConn != nil || cfg.BeforeAcquire != nil || cfg.AfterRelease != nil { //nolint:staticcheck // users may have it
		return false
	}
	// In these modes Postgres reads the whole batch before it runs any of it, so that one event's id could fail
	// another's commit.
	mode := cfg.ConnConfig.DefaultQueryExecMode
	return mode != pgx.QueryExecModeSimpleProtocol && mode != pgx.QueryExecModeDescribeExec
}

// CanChain reports whether the transaction may end with CommitAndBegin.
func (p *Pool) CanChain(t *Transaction) bool {
	isPlain := t.use == OneCall && t.runsUsersCode() && !t.IsAltered()
	return p.allowsChains && isPlain && time.Since(t.borrowedAt) < chainFor
}

// CommitAndBegin commits a transaction and begins one for a single call on its connection, in one round trip.
// The error is the commit's. If the next transaction is not nil, only that one may be used and released afterwards.
// It is nil if the commit has failed, or if it could not begin.
//
// Unlike Commit, it does not notice if the wait for a synchronous standby is cancelled. So it is only for work that
// a checkpoint makes durable.
func (p *Pool) CommitAndBegin(
	ctx context.Context, t *Transaction, cause *lineage.Cause, opening Opening,
) (next *Transaction, _ error) {
	next = &Transaction{
		conn:       t.conn,
		pooled:     t.pooled,
		view:       t.view,
		borrowedAt: t.borrowedAt,
		hasHooks:   t.hasHooks,
		startup:    t.startup,
		habit:      &p.habit,
		use:        OneCall,
		cause:      cause,
	}
	committed := false
	var batch pgx.Batch
	batch.Queue(unguardSQL)
	batch.Queue(`COMMIT AND CHAIN`).Exec(func(tag pgconn.CommandTag) error {
		if tag.String() != "COMMIT" {
			return errAborted
		}
		committed = true
		return nil
	})
	p.queueOpening(&batch, next, opening)

	// Postgres skips whatever follows a statement that fails.
	err := t.conn.SendBatch(ctx, &batch).Close()
	if !committed {
		isRefused := pg.SQLState(err) != "" && !t.IsLost()
		if !isRefused {
			err = giveUpOnCommit(ctx, t.conn.PgConn(), err)
		}
		t.noteCommit("", err)
		return nil, explainCommit(err)
	}

	if err == nil {
		err = p.learnFunctions(ctx, next)
	}
	if err != nil {
		t.noteCommit(breakChain(ctx, t.conn.PgConn()), nil)
		return nil, nil //nolint:nilerr,nilnil // the error is not the commit's, and the next event will meet it again
	}
	t.noteCommit(next.previousWrote, nil)
	return next, nil
}

// breakChain rolls back a transaction whose opening has failed. It returns what the one before it wrote, or "" if that
// is unknown. Both statements go in one message, so that a pooler cannot run the second in another session.
func breakChain(ctx context.Context, conn *pgconn.PgConn) (wrote string) {
	results, err := conn.Exec(ctx, `ROLLBACK; `+wroteSQL).ReadAll()
	if err != nil {
		return ""
	}
	shown := results[1]
	return string(shown.Rows[0][0])
}
