// Package migrations creates and upgrades the tailpost schema.
//
// The migrations have a version table and a lock of their own, so they neither see nor disturb an
// application's goose migrations.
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

// FS returns the migrations as goose SQL files, for teams that run a tool of their own. They
// have no down sections, so each is also a plain SQL script.
func FS() fs.FS { return files }

// Up applies the migrations that the database lacks. Any number of processes may call it at
// once, and on an up-to-date database it writes nothing. It also completes a schema that was loaded
// without its rows, as from pg_dump --schema-only.
//
// If another session, such as that of pg_dump, has locked a table, Up does not queue behind it, because
// the relay would then queue behind Up. It names that session in slog's default logger, and tries
// again when the session's transaction has ended. After an hour of that it returns an error.
// A migration that rewrites a large table tells the same logger how far it has got.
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
