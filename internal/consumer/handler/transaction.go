package handler

import (
	"context"
	"database/sql"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/jackc/pgerrcode"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/tailpost/tailpost/internal/pg"
	"github.com/tailpost/tailpost/internal/support/lineage"
)

// A Tx is a handler's transaction. SQL is nil unless the connection is from OpenSQL.
type Tx struct {
	Pgx pgx.Tx
	SQL *sql.Tx
}

// A Transaction is begun and ended by the kit, and lent to one call of a handler after another.
type Transaction struct {
	conn *pgx.Conn
	// The connection was borrowed as one of these two.
	pooled *pgxpool.Conn
	view   *sql.Conn
	// borrowedAt is when that was, which may have been for an earlier transaction of a chain.
	borrowedAt time.Time

	// hasHooks means that the user's code has prepared the connection, and a reset of the session would undo that.
	hasHooks bool
	// startup has the connection's settings from before the transaction.
	startup startupSettings
	// known says which of the database's functions change settings.
	known *functions
	// functionsVersion is the latest version of those functions that the transaction has seen.
	functionsVersion string
	// reach is the longest of the statements that its calls have sent.
	reach reach
	// beforeChange, unless nil, is called before each statement that reaches anything.
	beforeChange func(ctx context.Context, conn *pgx.Conn, sql string, args []any)
	// abandoned is the *sql.Tx of a call that did not return.
	abandoned *sql.Tx

	// answer is the first value of its Opening.
	answer string
	// previousWrote is what the connection's previous transaction wrote, as its Opening has read it.
	previousWrote string

	use   Use
	habit *habit
	calls int64
	// cause is the latest that was named, unless isUnnamed says that none is.
	cause     *lineage.Cause
	isUnnamed bool
	// refusedSharing means that the commit has failed, because an event was written whose cause was not named.
	refusedSharing bool
}

// Conn is for the kit's own statements, between calls.
func (t *Transaction) Conn() *pgx.Conn { return t.conn }

// Answer returns the first value of the transaction's Opening.
func (t *Transaction) Answer() string { return t.answer }

func (t *Transaction) readAnswer(rows pgx.Rows) error {
	for rows.Next() {
		values := rows.RawValues()
		t.answer = string(values[0])
		for i, column := range rows.FieldDescriptions() {
			if column.Name == wroteColumn {
				t.previousWrote = string(values[i])
			}
		}
	}
	return rows.Err()
}

// runsUsersCode is false for a transaction that only records ids. That one needs no guard and writes no event.
func (t *Transaction) runsUsersCode() bool { return t.cause != nil }

// IsAltered reports whether a call may have changed the role, a setting, or anything else that the next
// statement inherits. Such a transaction is fit only to be committed or rolled back.
func (t *Transaction) IsAltered() bool { return t.reach > reachesNothing }

// RefusedSharing reports whether the commit has failed only because the transaction was shared.
// No call is at fault, and each can be made again in a transaction of its own.
func (t *Transaction) RefusedSharing() bool { return t.refusedSharing }

// Lend makes one call. The call fails, whatever it returns, if it has misused the transaction.
// An error means that the call could not be made.
func (t *Transaction) Lend(ctx context.Context, cause *lineage.Cause, call func(Tx) Result) (Result, error) {
	if err := t.nameCause(ctx, cause); err != nil {
		return Result{}, err
	}
	t.calls++
	l := &loan{conn: t.conn, known: t.known, beforeChange: t.beforeChange}
	tx := Tx{Pgx: &lentTx{loan: l, ctx: ctx}}
	if t.view != nil {
		var err error
		tx.SQL, err = lendSQL(ctx, t.view, l)
		if err != nil {
			return Result{}, err
		}
	}
	result := call(tx)
	if result.Abandoned {
		l.close()
		t.abandoned = tx.SQL
		return result, nil
	}
	misuse := l.end(tx.SQL)
	t.reach = max(t.reach, l.reach)
	if result.Status != Succeeded {
		return result, nil
	}
	if misuse == nil && len(l.executed) > 0 {
		// The handler has run prepared statements on tx.Conn(), where the loan saw only their names.
		found, err := reachOfPrepared(ctx, t.conn, slices.Collect(maps.Keys(l.executed)), t.known)
		if err != nil {
			return Result{}, err
		}
		t.reach = max(t.reach, found)
		if found == endsTransaction {
			misuse = errEnded
		}
	}
	judged := Judge(misuse)
	judged.TimedOut = result.TimedOut
	return judged, nil
}

const (
	// A handler's own settings must not make the commit less durable than the pool, or an outside call, requires.
	durableSQL = `SELECT pg_catalog.set_config('synchronous_commit', 'on', true)
		WHERE pg_catalog.current_setting('synchronous_commit') <> 'remote_apply';`
	resetSessionSQL = `RESET SESSION AUTHORIZATION; RESET ROLE; RESET ALL; DISCARD TEMP`
)

// Commit commits durably, and leaves nothing that a handler has set to the connection's next user.
func (t *Transaction) Commit(ctx context.Context) error {
	var before, after string
	if t.runsUsersCode() {
		before = unguardSQL
		after = wroteSQL
	}
	if t.IsAltered() {
		before += durableSQL
	}
	if t.use == ManyCalls {
		before += endCallsSQL
	}
	if t.reach == reachesSession {
		// In the message of the COMMIT, so that a pooler cannot hand its server connection on in between.
		after += resetSessionSQL
	}
	wrote, err := commit(ctx, t.conn.PgConn(), before, after)
	t.noteCommit(wrote, err)
	if err != nil {
		return explainCommit(err)
	}
	if t.reach == reachesSession && (t.hasHooks || startupSettingsOf(t.conn) != t.startup) {
		// The reset has also undone what the connection was set up with, so the pool has to make a new one.
		_ = t.conn.Close(ctx)
	}
	return nil
}

func explainCommit(err error) error {
	// The guard cursor is missing only if the handler has closed it, or ended the transaction that had it.
	if pg.SQLState(err) == pgerrcode.InvalidCursorName {
		return errEnded
	}
	return fmt.Errorf("commit: %w", err)
}

// startupSettings are those that PgBouncer sets for its client with SET, so that RESET ALL loses them.
type startupSettings [7]string

func startupSettingsOf(conn *pgx.Conn) (values startupSettings) {
	names := startupSettings{
		"application_name", "client_encoding", "DateStyle", "IntervalStyle", "search_path",
		"standard_conforming_strings", "TimeZone",
	}
	for i, name := range names {
		values[i] = conn.PgConn().ParameterStatus(name)
	}
	return values
}

// RollBack rolls back, unless the transaction has ended.
func (t *Transaction) RollBack(ctx context.Context) { RollBack(ctx, t.conn) }

// IsLost reports whether the connection has gone. One whose rows were left open is busy, not lost.
func (t *Transaction) IsLost() bool { return t.conn.IsClosed() }

// Release gives the connection back to the pool, which drops it if it is closed, busy or in a transaction.
func (t *Transaction) Release() {
	if t.view != nil {
		_ = t.view.Close()
		return
	}
	t.pooled.Release()
}

// Abandon takes the place of Release after a call that was abandoned, and may still be using the connection.
func (t *Transaction) Abandon(ctx context.Context) {
	sever(ctx, t.conn.PgConn())
	if t.view == nil {
		t.pooled.Hijack()
		return
	}
	go func() { // both wait for the handler's statement
		_ = t.abandoned.Rollback()
		_ = t.view.Close()
	}()
}
