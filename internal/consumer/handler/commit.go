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
func Commit(ctx context.Context, conn *pgx.Conn) error {
	_, err := commit(ctx, conn.PgConn(), "", "")
	return err
}

// commit sends COMMIT between two pieces of SQL, in one message. The answer is the value that the second
// has returned, if any.
//
// It reads the server's messages itself. A COMMIT that is cancelled while it waits for a synchronous standby
// reports success, and only a warning tells it from one that is durable.
func commit(ctx context.Context, conn *pgconn.PgConn, before, after string) (answer string, err error) {
	const commitSQL = `SET LOCAL client_min_messages = warning; COMMIT;`
	conn.Frontend().SendQuery(&pgproto3.Query{String: before + commitSQL + after})
	if err := conn.Frontend().Flush(); err != nil {
		return "", giveUpOnCommit(ctx, conn, err)
	}

	var failure error
	committed := false
	for {
		received, err := conn.ReceiveMessage(ctx)
		if err != nil {
			return "", giveUpOnCommit(ctx, conn, err)
		}
		switch message := received.(type) {
		case *pgproto3.ReadyForQuery:
			return answer, failure
		case *pgproto3.DataRow:
			if committed {
				answer = string(message.Values[0])
			}
		case *pgproto3.CommandComplete:
			if string(message.CommandTag) == "COMMIT" {
				committed = true
			}
		case *pgproto3.ErrorResponse:
			if committed {
				// Only the SQL after the COMMIT has failed. The commit stands, but the session's state is unknown.
				_ = conn.Close(ctx)
				return answer, failure
			}
			failure = pgconn.ErrorResponseToPgError(message)
		case *pgproto3.NoticeResponse:
			if !committed && message.SeverityUnlocalized == "WARNING" {
				failure = fmt.Errorf("%w: %s", ErrUnproven, message.Message)
			}
		}
	}
}

// giveUpOnCommit closes a connection that has not answered a COMMIT, so that the pool drops it.
func giveUpOnCommit(ctx context.Context, conn *pgconn.PgConn, cause error) error {
	sever(ctx, conn)
	_ = conn.Close(ctx)
	if ctx.Err() != nil {
		return fmt.Errorf("%w in time; is a synchronous standby down, or a deferred trigger slow? %w", ErrUnproven, cause)
	}
	return fmt.Errorf("%w: %w", ErrUnproven, cause)
}

// RollBack rolls back, unless the connection is in no transaction.
func RollBack(ctx context.Context, conn *pgx.Conn) {
	if conn.PgConn().TxStatus() != statusIdle {
		_, _ = conn.Exec(ctx, `ROLLBACK`)
	}
}

// sever closes the connection's socket, which is safe even while another goroutine uses the connection.
// It first cancels the running statement: a backend in one would not notice that its client has gone,
// and would keep its locks.
func sever(ctx context.Context, conn *pgconn.PgConn) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Second)
	defer cancel()
	_ = conn.CancelRequest(ctx)
	_ = conn.Conn().Close()
}
