// Package schema checks that a database has been migrated.
package schema

import (
	"context"
	"errors"
	"fmt"

	"github.com/jackc/pgerrcode"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/tailpost/tailpost/internal/pg"
)

// Latest is the number of the last migration.
const Latest = 8

// ErrOutdated means that the schema is missing or older than this program.
var ErrOutdated = errors.New("run `tailpost migrate up` or migrations.Up")

// ErrProgramOutdated means that a migration has stopped programs as old as this one.
var ErrProgramOutdated = errors.New("upgrade this program")

// Unsuitable reports whether an error of Check is about the schema, and not about reaching it.
func Unsuitable(err error) bool {
	return errors.Is(err, ErrOutdated) || errors.Is(err, ErrProgramOutdated)
}

// Version returns the number of the last migration applied, by any tool: 0 if none was.
func Version(ctx context.Context, db *pgxpool.Pool) (int, error) {
	var version int
	err := db.QueryRow(ctx, `SELECT tailpost.schema_version()`).Scan(&version)
	state := pg.SQLState(err)
	if state == pgerrcode.InvalidSchemaName || state == pgerrcode.UndefinedFunction {
		return 0, nil
	}
	return version, err
}

// Check fails unless this program can use the database. It accepts a newer schema, so that a migration
// can run ahead of a rolling deploy, unless that schema names a later program as the oldest that may use it.
func Check(ctx context.Context, db *pgxpool.Pool) error {
	version, err := Version(ctx, db)
	switch {
	case err != nil:
		return fmt.Errorf("read the schema version from Postgres: %w", err)
	case version == 0:
		return fmt.Errorf("this database has no tailpost schema: %w", ErrOutdated)
	case version < Latest:
		return fmt.Errorf("the tailpost schema is at version %d, need %d: %w", version, Latest, ErrOutdated)
	case version > Latest:
		if err := checkProgram(ctx, db); err != nil {
			return err
		}
	}
	return checkUsable(ctx, db)
}

func checkProgram(ctx context.Context, db *pgxpool.Pool) error {
	var oldest int
	if err := db.QueryRow(ctx, `SELECT tailpost.oldest_program()`).Scan(&oldest); err != nil {
		return fmt.Errorf("read the schema version from Postgres: %w", err)
	}
	if Latest < oldest {
		return fmt.Errorf("this program was built for schema version %d, and the database needs %d or later: %w",
			Latest, oldest, ErrProgramOutdated)
	}
	return nil
}
