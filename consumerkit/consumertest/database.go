package consumertest

import (
	"context"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/tailpost/tailpost/internal/consumer/handler"
	"github.com/tailpost/tailpost/internal/support/testdb"
)

// DB returns a pool for a new database that has Tailpost's schema. The database is dropped when the test ends.
func DB(tb testing.TB) *pgxpool.Pool {
	tb.Helper()
	db, err := testdb.New(tb)
	must(tb, "get a database", err)
	return db
}

// Tx returns a transaction that is rolled back when the test ends. Unlike [DB], it uses the database that
// TAILPOST_TEST_DATABASE_URL names, so the test can see the tables that you already have there.
//
// [Deliver] runs the handler in a savepoint of this transaction. Since it cannot commit, it imitates a commit: it
// checks deferred constraints, runs deferred triggers, and undoes the handler's settings. All deliveries share the
// transaction's now() and its locks. If that matters to your test, use DB.
func Tx(tb testing.TB) pgx.Tx {
	tb.Helper()
	db, err := testdb.Named(tb)
	must(tb, "get a database", err)
	view := handler.OpenSQL(db)
	conn, err := view.Conn(tb.Context())
	must(tb, "connect", err)
	raw := handler.Beneath(conn)
	raw.PgConn().CustomData()[sqlView] = conn
	tx, err := raw.Begin(tb.Context())
	must(tb, "begin", err)
	tb.Cleanup(func() {
		_ = tx.Rollback(context.Background())
		_ = conn.Close()
		_ = view.Close()
	})
	return tx
}

// sqlView is where a connection keeps its *sql.Conn, since pgx cannot make one of a transaction.
const sqlView = "consumertest.sql"

func must(tb testing.TB, doing string, err error) {
	tb.Helper()
	if err != nil {
		tb.Fatalf("consumertest: %s: %v", doing, err)
	}
}
