package batchlog

import (
	"context"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/tailpost/tailpost/internal/pg"
)

// A Glance is a cheap look at an idle database. Unlike a Snapshot, it is blind to the server's other databases.
type Glance struct {
	// HasEvents means that an event has committed, or a delayed one has fallen due. It may be a false alarm.
	HasEvents bool
	// Snapshot is the one to give to the next glance, if this one has found no events.
	Snapshot string
}

// GlanceSince looks for work that has come since a snapshot at which there was none.
func GlanceSince(ctx context.Context, db *pgxpool.Pool, snapshot string) (Glance, error) {
	return pg.One(ctx, db, pgx.RowToStructByPos[Glance], `SELECT * FROM tailpost.glance($1)`, snapshot)
}
