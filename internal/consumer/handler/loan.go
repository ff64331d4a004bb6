package handler

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/tailpost/tailpost/internal/support/lineage"
)

var (
	errEnded = errors.New("the handler ended its transaction, which it must not commit or roll back: " +
		"return nil to commit, or an error to roll back")
	errAborted  = errors.New("the handler returned nil after a statement had failed: return that error, or use a savepoint")
	errRowsOpen = errors.New("the handler left rows open: close them before it returns")
	errKept     = fmt.Errorf("the handler that was given this transaction has returned: %w", pgx.ErrTxClosed)
)

// A loan is one call's use of a transaction. Every statement of the call has to pass it.
type loan struct {
	known        *functions
	beforeChange func(ctx context.Context, conn *pgx.Conn, sql string, args []any)
	// running counts the statements that are under way.
	running sync.WaitGroup

	// mu guards the rest, because a handler may leave a goroutine behind.
	mu   sync.Mutex
	conn *pgx.Conn
	// home is nil unless conn is a stand-in, and is then the connection that it stands in for.
	home *pgx.Conn
	// isWatched means that the handler has taken the Conn, so that a watcher reads what goes over it.
	isWatched bool
	// isRecalled means that the watcher has nothing more to decide.
	isRecalled bool
	// isCut means that the watcher has closed the socket.
	isCut bool
	// executed has the names of the prepared statements that the watcher has seen run.
	executed map[string]bool
	// reach is the longest of the statements that have been sent.
	reach reach
	// isOver means that the call has returned or been abandoned.
	isOver bool
	// askedRollback means that the handler has called Rollback. That is harmless as its last act.
	askedRollback bool
	// triedToEnd fails the attempt even if the handler ignores the error: it believes that it has succeeded.
	triedToEnd bool
}

// A statement is what a handler wants to send. The SQL may be the name of a prepared statement.
type statement struct {
	sql  string
	args []any
}

// enter returns the connection on which to send the statements, unless they must not be sent.
// If it succeeds, call leave once they have been.
func (l *loan) enter(ctx context.Context, statements ...statement) (*pgx.Conn, error) {
	conn, longest, err := l.admit(statements)
	if err != nil {
		return nil, err
	}
	lineage.NoteLent(ctx)
	if longest > reachesNothing && l.beforeChange != nil {
		for _, s := range statements {
			l.beforeChange(ctx, conn, preparedSQL(conn, s.sql), s.args)
		}
	}
	return conn, nil
}

func (l *loan) leave() { l.running.Done() }

// admit decides whether the statements may be sent. It returns their longest reach, and records it.
func (l *loan) admit(statements []statement) (*pgx.Conn, reach, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.isOver {
		return nil, reachesNothing, errKept
	}
	longest := l.known.unnamed // a COPY has no text, but fires triggers
	for _, s := range statements {
		longest = max(longest, reachOf(preparedSQL(l.conn, s.sql), l.known))
	}
	if longest == endsTransaction || l.askedRollback || l.conn.PgConn().TxStatus() == statusIdle {
		l.triedToEnd = true
	}
	if l.triedToEnd {
		return nil, reachesNothing, errEnded
	}
	l.reach = max(l.reach, longest)
	l.running.Add(1)
	return l.conn, longest, nil
}

// refuseCommit answers a handler's Commit.
func (l *loan) refuseCommit() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.isOver {
		return errKept
	}
	l.triedToEnd = true
	return errEnded
}

// refuseRollback answers a handler's Rollback. The customary `defer tx.Rollback(ctx)` must be harmless,
// so the attempt fails only if a statement follows.
func (l *loan) refuseRollback() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.isOver {
		return errKept
	}
	l.askedRollback = true
	return errEnded
}

// close refuses all further statements.
func (l *loan) close() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.isOver = true
}

// end takes the transaction back from a call that has returned, and says why it cannot go on if it cannot.
func (l *loan) end(sqlTx *sql.Tx) error {
	l.close()
	conn := l.conn.PgConn()

	// Both of the next steps wait for a statement that the handler has left running.
	impatience := time.AfterFunc(time.Second, func() { _ = conn.Conn().Close() })
	defer impatience.Stop()
	if sqlTx != nil {
		_ = sqlTx.Rollback() // which closes its rows, and sends nothing
	}
	l.running.Wait()
	l.recallConn()

	switch {
	case l.triedToEnd:
		return errEnded
	case conn.IsBusy():
		return errRowsOpen
	case conn.TxStatus() == statusIdle:
		return errEnded
	case conn.TxStatus() == statusAborted || conn.IsClosed():
		return errAborted
	}
	return nil
}

// preparedKey prefixes the names under which a connection keeps the SQL that handlers have prepared.
const preparedKey = "tailpost.prepared."

// preparedSQL returns the SQL that a handler has prepared under this name, or else the name itself.
func preparedSQL(conn *pgx.Conn, name string) string {
	if sql, ok := conn.PgConn().CustomData()[preparedKey+name].(string); ok {
		return sql
	}
	return name
}
