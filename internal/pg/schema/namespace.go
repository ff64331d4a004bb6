package schema

import (
	"context"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/tailpost/tailpost/internal/pg"
	"github.com/tailpost/tailpost/internal/wire"
)

// Namespace returns the database's namespace, which is empty if it has none. Any role may ask.
func Namespace(ctx context.Context, db *pgxpool.Pool) (wire.Namespace, error) {
	return pg.One(ctx, db, pgx.RowTo[wire.Namespace], `SELECT tailpost.namespace()`)
}
