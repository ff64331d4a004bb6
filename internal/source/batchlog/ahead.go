package batchlog

import (
	"context"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/tailpost/tailpost/internal/wire"
)

// A Stretch is the next few batches, by their tallies.
type Stretch struct {
	End wire.Position
	// Heavy are the streams that have a backlog there, and may take it at their own pace. Light are the rest.
	Heavy, Light []string
}

// A stream that has ever published is never heavy, since only the main path publishes. Nor is one
// whose rows have been deleted.
const aheadSQL = `
	WITH next AS MATERIALIZED (
	    SELECT batch, token, bytes, events, ids, streams, counts FROM tailpost.log WHERE batch >= $1 ORDER BY batch LIMIT 64
	), tally AS (
	    SELECT stream, CASE WHEN events < 4096 AND bytes < 4194304 THEN false ELSE
	        NOT EXISTS (SELECT FROM tailpost.settings s WHERE s.stream = t.stream AND (mode <> 'stream' OR earlier_ids <> '{}'))
	        AND EXISTS (SELECT FROM next, unnest(ids) r, LATERAL (
	            SELECT FROM tailpost.outbox o WHERE id >= lower(r) AND id < upper(r) AND o.stream = t.stream LIMIT 1) o WHERE batch = first)
	        END AS heavy
	    FROM (SELECT stream, min(batch) AS first, sum(n) AS events, sum(bytes * n / events) AS bytes
	          FROM next, unnest(streams, counts) t (stream, n) GROUP BY 1) t
	)
	SELECT batch, token, ARRAY(SELECT stream FROM tally WHERE heavy), ARRAY(SELECT stream FROM tally WHERE NOT heavy)
	FROM next ORDER BY batch DESC LIMIT 1`

// Ahead describes the log after a position. Its End is that position if there is nothing.
func Ahead(ctx context.Context, db *pgxpool.Pool, after wire.Position) (Stretch, error) {
	from := after.Batch
	if after.ID == wire.EndOfBatch {
		from++
	}
	s := Stretch{End: after}
	_, err := query(ctx, db, func(row pgx.CollectableRow) (struct{}, error) {
		s.End.ID = wire.EndOfBatch
		return struct{}{}, row.Scan(&s.End.Batch, &s.End.Token, &s.Heavy, &s.Light)
	}, aheadSQL, from)
	return s, err
}
