package batchlog

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/tailpost/tailpost/internal/pg"
	"github.com/tailpost/tailpost/internal/wire"
)

// A Backlog is a count of one stream's events that wait in Postgres.
type Backlog struct {
	Stream string
	// Place is set only by After. It says which of the places the count is for, counting from 1. It is 0 for
	// a stream that had no place.
	Place  int
	Events int64
	// Age is that of the oldest event.
	Age time.Duration
	// Complete is false if counting stopped at a limit.
	Complete bool
}

func scanBacklog(row pgx.CollectableRow) (Backlog, error) {
	var backlog Backlog
	var ageNanos int64
	err := row.Scan(&backlog.Stream, &backlog.Place, &backlog.Events, &ageNanos, &backlog.Complete)
	backlog.Age = time.Duration(ageNanos)
	return backlog, err
}

// maxScanned is how many rows a count reads. It keeps the count of a huge backlog to about a second.
const maxScanned = 2_000_000

const unsequencedSQL = `
	WITH waiting AS (
	    SELECT event.*
	    FROM (SELECT * FROM tailpost.log ORDER BY batch DESC LIMIT 1) head,
	    LATERAL (
	        -- The rows of the transactions that had not ended when the last batch was sequenced.
	        SELECT event.*
	        FROM unnest('{[0,9223372036854775807)}' - tailpost.ended(head.ended_below, head.still_open)) txid_range,
	        LATERAL (
	            SELECT id, stream, created_at FROM tailpost.outbox
	            WHERE txid >= lower(txid_range)::text::xid8 AND txid < upper(txid_range)::text::xid8
	              AND id > head.copied_to
	            OFFSET 0
	        ) event
	        UNION ALL
	        -- What remains of a backlog that is being sequenced in steps.
	        SELECT event.*
	        FROM unnest(head.todo) id_range,
	        LATERAL (
	            SELECT id, stream, created_at FROM tailpost.outbox
	            WHERE id >= lower(id_range) AND id < upper(id_range)
	              AND coalesce(head.todo_txids @> txid::text::bigint, true)
	            OFFSET 0
	        ) event
	    ) event
	    LIMIT @max_scanned::bigint
	), counted AS (
	    SELECT stream,
	           count(*) AS events,
	           min(created_at) AS oldest,
	           min(min(id)) OVER () AS lowest_id,  -- of all streams
	           sum(count(*)) OVER () < @max_scanned::bigint AS complete
	    FROM waiting
	    GROUP BY stream
	)
	SELECT stream,
	       0 AS place,
	       -- Past the limit, every id from the lowest on is taken to wait, in the same mix of streams.
	       (events * CASE
	           WHEN complete THEN 1
	           ELSE ((SELECT max(id) FROM tailpost.outbox) - lowest_id + 1.0) / @max_scanned::bigint
	       END)::bigint AS events,
	       (extract(epoch FROM now() - oldest) * 1e9)::bigint AS age_nanos,
	       complete
	FROM counted`

// Unsequenced counts the committed events that are not yet in the log.
func Unsequenced(ctx context.Context, db *pgxpool.Pool) ([]Backlog, error) {
	return queryByIndex(ctx, db, scanBacklog, unsequencedSQL, pgx.StrictNamedArgs{"max_scanned": maxScanned})
}

// A Place is a position in one stream.
type Place struct {
	Stream string
	wire.Position
}

const afterSQL = `
	WITH place AS (
	    SELECT *
	    FROM unnest(@streams::text[], @batches::bigint[], @ids::bigint[]) WITH ORDINALITY given (stream, batch, id, number)
	), tally AS MATERIALIZED (
	    -- A row for each stream of each batch that may count.
	    SELECT log.batch, lower(log.ids) AS lowest_id, counted.stream, counted.events
	    FROM (SELECT * FROM tailpost.log WHERE batch > @lowest_batch ORDER BY batch) log,
	         unnest(log.streams, log.counts) counted (stream, events)
	    LIMIT @max_scanned
	), part AS (
	    -- The whole batches after each place are counted from their tallies.
	    SELECT tally.stream, coalesce(place.number, 0) AS number,
	           sum(tally.events) AS events, min(tally.lowest_id) AS lowest_id
	    FROM tally
	    LEFT JOIN place ON place.stream COLLATE "C" = tally.stream
	    WHERE tally.batch > coalesce(place.batch, @others_after)
	    GROUP BY tally.stream, coalesce(place.number, 0)
	    UNION ALL
	    -- The rest of the batch that a place is in is counted from its rows, for a bounded number of places.
	    SELECT inside.stream COLLATE "C", inside.number, count(*), min(event.id)
	    FROM (SELECT * FROM place WHERE id < 9223372036854775807 LIMIT 500) inside  -- not at the end of a batch
	    JOIN tailpost.log USING (batch),
	    unnest(log.ids) id_range,
	    LATERAL (
	        SELECT id FROM tailpost.outbox
	        WHERE id >= greatest(lower(id_range), inside.id + 1) AND id < upper(id_range) AND stream = inside.stream
	        OFFSET 0
	    ) event
	    GROUP BY inside.stream COLLATE "C", inside.number
	), total AS (
	    SELECT stream, number, sum(events) AS events, min(lowest_id) AS lowest_id
	    FROM part
	    GROUP BY stream, number
	)
	SELECT stream,
	       number AS place,
	       events::bigint,
	       coalesce((
	           SELECT (extract(epoch FROM now() - created_at) * 1e9)::bigint
	           FROM tailpost.outbox
	           WHERE id >= total.lowest_id
	           ORDER BY id
	           LIMIT 1
	       ), 0) AS age_nanos,
	       (SELECT count(*) < @max_scanned FROM tally) AS complete
	FROM total`

// After counts, for each place, the events of its stream that follow it in the log. For a stream that has no
// place, it counts the events after the batch othersAfter. It leaves out counts of zero.
func After(ctx context.Context, db *pgxpool.Pool, places []Place, othersAfter int64) ([]Backlog, error) {
	streams := make([]string, len(places))
	batches := make([]int64, len(places))
	ids := make([]int64, len(places))
	lowestBatch := othersAfter
	for i, place := range places {
		streams[i] = place.Stream
		batches[i] = place.Batch
		ids[i] = place.ID
		lowestBatch = min(lowestBatch, place.Batch)
	}
	return queryByIndex(ctx, db, scanBacklog, afterSQL, pgx.StrictNamedArgs{
		"streams":      streams,
		"batches":      batches,
		"ids":          ids,
		"lowest_batch": lowestBatch,
		"others_after": othersAfter,
		"max_scanned":  maxScanned,
	})
}

const delayedSQL = `
	SELECT stream,
	       0 AS place,
	       count(*) AS events,
	       0::bigint AS age_nanos,
	       sum(count(*)) OVER () < $1::bigint AS complete
	FROM (SELECT stream FROM tailpost.delayed LIMIT $1) scanned
	GROUP BY stream`

// Delayed counts each stream's delayed events. It gives them no age.
func Delayed(ctx context.Context, db *pgxpool.Pool) ([]Backlog, error) {
	return pg.All(ctx, db, scanBacklog, delayedSQL, maxScanned)
}

const ratesSQL = `
	SELECT tally.stream, sum(tally.events)::float8 / 5
	FROM tailpost.log, unnest(log.streams, log.counts) tally (stream, events)
	WHERE log.created_at > now() - interval '5 s'
	GROUP BY tally.stream`

// Rates returns each stream's events a second, over the last five seconds.
func Rates(ctx context.Context, db *pgxpool.Pool) (map[string]float64, error) {
	type rate struct {
		Stream    string
		PerSecond float64
	}
	rows, err := queryByIndex(ctx, db, pgx.RowToStructByPos[rate], ratesSQL)
	rates := make(map[string]float64, len(rows))
	for _, row := range rows {
		rates[row.Stream] = row.PerSecond
	}
	return rates, err
}
