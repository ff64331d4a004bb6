// Package schema checks that a database has been migrated.
package schema

import (
	"context"
	"errors"
	"fmt"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"
)

// Latest is the number of the last migration.
const Latest = 12

// ErrOutdated means that the schema is missing or older than this program.
var ErrOutdated = errors.New("run `tailpost migrate up` or migrations.Up")

// Version returns the number of the last migration applied, by any tool: 0 if none was.
func Version(ctx context.Context, db *pgxpool.Pool) (int, error) {
	const undefinedSchema, undefinedFunction = "3F000", "42883"
	var version int
	err := db.QueryRow(ctx, `SELECT tailpost.schema_version()`).Scan(&version)
	if e, ok := errors.AsType[*pgconn.PgError](err); ok && (e.Code == undefinedSchema || e.Code == undefinedFunction) {
		return 0, nil
	}
	return version, err
}

// Check accepts a newer schema too, so that a migration can run ahead of a rolling deploy.
func Check(ctx context.Context, db *pgxpool.Pool) error {
	switch version, err := Version(ctx, db); {
	case err != nil:
		return fmt.Errorf("read the schema version from Postgres: %w", err)
	case version == 0:
		return fmt.Errorf("this database has no tailpost schema: %w", ErrOutdated)
	case version < Latest:
		return fmt.Errorf("the tailpost schema is at version %d, need %d: %w", version, Latest, ErrOutdated)
	}
	return nil
}
