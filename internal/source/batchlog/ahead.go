package batchlog

import (
	"context"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/tailpost/tailpost/internal/wire"
)

// A Stretch describes the next few batches of the log, from their tallies.
type Stretch struct {
	// End is the position after the last of those batches.
	End wire.Position
	// Heavy are the streams that have a backlog there. Each may read it by itself, so as not to delay the others.
	Heavy []string
	// Light are the other streams that have events there.
	Light []string
}

// aheadSQL describes up to 64 batches, from batch $1. It returns no row if there is none.
const aheadSQL = `
	WITH next AS MATERIALIZED (
	    SELECT batch, token, bytes, events, ids, streams, counts
	    FROM tailpost.log
	    WHERE batch >= $1
	    ORDER BY batch
	    LIMIT 64
	), total AS (
	    -- A batch records only its whole size, so each stream is given a part by its count of events.
	    SELECT tally.stream,
	           min(next.batch) AS first_batch,
	           sum(tally.events) AS events,
	           sum(next.bytes * tally.events / next.events) AS bytes
	    FROM next, unnest(next.streams, next.counts) tally (stream, events)
	    GROUP BY tally.stream
	), verdict AS (
	    SELECT total.stream, CASE
	        WHEN total.events < 4096 AND total.bytes < 4194304 THEN false
	        ELSE
	            -- A stream that has ever used Pub/Sub is not heavy, because only the main path publishes.
	            NOT EXISTS (
	                SELECT FROM tailpost.settings
	                WHERE settings.stream = total.stream AND (mode <> 'stream' OR earlier_ids <> '{}')
	            )
	            -- Nor is one whose rows have been deleted since they were tallied.
	            AND EXISTS (
	                SELECT FROM next, unnest(next.ids) id_range, LATERAL (
	                    SELECT FROM tailpost.outbox
	                    WHERE id >= lower(id_range) AND id < upper(id_range) AND outbox.stream = total.stream
	                    LIMIT 1
	                ) event
	                WHERE next.batch = total.first_batch
	            )
	        END AS heavy
	    FROM total
	)
	SELECT batch, token,
	       ARRAY(SELECT stream FROM verdict WHERE heavy),
	       ARRAY(SELECT stream FROM verdict WHERE NOT heavy)
	FROM next
	ORDER BY batch DESC
	LIMIT 1`

// Ahead describes the log after a position. If there is nothing, the stretch's End is that position.
func Ahead(ctx context.Context, db *pgxpool.Pool, after wire.Position) (Stretch, error) {
	firstBatch := after.Batch
	if after.ID == wire.EndOfBatch {
		firstBatch++
	}
	stretches, err := queryByIndex(ctx, db, scanStretch, aheadSQL, firstBatch)
	if err != nil || len(stretches) == 0 {
		return Stretch{End: after}, err
	}
	return stretches[0], nil
}

func scanStretch(row pgx.CollectableRow) (Stretch, error) {
	stretch := Stretch{End: wire.Position{ID: wire.EndOfBatch}}
	err := row.Scan(&stretch.End.Batch, &stretch.End.Token, &stretch.Heavy, &stretch.Light)
	return stretch, err
}
