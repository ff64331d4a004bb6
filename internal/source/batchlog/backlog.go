package batchlog

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/tailpost/tailpost/internal/pg"
	"github.com/tailpost/tailpost/internal/wire"
)

// A Backlog is a stream's events after some position.
type Backlog struct {
	Stream string
	// Place is the index of that position, from 1, or 0 for a stream that was not asked for.
	Place  int
	Events int64
	Age    time.Duration
	// Complete is false if counting stopped at a limit.
	Complete bool
}

// A Place is a position in one stream.
type Place struct {
	Stream string
	wire.Position
}

// maxScanned keeps a count of a huge backlog to about a second.
const maxScanned = 2_000_000

// Past the limit, the rest is taken to be like what was counted.
const unsequencedSQL = `
	SELECT stream, 0, (count(*) * CASE WHEN sum(count(*)) OVER () < $1::bigint THEN 1
	           ELSE ((SELECT max(id) FROM tailpost.outbox) - min(min(id)) OVER () + 1.0) / $1::bigint END)::bigint,
	       (extract(epoch FROM now() - min(created_at)) * 1e9)::bigint, sum(count(*)) OVER () < $1::bigint
	FROM (SELECT o.* FROM (SELECT * FROM tailpost.log ORDER BY batch DESC LIMIT 1) head, LATERAL (
	          SELECT o.* FROM unnest('{[0,9223372036854775807)}' - tailpost.ended(head.ended_below, head.still_open)) r,
	          LATERAL (SELECT id, stream, created_at FROM tailpost.outbox
	                   WHERE txid >= lower(r)::text::xid8 AND txid < upper(r)::text::xid8 AND id > head.copied_to OFFSET 0) o
	          UNION ALL
	          SELECT o.* FROM unnest(head.todo) r,
	          LATERAL (SELECT id, stream, created_at FROM tailpost.outbox
	                   WHERE id >= lower(r) AND id < upper(r) AND coalesce(head.todo_txids @> txid::text::bigint, true) OFFSET 0) o) o
	      LIMIT $1) waiting
	GROUP BY stream`

// Whole batches are counted from the log's tallies. Only the batch that a position is in needs its rows.
const loggedSQL = `
	WITH place AS (
	    SELECT * FROM unnest($1::text[], $2::bigint[], $3::bigint[]) WITH ORDINALITY p (stream, batch, id, n)
	), tally AS MATERIALIZED (
	    SELECT l.batch, lower(l.ids) AS low, t.stream, t.events
	    FROM (SELECT * FROM tailpost.log WHERE batch > $4 ORDER BY batch) l, unnest(l.streams, l.counts) t (stream, events) LIMIT $6
	), part AS (
	    SELECT t.stream, coalesce(p.n, 0) AS n, sum(t.events) AS events, min(t.low) AS low
	    FROM tally t LEFT JOIN place p ON p.stream COLLATE "C" = t.stream
	    WHERE t.batch > coalesce(p.batch, $5) GROUP BY 1, 2
	    UNION ALL
	    SELECT p.stream COLLATE "C", p.n, count(*), min(o.id)
	    FROM (SELECT * FROM place WHERE id < 9223372036854775807 LIMIT 500) p JOIN tailpost.log l USING (batch), unnest(l.ids) r,
	    LATERAL (SELECT id FROM tailpost.outbox WHERE id >= greatest(lower(r), p.id + 1) AND id < upper(r) AND stream = p.stream OFFSET 0) o
	    GROUP BY 1, 2
	)
	SELECT stream, n, events::bigint,
	       coalesce((SELECT (extract(epoch FROM now() - created_at) * 1e9)::bigint FROM tailpost.outbox WHERE id >= low ORDER BY id LIMIT 1), 0),
	       (SELECT count(*) < $6 FROM tally)
	FROM (SELECT stream, n, sum(events) AS events, min(low) AS low FROM part GROUP BY 1, 2) total`

func query[T any](ctx context.Context, db *pgxpool.Pool, scan pgx.RowToFunc[T], sql string, args ...any) (all []T, err error) {
	err = pg.Run(ctx, db, func(b *pgx.Batch) {
		b.Queue(`SELECT set_config('jit', 'off', true), set_config('enable_seqscan', 'off', true), set_config('plan_cache_mode', 'force_custom_plan', true)`)
		pg.Collect(b.Queue(sql, args...), scan, &all)
	})
	return all, err
}

func scanBacklog(row pgx.CollectableRow) (b Backlog, err error) {
	err = row.Scan(&b.Stream, &b.Place, &b.Events, (*int64)(&b.Age), &b.Complete)
	return b, err
}

// Unsequenced counts the committed events that are not yet in the log.
func Unsequenced(ctx context.Context, db *pgxpool.Pool) ([]Backlog, error) {
	return query(ctx, db, scanBacklog, unsequencedSQL, maxScanned)
}

// After counts the log's events after each of the places, and those of other streams after the
// batch given for them.
func After(ctx context.Context, db *pgxpool.Pool, places []Place, othersAfter int64) ([]Backlog, error) {
	streams, batches, ids := make([]string, len(places)), make([]int64, len(places)), make([]int64, len(places))
	from := othersAfter
	for i, p := range places {
		streams[i], batches[i], ids[i], from = p.Stream, p.Batch, p.ID, min(from, p.Batch)
	}
	return query(ctx, db, scanBacklog, loggedSQL, streams, batches, ids, from, othersAfter, maxScanned)
}

// Rates returns each stream's events a second, over the last five seconds.
func Rates(ctx context.Context, db *pgxpool.Pool) (map[string]float64, error) {
	type rate struct {
		Stream    string
		PerSecond float64
	}
	all, err := query(ctx, db, pgx.RowToStructByPos[rate], `
		SELECT t.stream, sum(t.events)::float8 / 5 FROM tailpost.log l, unnest(l.streams, l.counts) t (stream, events)
		WHERE l.created_at > now() - interval '5 s' GROUP BY 1`)
	rates := make(map[string]float64, len(all))
	for _, r := range all {
		rates[r.Stream] = r.PerSecond
	}
	return rates, err
}

// Delayed counts each stream's delayed events.
func Delayed(ctx context.Context, db *pgxpool.Pool) ([]Backlog, error) {
	return pg.All(ctx, db, scanBacklog, `
		SELECT stream, 0, count(*), 0::bigint, sum(count(*)) OVER () < $1::bigint FROM (SELECT stream FROM tailpost.delayed LIMIT $1) d GROUP BY stream`, maxScanned)
}

const restoredSQL = `
	SELECT xmin <> writer::xid OR ended_below > pg_snapshot_xmax(pg_current_snapshot())::text::bigint
	       OR reused_to IS NOT NULL OR todo_batch IS NOT NULL
	FROM tailpost.log ORDER BY batch DESC LIMIT 1`

// Restored reports whether the transaction ids have changed or gone back, and sequencing has yet to find out which
// rows are in no batch. Until it has, nothing tells which events wait.
func Restored(ctx context.Context, db *pgxpool.Pool) (bool, error) {
	return pg.One(ctx, db, pgx.RowTo[bool], restoredSQL)
}

// Missed counts the rows that the sequencer has passed by, which happens only to rows that were
// inserted with a transaction id other than their own.
func Missed(ctx context.Context, db *pgxpool.Pool) (int64, error) {
	counts, err := query(ctx, db, pgx.RowTo[int64], `
		SELECT count(*) FROM (SELECT * FROM tailpost.log ORDER BY batch DESC LIMIT 1) head,
		     unnest(tailpost.unlogged() - coalesce(head.todo, '{}')) r,
		     LATERAL (SELECT id, txid FROM tailpost.outbox WHERE id >= lower(r) AND id < upper(r) OFFSET 0) o
		WHERE NOT (`+restoredSQL+`)
		  AND (o.id <= head.copied_to OR tailpost.ended(head.ended_below, head.still_open) @> o.txid::text::bigint
		       OR NOT pg_visible_in_snapshot(o.txid, pg_current_snapshot()))`)
	if err != nil {
		return 0, err
	}
	return counts[0], nil
}

// Rescan has the sequencer take in every row that is in no batch, as it does after a restore.
func Rescan(ctx context.Context, db *pgxpool.Pool) error {
	return pg.Run(ctx, db, func(b *pgx.Batch) {
		b.Queue(`SELECT pg_advisory_xact_lock(1952541036, 1)`)
		// A writer that is not its own transaction makes a batch look copied. It must not hide a real restore.
		b.Queue(`INSERT INTO tailpost.log (batch, writer, ended_below, still_open, copied_to)
		         SELECT batch + 1, '0', ended_below, still_open, copied_to FROM tailpost.log
		         WHERE batch = (SELECT max(batch) FROM tailpost.log) AND xmin = writer::xid AND reused_to IS NULL`)
	})
}
