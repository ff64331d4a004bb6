package migrations

import (
	"context"
	"io/fs"
	"strings"
	"testing/fstest"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/jackc/pgx/v5/stdlib"
	"github.com/pressly/goose/v3"

	"github.com/tailpost/tailpost/internal/pg/schema"
)

// IF NOT EXISTS needs CREATE on the database even if the schema does exist, and its owner may lack that.
const createSchemaSQL = `DO $$ BEGIN IF to_regnamespace('tailpost') IS NULL THEN CREATE SCHEMA tailpost; END IF; END $$`

const recordVersionsSQL = `
	INSERT INTO tailpost.goose_version (version_id, is_applied)
	SELECT v, true FROM generate_series(1, $1::int) v
	WHERE v NOT IN (SELECT version_id FROM tailpost.goose_version) ORDER BY v`

// applyMissing goes by the schema's own version, since another tool may have applied the earlier files.
// It records those too, so that the goose command can take over.
func applyMissing(ctx context.Context, db *pgxpool.Pool) error {
	version, err := schema.Version(ctx, db)
	if err != nil || version >= schema.Latest {
		return err
	}
	// goose needs the schema for its version table before the first migration runs.
	if _, err := db.Exec(ctx, createSchemaSQL); err != nil {
		return err
	}
	if _, err := db.Exec(ctx, refillVersionsSQL); err != nil {
		return err
	}
	provider, err := goose.NewProvider(goose.DialectPostgres, stdlib.OpenDBFromPool(db), filesForUp(),
		goose.WithTableName("tailpost.goose_version"), goose.WithDisableGlobalRegistry(true))
	if err != nil {
		return err
	}
	defer provider.Close()
	// Asking for the version creates the version table.
	if _, err := provider.GetDBVersion(ctx); err != nil {
		return err
	}
	if _, err := db.Exec(ctx, recordVersionsSQL, version); err != nil {
		return err
	}
	_, err = provider.Up(ctx)
	return err
}

// filesForUp returns the migrations as Up runs them. Each waits only briefly for a lock, whatever
// the role's own limits are, and none creates the schema.
func filesForUp() fs.FS {
	edits := strings.NewReplacer(
		"-- +goose Up\n", "-- +goose Up\nSET LOCAL lock_timeout = '250ms';\nSET LOCAL statement_timeout = 0;\n",
		"CREATE SCHEMA IF NOT EXISTS tailpost;", "",
	)
	edited := fstest.MapFS{}
	entries, _ := files.ReadDir(".") // they are embedded
	for _, entry := range entries {
		text, _ := files.ReadFile(entry.Name())
		edited[entry.Name()] = &fstest.MapFile{Data: []byte(edits.Replace(string(text)))}
	}
	return edited
}
