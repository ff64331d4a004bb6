package batchlog

import (
	"context"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/tailpost/tailpost/internal/wire"
)

// BatchOf is a subquery for the batch of an outbox row, which the enclosing query must call o.
//
// The log has no index on ids, so the search starts at the time when the row was written: a batch is younger
// than its rows. The extra minute allows for a clock that was set back.
const BatchOf = `(
	SELECT batch, created_at
	FROM tailpost.log
	WHERE created_at > least(o.created_at, now()) - interval '1 min' AND ids @> o.id
	ORDER BY created_at
	LIMIT 1)`

// eventsByID is a FROM list of the outbox rows o that have the event ids in $1. The column given has each id as
// the caller spelt it, which may not be how it is stored.
const eventsByID = `
	unnest($1::text[]) given,
	tailpost.spellings(given) spelling,
	LATERAL (SELECT * FROM tailpost.outbox WHERE event_id = spelling OFFSET 0) o`

// Written returns those of the event ids that the outbox has for the stream.
func Written(ctx context.Context, db *pgxpool.Pool, stream string, eventIDs []string) ([]string, error) {
	const sql = `SELECT DISTINCT given FROM ` + eventsByID + ` WHERE o.stream = $2`
	return queryByIndex(ctx, db, pgx.RowTo[string], sql, eventIDs, stream)
}

// Positions returns the position of each of the events that is in the log, by event id. The positions have
// no tokens.
func Positions(ctx context.Context, db *pgxpool.Pool, eventIDs []string) (map[string]wire.Position, error) {
	type located struct {
		EventID string
		Batch   int64
		ID      int64
	}
	const sql = `SELECT given, found.batch, o.id FROM ` + eventsByID + `, LATERAL ` + BatchOf + ` found`
	rows, err := queryByIndex(ctx, db, pgx.RowToStructByPos[located], sql, eventIDs)
	positions := make(map[string]wire.Position, len(rows))
	for _, row := range rows {
		positions[row.EventID] = wire.Position{Batch: row.Batch, ID: row.ID}
	}
	return positions, err
}
