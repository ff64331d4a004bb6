package schema

import (
	"context"
	"fmt"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/tailpost/tailpost/internal/pg"
)

// checkUsable refuses a schema of the right version that would still give this pool wrong results.
func checkUsable(ctx context.Context, db *pgxpool.Pool) error {
	if err := pg.WithConn(ctx, db, checkEncoding); err != nil {
		return err
	}
	// Policies on these two may restrict producers. Whatever reads them is refused when it does.
	if err := pg.CheckPolicies(ctx, db, "outbox", "delayed"); err != nil {
		return err
	}
	return CheckSeeded(ctx, db)
}

func checkEncoding(conn *pgxpool.Conn) error {
	raw := conn.Conn().PgConn()
	if pg.CarriesUTF8(raw) {
		return nil
	}
	return fmt.Errorf("the pool's client_encoding is %s, which would garble keys and names: add client_encoding=UTF8 to its URL",
		raw.ParameterStatus("client_encoding"))
}

// CheckSeeded returns ErrOutdated if an up-to-date schema lacks the rows that it starts with.
func CheckSeeded(ctx context.Context, db *pgxpool.Pool) error {
	var seeded bool
	if err := db.QueryRow(ctx, `SELECT tailpost.seeded()`).Scan(&seeded); err != nil {
		return fmt.Errorf("look for the schema's first rows: %w", err)
	}
	if !seeded {
		return fmt.Errorf("the tailpost schema lacks its first rows, as after pg_dump --schema-only: %w", ErrOutdated)
	}
	return nil
}
