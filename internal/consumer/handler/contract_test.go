package handler

import (
	"context"
	"database/sql"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/require"

	"github.com/tailpost/tailpost/internal/support/localstack"
)

// Each subtest pins a behaviour of pgx or database/sql that this package relies on and they do not promise.
func TestContractWithPgx(t *testing.T) {
	ctx := t.Context()
	server, err := localstack.StartPostgres(ctx, "fsync=off")
	require.NoError(t, err)
	t.Cleanup(server.Remove)
	connect := func(t *testing.T) *pgx.Conn {
		conn, err := pgx.Connect(ctx, server.URL("postgres"))
		require.NoError(t, err)
		t.Cleanup(func() { _ = conn.Close(context.Background()) })
		_, err = conn.Exec(ctx, `BEGIN`)
		require.NoError(t, err)
		return conn
	}

	t.Run("a Conn can be moved and moved back, with its prepared statements", func(t *testing.T) {
		conn := connect(t)
		l := &loan{conn: conn, known: &functions{}}
		lent := l.watchedConn()
		_, err := lent.Prepare(ctx, "one", `SELECT 1`)
		require.NoError(t, err)
		require.NoError(t, l.end(nil))
		require.True(t, lent.IsClosed())
		require.NoError(t, conn.QueryRow(ctx, "one").Scan(new(int)))
	})

	t.Run("the trace shows a statement before it is sent", func(t *testing.T) {
		for _, mode := range []pgx.QueryExecMode{pgx.QueryExecModeSimpleProtocol, pgx.QueryExecModeExec, pgx.QueryExecModeCacheStatement} {
			l := &loan{conn: connect(t), known: &functions{}}
			rows, _ := l.watchedConn().Query(ctx, `ROLLBACK`, mode)
			rows.Close()
			require.Error(t, rows.Err(), mode)
			require.ErrorIs(t, l.end(nil), errEnded, mode)
		}
	})

	t.Run("the trace shows that a cached statement has ended the transaction", func(t *testing.T) {
		conn := connect(t)
		_, err := conn.Prepare(ctx, "undo", `ROLLBACK`)
		require.NoError(t, err)
		lent := (&loan{conn: conn, known: &functions{}}).watchedConn()
		_, _ = lent.Exec(ctx, "undo")
		_, err = lent.Exec(ctx, `SELECT 1`)
		require.Error(t, err)
	})

	t.Run("a Conn can be made without a server", func(t *testing.T) {
		_, err := closedConn().Exec(ctx, `SELECT $1::int`, 1)
		require.ErrorContains(t, err, "conn closed")
	})

	t.Run("a failed batch lends its error to rows, and shows whether it begins a transaction", func(t *testing.T) {
		tx := &lentTx{loan: &loan{isOver: true}}
		rows, _ := tx.Query(ctx, `SELECT 1`)
		require.False(t, rows.Next())
		require.ErrorIs(t, rows.Err(), pgx.ErrTxClosed)
		var batch pgx.Batch
		require.ErrorIs(t, tx.SendBatch(ctx, &batch).Close(), pgx.ErrTxClosed)
		batch.BeginTx(pgx.TxOptions{})
		require.ErrorIs(t, tx.SendBatch(ctx, &batch).Close(), errBatchBegins)
	})

	t.Run("the connection keeps its state while commit reads the messages", func(t *testing.T) {
		conn := connect(t)
		_, err := conn.Exec(ctx, `SET application_name = 'handler'`)
		require.NoError(t, err)
		answer, err := commit(ctx, conn.PgConn(), "", `SHOW application_name;`+resetSessionSQL)
		require.NoError(t, err)
		require.Equal(t, "handler", answer)
		require.EqualValues(t, statusIdle, conn.PgConn().TxStatus())
		require.NotEqual(t, "handler", conn.PgConn().ParameterStatus("application_name"))
		require.NoError(t, conn.Ping(ctx))
	})

	t.Run("sever ends a statement of another goroutine", func(t *testing.T) {
		conn := connect(t)
		failed := make(chan error)
		go func() {
			_, err := conn.Exec(context.Background(), `SELECT pg_sleep(3600)`)
			failed <- err
		}()
		sever(ctx, conn.PgConn())
		require.Error(t, <-failed)
	})

	t.Run("database/sql sends every statement through the loan, and no BEGIN or ROLLBACK", func(t *testing.T) {
		db, err := pgxpool.New(ctx, server.URL("postgres"))
		require.NoError(t, err)
		defer db.Close()
		view, err := OpenSQL(db).Conn(ctx)
		require.NoError(t, err)
		defer view.Close()
		conn := Beneath(view)
		_, err = conn.Exec(ctx, `BEGIN`)
		require.NoError(t, err)
		l := &loan{conn: conn, known: &functions{}}
		tx, err := lendSQL(ctx, view, l)
		require.NoError(t, err)

		double, err := tx.PrepareContext(ctx, `SELECT 2 * $1::int`)
		require.NoError(t, err)
		var four int
		require.NoError(t, double.QueryRowContext(ctx, 2).Scan(&four))
		require.Equal(t, 4, four)
		undo, err := tx.PrepareContext(ctx, `ROLLBACK`)
		require.NoError(t, err)
		_, err = undo.ExecContext(ctx)
		require.ErrorIs(t, err, errEnded)

		require.ErrorIs(t, l.end(tx), errEnded)
		require.EqualValues(t, 'T', conn.PgConn().TxStatus())
		_, err = tx.ExecContext(ctx, `SELECT 1`)
		require.ErrorIs(t, err, sql.ErrTxDone)
	})
}
