package consumertest

import (
	"context"
	"crypto/rand"
	"os"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/tailpost/tailpost/internal/consumer/handler"
	"github.com/tailpost/tailpost/internal/support/localstack"
	"github.com/tailpost/tailpost/migrations"
)

const serverVariable = "TAILPOST_TEST_DATABASE_URL"

// DB returns a new database that has Tailpost's schema, and is dropped when the test ends.
func DB(tb testing.TB) *pgxpool.Pool {
	tb.Helper()
	server := connect(tb)
	name := "test_" + strings.ToLower(rand.Text())
	_, err := server.Exec(tb.Context(), "CREATE DATABASE "+name)
	must(tb, "create a database", err)
	tb.Cleanup(func() { _, _ = server.Exec(context.Background(), "DROP DATABASE "+name+" WITH (FORCE)") })
	cfg := server.Config()
	cfg.ConnConfig.Database = name
	return migrated(tb, open(tb, cfg))
}

// Tx returns a transaction that is rolled back when the test ends. It is in the very database that
// TAILPOST_TEST_DATABASE_URL names, so it sees the tables that you have there.
//
// Deliver uses a savepoint in it. In place of the commit it checks deferred constraints, runs deferred
// triggers, and undoes the handler's settings. Only with DB does each delivery have its own now() and locks.
func Tx(tb testing.TB) pgx.Tx {
	tb.Helper()
	view := handler.OpenSQL(migrated(tb, connect(tb)))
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

func connect(tb testing.TB) *pgxpool.Pool {
	tb.Helper()
	url := os.Getenv(serverVariable)
	if url == "" {
		server, err := localstack.StartPostgres(tb.Context(), "fsync=off")
		must(tb, "set "+serverVariable+", or let the test start a Postgres", err)
		tb.Cleanup(server.Remove)
		url = server.URL("postgres")
	}
	cfg, err := pgxpool.ParseConfig(url)
	if err != nil { // which may show the password
		tb.Fatalf("consumertest: %s is no URL like postgres://user:password@localhost/test", serverVariable)
	}
	return open(tb, cfg)
}

func open(tb testing.TB, cfg *pgxpool.Config) *pgxpool.Pool {
	tb.Helper()
	db, err := pgxpool.NewWithConfig(tb.Context(), cfg)
	must(tb, "connect", err)
	tb.Cleanup(func() { go db.Close() }) // it would wait for a transaction that the test left open
	return db
}

func migrated(tb testing.TB, db *pgxpool.Pool) *pgxpool.Pool {
	tb.Helper()
	must(tb, "migrate", migrations.Up(tb.Context(), db))
	return db
}

// sqlView is where a connection keeps its *sql.Conn, since pgx cannot make one of a transaction.
const sqlView = "consumertest.sql"

func must(tb testing.TB, doing string, err error) {
	tb.Helper()
	if err != nil {
		tb.Fatalf("consumertest: %s: %v", doing, err)
	}
}
