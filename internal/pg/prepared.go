package pg

import (
	"context"

	"github.com/jackc/pgx/v5"
)

// These are keys in a connection's custom data.
const (
	prepareIfDirectKey = "tailpost.prepare_if_direct"
	isDirectKey        = "tailpost.is_direct"
)

// PrepareIfDirect marks a connection whose pool avoids prepared statements only in case there is a pooler.
func PrepareIfDirect(conn *pgx.Conn) {
	conn.PgConn().CustomData()[prepareIfDirectKey] = true
}

// MayPrepare reports whether a named prepared statement will still be there in the connection's next transaction.
func MayPrepare(ctx context.Context, conn *pgx.Conn) (bool, error) {
	if _, isMarked := conn.PgConn().CustomData()[prepareIfDirectKey]; isMarked {
		return isDirect(ctx, conn)
	}
	return conn.Config().DefaultQueryExecMode == pgx.QueryExecModeCacheStatement, nil
}

// isDirect reports whether the connection leads straight to Postgres. It asks only once.
//
// A server gives each client a process id to cancel queries with. A pooler that moves its clients between processes
// has to make that id up.
func isDirect(ctx context.Context, conn *pgx.Conn) (bool, error) {
	data := conn.PgConn().CustomData()
	if answer, isKnown := data[isDirectKey].(bool); isKnown {
		return answer, nil
	}
	var pid uint32
	if err := conn.QueryRow(ctx, `SELECT pg_backend_pid()`, pgx.QueryExecModeExec).Scan(&pid); err != nil {
		return false, err
	}
	answer := pid == conn.PgConn().PID()
	data[isDirectKey] = answer
	return answer, nil
}
