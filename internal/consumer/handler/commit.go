package handler

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgproto3"
)

// ErrUnproven means that the transaction may or may not be durable.
var ErrUnproven = errors.New("COMMIT was not confirmed")

// The states of a connection, as pgconn's TxStatus gives them.
const (
	statusIdle    = 'I'
	statusAborted = 'E'
)

// Commit commits a transaction of the kit's own, and fails unless it is known to be durable.
func Commit(ctx context.Context, conn *pgx.Conn) error { return commit(ctx, conn.PgConn(), "", "") }

// commit sends COMMIT between two pieces of SQL, in one message. It reads the server's messages itself:
// a COMMIT that is cancelled while it waits for a synchronous standby reports success, and only a warning
// tells it from one that is durable.
func commit(ctx context.Context, conn *pgconn.PgConn, before, after string) error {
	conn.Frontend().SendQuery(&pgproto3.Query{String: before + `SET LOCAL client_min_messages = warning; COMMIT;` + after})
	lost := conn.Frontend().Flush()
	var failure error
	committed := false
	for lost == nil {
		var message pgproto3.BackendMessage
		message, lost = conn.ReceiveMessage(ctx)
		switch m := message.(type) {
		case *pgproto3.ReadyForQuery:
			return failure
		case *pgproto3.CommandComplete:
			committed = committed || string(m.CommandTag) == "COMMIT"
		case *pgproto3.ErrorResponse:
			if committed {
				_ = conn.Close(ctx) // only what came after has failed, so the session is in an unknown state
				return failure
			}
			failure = pgconn.ErrorResponseToPgError(m)
		case *pgproto3.NoticeResponse:
			if !committed && m.SeverityUnlocalized == "WARNING" {
				failure = fmt.Errorf("%w: %s", ErrUnproven, m.Message)
			}
		}
	}
	sever(ctx, conn)
	_ = conn.Close(ctx) // so that the pool drops it
	if ctx.Err() != nil {
		return fmt.Errorf("%w in time; is a synchronous standby down, or a deferred trigger slow? %w", ErrUnproven, lost)
	}
	return fmt.Errorf("%w: %w", ErrUnproven, lost)
}

// RollBack rolls back, unless the connection is in no transaction.
func RollBack(ctx context.Context, conn *pgx.Conn) {
	if conn.PgConn().TxStatus() != statusIdle {
		_, _ = conn.Exec(ctx, `ROLLBACK`)
	}
}

// sever is safe while another goroutine uses the connection. A backend that is in a statement
// would not notice that its client has gone, and would keep its locks: so it is cancelled too.
func sever(ctx context.Context, conn *pgconn.PgConn) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Second)
	defer cancel()
	_ = conn.CancelRequest(ctx)
	_ = conn.Conn().Close()
}
