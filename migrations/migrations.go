// Package migrations creates and upgrades Tailpost's tables and functions, which live in the Postgres schema
// "tailpost". The database of every producer and consumer needs them.
//
// Call [Up] when your service starts, or give the files of [FS] to your own migration tool. These migrations have
// their own version table and their own lock, so they do not interfere with your application's goose migrations.
package migrations

import (
	"context"
	"embed"
	"fmt"
	"io/fs"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/tailpost/tailpost/internal/pg/schema"
)

//go:embed *.sql
var files embed.FS

// FS returns the migrations as SQL files in the format of goose, for use with your own migration tool. The files
// have no down sections, so each can also be run as a plain SQL script.
func FS() fs.FS { return files }

// Up applies the migrations that the database does not have yet. Any number of processes may call it at the same
// time. If the database is up to date, Up writes nothing. If the schema was loaded without its rows, for example
// from pg_dump --schema-only, Up adds the rows that Tailpost needs.
//
// Another session, such as pg_dump, may have locked a table that a migration must change. Up does not queue for
// that lock, because the relay would then have to queue behind Up. Instead it logs which session is in the way,
// and tries again when that session's transaction ends. It gives up with an error after an hour.
//
// Up logs to slog's default logger. A migration that rewrites a large table also reports its progress there.
func Up(ctx context.Context, db *pgxpool.Pool) error {
	if err := up(ctx, db); err != nil {
		return fmt.Errorf("migrations: %w", err)
	}
	if err := seed(ctx, db); err != nil {
		return fmt.Errorf("migrations: %w", err)
	}
	return nil
}

// lockSQL lets one process migrate at a time. The lock lasts for a transaction, because a pooler
// does not keep a session's.
const lockSQL = `
	BEGIN ISOLATION LEVEL READ COMMITTED;
	SET LOCAL statement_timeout = 0;
	SET LOCAL lock_timeout = 0;
	SET LOCAL idle_in_transaction_session_timeout = 0;
	SELECT pg_advisory_xact_lock(1952541036, 0)`

func up(ctx context.Context, db *pgxpool.Pool) error {
	version, err := schema.Version(ctx, db)
	if err != nil || version >= schema.Latest {
		return err
	}

	pooled, err := db.Acquire(ctx)
	if err != nil {
		return err
	}
	// Taken out of the pool, which may have room for one connection only.
	lockHolder := pooled.Hijack()
	defer lockHolder.Close(context.WithoutCancel(ctx))
	if _, err := lockHolder.Exec(ctx, lockSQL); err != nil {
		return err
	}

	reporting, err := openReportingPool(ctx, db)
	if err != nil {
		return err
	}
	defer reporting.Close()
	return retryWhileBlocked(ctx, lockHolder, func() error { return applyMissing(ctx, reporting) })
}
