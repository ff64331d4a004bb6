// Package testdb gives databases to the tests of Tailpost's users.
//
// They are on the server of TAILPOST_TEST_DATABASE_URL. If that is unset, they are on a throwaway server, which starts
// when the first test needs it, and goes when the test binary ends.
package testdb

import (
	"context"
	"crypto/rand"
	"fmt"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/tailpost/tailpost/internal/support/localstack"
	"github.com/tailpost/tailpost/migrations"
)

const serverVariable = "TAILPOST_TEST_DATABASE_URL"

// patience bounds each step, for a server that has gone silent.
const patience = 2 * time.Minute

var throwaway = sync.OnceValues(func() (localstack.Postgres, error) {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	return localstack.StartSharedPostgres(ctx, "fsync=off", "full_page_writes=off", "max_connections=500")
})

// New returns a new database that has Tailpost's schema, and is dropped when the test ends.
func New(tb testing.TB) (*pgxpool.Pool, error) {
	server, err := serverConfig()
	if err != nil {
		return nil, err
	}
	name := "test_" + strings.ToLower(rand.Text())
	if err := execute(server.ConnConfig, "CREATE DATABASE "+name); err != nil {
		return nil, fmt.Errorf("create a database: %w", err)
	}
	tb.Cleanup(func() {
		if err := execute(server.ConnConfig, "DROP DATABASE "+name+" WITH (FORCE)"); err != nil {
			tb.Logf("the database %s is left behind: %v", name, err)
		}
	})

	config := server.Copy()
	config.ConnConfig.Database = name
	return openMigrated(tb, config)
}

// Named returns the very database that TAILPOST_TEST_DATABASE_URL names, with Tailpost's schema. If it names none,
// Named is New.
func Named(tb testing.TB) (*pgxpool.Pool, error) {
	if os.Getenv(serverVariable) == "" {
		return New(tb)
	}
	config, err := serverConfig()
	if err != nil {
		return nil, err
	}
	return openMigrated(tb, config)
}

// Open returns a pool that is closed when the test ends.
func Open(tb testing.TB, config *pgxpool.Config) (*pgxpool.Pool, error) {
	db, err := pgxpool.NewWithConfig(context.Background(), config)
	if err != nil {
		return nil, fmt.Errorf("connect: %w", err)
	}
	tb.Cleanup(func() { go db.Close() }) // it would wait for a transaction that the test left open
	return db, nil
}

func serverConfig() (*pgxpool.Config, error) {
	url := os.Getenv(serverVariable)
	if url == "" {
		server, err := throwaway()
		if err != nil {
			return nil, fmt.Errorf("set %s, or let the test start a Postgres: %w", serverVariable, err)
		}
		return pgxpool.ParseConfig(server.URL("postgres"))
	}
	config, err := pgxpool.ParseConfig(url)
	if err != nil { // which may show the password
		return nil, fmt.Errorf("%s is no URL like postgres://user:password@localhost/test", serverVariable)
	}
	return config, nil
}

// execute uses a connection of its own, so that a test holds none that it does not need.
func execute(server *pgx.ConnConfig, sql string) error {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	conn, err := pgx.ConnectConfig(ctx, server)
	if err != nil {
		return err
	}
	defer conn.Close(ctx)
	_, err = conn.Exec(ctx, sql)
	return err
}

func openMigrated(tb testing.TB, config *pgxpool.Config) (*pgxpool.Pool, error) {
	db, err := Open(tb, config)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	if err := migrations.Up(ctx, db); err != nil {
		return nil, err
	}
	return db, nil
}
