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
	// start is the position in the log from which its relay would read.
	start wire.Position
	// from is when the first of the events was sequenced.
	from   time.Time
	events int64
}

// firstRetainedSQL finds the first batch, from the time $2 on, that still has events of the stream $1. Clean-up has
// not reached the batches after `swept`. An earlier batch keeps only its leftovers, the events that some stream still
// needed. It counts only from the stream's floor on, because consumers may have forgotten the ids below that.
const firstRetainedSQL = `
	SELECT l.batch, l.token, l.created_at FROM tailpost.log l, tailpost.relay r
	WHERE l.created_at >= $2 AND $1 = ANY (l.streams)
	  AND (l.batch > r.swept
	       OR l.batch >= (SELECT batch FROM tailpost.floors WHERE stream = $1)
	          AND EXISTS (SELECT FROM tailpost.leftovers x WHERE x.stream = $1 AND x.batch = l.batch))
	ORDER BY l.batch LIMIT 1`

// firstRetained finds where the replay would start, but counts no events. It returns pgx.ErrNoRows if there is none.
func firstRetained(ctx context.Context, db *pgxpool.Pool, stream string, since time.Time) (retained, error) {
	scan := func(row pgx.CollectableRow) (retained, error) {
		var first retained
		err := row.Scan(&first.start.Batch, &first.start.Token, &first.from)
		return first, err
	}
	return pg.One(ctx, db, scan, firstRetainedSQL, stream, since)
}

// retainedSince finds and counts what a replay would send. If that is nothing, it starts at the end of the log, so
// that the events written from now on are included.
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

// countSQL counts the events of the stream $1 in the batches from $2 up to $3. It counts rows, as the relay reads
// them, because the log's own counts include events that have been erased. It leaves out the ranges of ids that were
// written while the stream only published, which never enter the stream. OFFSET 0 keeps each look-up on the index.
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

// completeSince returns a time from which clean-up has certainly taken none of a stream's events. It returns the zero
// time if clean-up has taken none at all.
//
// An event that was taken was in a batch that has been swept, below the stream's floor, and before the first event that
// is left. Each of these three gives a time after which nothing is missing, so the earliest is the answer.
func completeSince(ctx context.Context, db *pgxpool.Pool, stream string) (time.Time, error) {
	cleanUp, err := loadCleanUp(ctx, db, stream)
	if err != nil {
		return time.Time{}, err
	}
	// Batch 0 has no events.
	if cleanUp.sweptBatch <= 0 || cleanUp.floor.Batch == 0 {
		return time.Time{}, nil
	}
	since := cleanUp.firstUnsweptAt

	// A position tells its time only roughly, hence the extra second.
	afterFloor := cleanUp.floor.Time().Add(time.Second)
	if afterFloor.Before(since) {
		since = afterFloor
	}

	first, err := firstRetained(ctx, db, stream, time.Time{})
	if errors.Is(err, pgx.ErrNoRows) {
		return since, nil
	}
	if err != nil {
		return time.Time{}, err
	}
	if first.from.Before(since) {
		since = first.from
	}
	return since, nil
}

// cleanUpState is how far clean-up has got, and may get, with one stream.
type cleanUpState struct {
	sweptBatch int64
	// firstUnsweptAt is when the next batch was sequenced, or now if there is none.
	firstUnsweptAt time.Time
	// floor is the highest of the floors of the stream's shards.
	floor wire.Position
}

const (
	sweptSQL = `
		SELECT swept, coalesce((SELECT created_at FROM tailpost.log WHERE batch > swept ORDER BY batch LIMIT 1), now())
		FROM tailpost.relay`
	highestFloorSQL = `
		SELECT floor_batch, floor_token FROM tailpost.lanes WHERE stream = $1 ORDER BY floor_batch DESC LIMIT 1`
)

func loadCleanUp(ctx context.Context, db *pgxpool.Pool, stream string) (cleanUpState, error) {
	var state cleanUpState
	err := pg.Run(ctx, db, func(batch *pgx.Batch) {
		batch.Queue(sweptSQL).QueryRow(func(row pgx.Row) error {
			return row.Scan(&state.sweptBatch, &state.firstUnsweptAt)
		})
		batch.Queue(highestFloorSQL, stream).QueryRow(func(row pgx.Row) error {
			return row.Scan(&state.floor.Batch, &state.floor.Token)
		})
	})
	return state, err
}
