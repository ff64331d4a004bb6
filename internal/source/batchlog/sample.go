package batchlog

import (
	"context"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/tailpost/tailpost/internal/wire"
)

// BatchOf is SQL for the batch of an outbox row o. That is younger than the row, but for a step of the clock.
const BatchOf = `(SELECT batch, created_at FROM tailpost.log
	WHERE created_at > least(o.created_at, now()) - interval '1 min' AND ids @> o.id ORDER BY created_at LIMIT 1)`

// eventsByID is SQL for the outbox rows o that have the event ids in $1, each beside the id as it was given.
const eventsByID = `unnest($1::text[]) given, tailpost.spellings(given) spelling,
	LATERAL (SELECT * FROM tailpost.outbox WHERE event_id = spelling OFFSET 0) o`

// Positions returns those of the events that are in the log, without their tokens.
func Positions(ctx context.Context, db *pgxpool.Pool, eventIDs []string) (map[string]wire.Position, error) {
	found := map[string]wire.Position{}
	_, err := query(ctx, db, func(row pgx.CollectableRow) (struct{}, error) {
		var id string
		var p wire.Position
		err := row.Scan(&id, &p.Batch, &p.ID)
		found[id] = p
		return struct{}{}, err
	}, `SELECT given, l.batch, o.id FROM `+eventsByID+`, LATERAL `+BatchOf+` l`, eventIDs)
	return found, err
}

// Every so many ids, from a random start in each range.
const sampleSQL = `
	SELECT l.batch, o.id, tailpost.utf8(o.key), tailpost.utf8(o.event_id)
	FROM tailpost.log l, unnest(l.ids) r, generate_series(lower(r) + floor(random() * $3::bigint)::bigint, upper(r) - 1, $3::bigint) i,
	     LATERAL (SELECT id, key, event_id FROM tailpost.outbox WHERE id = i AND stream = $1 OFFSET 0) o
	WHERE l.batch >= $2 AND $1 = ANY (l.streams)`

// CountByShard counts a stream's events that lie in their shard's span, or estimates them from a
// sample: the log tallies streams, and not shards. A span is the events after its first position and
// up to its second.
func CountByShard(ctx context.Context, db *pgxpool.Pool, stream string, spans [][2]wire.Position) (events int64, exact bool, err error) {
	from := End
	for _, span := range spans {
		if span[0].Before(span[1]) {
			from = wire.Earlier(from, span[0])
		}
	}
	totals, err := query(ctx, db, pgx.RowTo[int64],
		`SELECT coalesce(sum(counts[array_position(streams, $1)]), 0) FROM tailpost.log WHERE batch >= $2`, stream, from.Batch)
	if err != nil {
		return 0, false, err
	}
	// With this many found, the estimate is within a tenth 999 times in 1,000.
	const enough, firstSample, lastSample = 1100, 4000, 100_000
	for size := int64(firstSample); ; size *= 5 {
		// Odd, and no multiple of five, so as not to keep step with keys that take turns.
		step := totals[0]/size | 1
		if step%5 == 0 {
			step += 2
		}
		inSpan, err := query(ctx, db, func(row pgx.CollectableRow) (bool, error) {
			var p wire.Position
			var key, eventID []byte
			err := row.Scan(&p.Batch, &p.ID, &key, &eventID)
			span := spans[wire.ShardOf(key, eventID, len(spans))]
			return span[0].Before(p) && !span[1].Before(p), err
		}, sampleSQL, stream, from.Batch, step)
		var found int64
		for _, in := range inSpan {
			if in {
				found++
			}
		}
		if err != nil || step == 1 || len(inSpan) == 0 {
			return found, step == 1, err
		} else if found >= enough || size >= lastSample {
			return totals[0] * found / int64(len(inSpan)), false, nil
		}
	}
}
