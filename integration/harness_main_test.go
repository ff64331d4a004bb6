package integration

import (
	"context"
	"flag"
	"fmt"
	"os"
	"runtime"
	"strconv"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/redis/go-redis/v9/logging"
	"go.uber.org/goleak"

	"github.com/tailpost/tailpost/migrations"
)

// What all tests share.
var shared struct {
	backend  backend
	postgres server
	admin    *pgxpool.Pool
	// copyStrategy ends each CREATE DATABASE.
	copyStrategy string
	// dir is a scratch folder.
	dir string
	// binary is the built command. It has the race detector if the tests do.
	binary string
}

func TestMain(m *testing.M) {
	logging.Disable()
	if spec := os.Getenv(childVariable); spec != "" {
		os.Exit(runChild(spec))
	}
	// Most tests wait on a server most of the time. A -parallel flag still has the last word.
	_ = flag.Set("test.parallel", strconv.Itoa(min(6*runtime.NumCPU(), 16)))
	if err := withShared(context.Background(), m); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func withShared(ctx context.Context, m *testing.M) error {
	dir, err := os.MkdirTemp("", "tailpost-test-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	shared.dir = dir
	shared.binary, err = build(ctx, "tailpost", "../cmd/tailpost", raceDetectorIsOn())
	if err != nil {
		return err
	}

	if shared.backend, err = pickBackend(ctx); err != nil {
		return err
	}
	// Autovacuum stays on, but no test needs this server to survive a power cut.
	if shared.postgres, err = shared.backend.postgres(ctx, "fsync=off", "full_page_writes=off", "max_connections=800", "max_prepared_transactions=4"); err != nil {
		return err
	}
	defer shared.postgres.remove()
	if shared.admin, err = pgxpool.New(ctx, shared.postgres.url); err != nil {
		return err
	}
	defer shared.admin.Close()
	if err := pickCopyStrategy(ctx); err != nil {
		return err
	}
	if err := makeTemplate(ctx); err != nil {
		return err
	}
	before := goleak.IgnoreCurrent()
	if m.Run() != 0 {
		return nil // a failed test may leave anything behind
	}
	return findLeaks(before)
}

// pickCopyStrategy has databases made by copying files, which takes half the CPU of going through the WAL.
// Postgres 14 knows no other way, and does not take the option.
func pickCopyStrategy(ctx context.Context) error {
	var version int
	err := shared.admin.QueryRow(ctx, `SELECT current_setting('server_version_num')::int`).Scan(&version)
	if version >= 150000 {
		shared.copyStrategy = " STRATEGY FILE_COPY"
	}
	return err
}

const templateDatabase = "migrated"

func makeTemplate(ctx context.Context) error {
	if _, err := shared.admin.Exec(ctx, "CREATE DATABASE "+templateDatabase); err != nil {
		return err
	}
	cfg := shared.admin.Config()
	cfg.ConnConfig.Database = templateDatabase
	db, err := pgxpool.NewWithConfig(ctx, cfg)
	if err != nil {
		return err
	}
	defer db.Close()
	if err := migrations.Up(ctx, db); err != nil {
		return err
	}
	_, err = db.Exec(ctx, effectsTable)
	return err
}

// findLeaks requires every goroutine that was started during the tests to have ended, now that each Run has.
func findLeaks(before goleak.Option) error {
	ignored := []goleak.Option{
		before,
		// These belong to the clients of the tests and of Docker.
		goleak.IgnoreAnyFunction("net/http.(*persistConn).readLoop"),
		goleak.IgnoreAnyFunction("net/http.(*persistConn).writeLoop"),
		goleak.IgnoreAnyFunction("github.com/testcontainers/testcontainers-go.(*Reaper).connect.func1"),
	}
	// Find waits for about a second, but a pool may take longer to close a connection that was cut.
	began := time.Now()
	for {
		err := goleak.Find(ignored...)
		if err == nil || time.Since(began) > patience/3 {
			return err
		}
	}
}
