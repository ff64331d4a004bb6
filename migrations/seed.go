package migrations

import (
	"context"
	"errors"
	"fmt"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/tailpost/tailpost/internal/pg"
	"github.com/tailpost/tailpost/internal/pg/schema"
)

// A database that was made from pg_dump --schema-only, or whose tables were all truncated, has every table and
// function but none of the rows that the migrations inserted.

// goose refuses a version table that has no rows. Another tool may not have made the table at all.
const refillVersionsSQL = `
	DO $$ BEGIN
	    IF to_regclass('tailpost.goose_version') IS NOT NULL AND to_regproc('tailpost.schema_version') IS NOT NULL THEN
	        INSERT INTO tailpost.goose_version (version_id, is_applied)
	        SELECT version, true FROM generate_series(0, tailpost.schema_version()) version
	        WHERE NOT EXISTS (SELECT FROM tailpost.goose_version)
	        ORDER BY version;
	    END IF;
	END $$`

// seed adds those rows to an up-to-date schema, unless it has them.
func seed(ctx context.Context, db *pgxpool.Pool) error {
	err := schema.CheckSeeded(ctx, db)
	if !errors.Is(err, schema.ErrOutdated) {
		return err
	}
	err = pg.Run(ctx, db, func(b *pgx.Batch) {
		b.Queue(`SELECT tailpost.seed()`) // Its lock also covers the next statement.
		b.Queue(refillVersionsSQL)
	})
	if err != nil {
		return fmt.Errorf("add the schema's first rows: %w", err)
	}
	return nil
}
