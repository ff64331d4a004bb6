package action

import (
	"context"
	"errors"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/tailpost/tailpost/internal/pg"
	"github.com/tailpost/tailpost/internal/source/batchlog"
	"github.com/tailpost/tailpost/internal/wire"
)

// retained is what one source would send of a stream in a replay.
type retained struct {
	start wire.Position
	// from is when the first of the events was sequenced.
	from   time.Time
	events int64
}

// A batch that clean-up has swept keeps only its leftovers, and consumers remember those above the floor.
const firstRetainedSQL = `
	SELECT l.batch, l.token, l.created_at FROM tailpost.log l, tailpost.relay r
	WHERE l.created_at >= $2 AND $1 = ANY (l.streams)
	  AND (l.batch > r.swept
	       OR l.batch >= (SELECT batch FROM tailpost.floors WHERE stream = $1)
	          AND EXISTS (SELECT FROM tailpost.leftovers x WHERE x.stream = $1 AND x.batch = l.batch))
	ORDER BY l.batch LIMIT 1`

// firstRetained leaves the count at zero. It returns pgx.ErrNoRows if there is no event.
func firstRetained(ctx context.Context, db *pgxpool.Pool, stream string, since time.Time) (retained, error) {
	return pg.One(ctx, db, func(row pgx.CollectableRow) (retained, error) {
		var first retained
		err := row.Scan(&first.start.Batch, &first.start.Token, &first.from)
		return first, err
	}, firstRetainedSQL, stream, since)
}

// retainedSince starts at the end of the log if there is no event, so that those written from now on are included.
func retainedSince(ctx context.Context, db *pgxpool.Pool, stream string, since time.Time) (retained, error) {
	head, err := batchlog.Head(ctx, db)
	if err != nil {
		return retained{}, err
	}
	part, err := firstRetained(ctx, db, stream, since)
	if errors.Is(err, pgx.ErrNoRows) {
		return retained{start: head}, nil
	}
	if err != nil {
		return retained{}, err
	}
	part.events, err = countFrom(ctx, db, stream, part.start.Batch, max(head.Batch, part.start.Batch))
	return part, err
}

// countSQL counts rows, as the relay reads them: the log's own counts still have the events that were erased.
// Events that were written while the stream only published never enter it.
const countSQL = `
	WITH published AS MATERIALIZED (
	    SELECT coalesce(s.earlier_ids[e.n - 1], 0) AS after_id, e.last_id
	    FROM tailpost.settings s, unnest(earlier_modes, earlier_ids) WITH ORDINALITY e (mode, last_id, n)
	    WHERE s.stream = $1 AND e.mode = 'pubsub'
	)
	SELECT count(*)
	FROM tailpost.log l, unnest(l.ids) span,
	     LATERAL (SELECT id FROM tailpost.outbox WHERE id >= lower(span) AND id < upper(span) AND stream = $1 OFFSET 0) o
	WHERE l.batch >= $2 AND l.batch < $3 AND $1 = ANY (l.streams)
	  AND NOT EXISTS (SELECT FROM published WHERE o.id > after_id AND o.id <= last_id)`

func countFrom(ctx context.Context, db *pgxpool.Pool, stream string, firstBatch, lastBatch int64) (int64, error) {
	const batchesAtOnce = 1000
	var total int64
	for low := firstBatch; low <= lastBatch; low += batchesAtOnce {
		events, err := pg.One(ctx, db, pgx.RowTo[int64], countSQL, stream, low, low+batchesAtOnce)
		if err != nil {
			return 0, err
		}
		total += events
	}
	return total, nil
}

// wholeSince returns a time from which clean-up has certainly taken none of a stream's events: zero if it has taken
// none at all. What it takes is in a batch that it has swept, below the stream's floor, and before all that is left.
func wholeSince(ctx context.Context, db *pgxpool.Pool, stream string) (time.Time, error) {
	var swept int64
	var whole time.Time
	var floor wire.Position
	err := pg.Run(ctx, db, func(b *pgx.Batch) {
		b.Queue(`
			SELECT swept, coalesce((SELECT created_at FROM tailpost.log WHERE batch > swept ORDER BY batch LIMIT 1), now())
			FROM tailpost.relay`).
			QueryRow(func(row pgx.Row) error { return row.Scan(&swept, &whole) })
		b.Queue(`SELECT floor_batch, floor_token FROM tailpost.lanes WHERE stream = $1 ORDER BY floor_batch DESC LIMIT 1`, stream).
			QueryRow(func(row pgx.Row) error { return row.Scan(&floor.Batch, &floor.Token) })
	})
	// Batch 0 has no events.
	if err != nil || swept <= 0 || floor.Batch == 0 {
		return time.Time{}, err
	}

	// A position tells its time only roughly.
	if afterFloor := floor.Time().Add(time.Second); afterFloor.Before(whole) {
		whole = afterFloor
	}
	first, err := firstRetained(ctx, db, stream, time.Time{})
	if errors.Is(err, pgx.ErrNoRows) {
		return whole, nil
	}
	if err == nil && first.from.Before(whole) {
		whole = first.from
	}
	return whole, err
}
