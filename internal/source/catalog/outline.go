package catalog

import (
	"context"
	"slices"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/tailpost/tailpost/internal/pg"
	"github.com/tailpost/tailpost/internal/wire"
)

// An Outline says which streams a database feeds.
type Outline struct {
	Namespace wire.Namespace
	// Streams are sorted.
	Streams []string
}

// An event that no relay has seen yet may be the first of its stream, so the newest events are looked at too.
const outlineSQL = `
	SELECT namespace, ARRAY(
	    SELECT stream FROM tailpost.lanes
	    UNION SELECT stream FROM tailpost.settings
	    UNION (SELECT stream FROM tailpost.outbox ORDER BY id DESC LIMIT 10000)
	    UNION (SELECT stream FROM tailpost.delayed LIMIT 10000))
	FROM tailpost.relay`

// LoadOutline reads a database's Outline.
func LoadOutline(ctx context.Context, db *pgxpool.Pool) (Outline, error) {
	outline, err := pg.One(ctx, db, pgx.RowToStructByPos[Outline], outlineSQL)
	slices.Sort(outline.Streams)
	return outline, err
}
