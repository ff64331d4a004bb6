package batchlog

import (
	"context"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/tailpost/tailpost/internal/wire"
)

const (
	// A sample starts with about firstSampleSize events. It grows by sampleGrowth until it has enough matches
	// or has reached lastSampleSize.
	firstSampleSize = 4000
	lastSampleSize  = 100_000
	sampleGrowth    = 5
	// With enoughMatches, the estimate is within a tenth 999 times in 1,000.
	enoughMatches = 1100
)

// CountByShard counts a stream's events that lie in the span of their own shard. spans has one span for each
// shard: the events after its first position and up to its second.
//
// The log tallies streams and not shards. So unless the stream has few events, the count is estimated from a
// sample, and exact is false.
func CountByShard(
	ctx context.Context, db *pgxpool.Pool, stream string, spans [][2]wire.Position,
) (events int64, exact bool, err error) {
	firstBatch := earliestStart(spans).Batch
	total, err := countFromBatch(ctx, db, stream, firstBatch)
	if err != nil {
		return 0, false, err
	}

	for size := int64(firstSampleSize); ; size *= sampleGrowth {
		stride := strideFor(total, size)
		sample, err := takeSample(ctx, db, stream, firstBatch, stride)
		if err != nil {
			return 0, false, err
		}
		matches := countInSpans(sample, spans)
		switch {
		case stride == 1: // the sample is every event
			return matches, true, nil
		case len(sample) == 0:
			return 0, false, nil
		case matches >= enoughMatches || size >= lastSampleSize:
			return total * matches / int64(len(sample)), false, nil
		}
	}
}

// earliestStart returns where the first span that is not empty starts, or End if all are empty.
func earliestStart(spans [][2]wire.Position) wire.Position {
	earliest := End
	for _, span := range spans {
		after, through := span[0], span[1]
		if after.Before(through) {
			earliest = wire.Earlier(earliest, after)
		}
	}
	return earliest
}

// countFromBatch adds up a stream's tallies, from a batch to the end of the log.
func countFromBatch(ctx context.Context, db *pgxpool.Pool, stream string, firstBatch int64) (int64, error) {
	const sql = `SELECT coalesce(sum(counts[array_position(streams, $1)]), 0) FROM tailpost.log WHERE batch >= $2`
	totals, err := queryByIndex(ctx, db, pgx.RowTo[int64], sql, stream, firstBatch)
	if err != nil {
		return 0, err
	}
	return totals[0], nil
}

// strideFor returns the distance between sampled ids that gives about sampleSize of the total events.
// It is no multiple of two or five, so that the sample does not keep step with keys that take turns.
func strideFor(total, sampleSize int64) int64 {
	stride := total / sampleSize
	for stride%2 == 0 || stride%5 == 0 {
		stride++
	}
	return stride
}

// A sampledEvent has what decides an event's position and shard.
type sampledEvent struct {
	Batch   int64
	ID      int64
	Key     []byte
	EventID []byte
}

// sampleSQL picks ids that are a stride apart, from a random start in each of a batch's ranges.
const sampleSQL = `
	SELECT log.batch, event.id, tailpost.utf8(event.key), tailpost.utf8(event.event_id)
	FROM tailpost.log,
	     unnest(log.ids) id_range,
	     generate_series(
	         lower(id_range) + floor(random() * @stride::bigint)::bigint, upper(id_range) - 1, @stride::bigint
	     ) picked_id,
	     LATERAL (
	         SELECT id, key, event_id FROM tailpost.outbox WHERE id = picked_id AND stream = @stream OFFSET 0
	     ) event
	WHERE log.batch >= @first_batch AND @stream = ANY (log.streams)`

func takeSample(ctx context.Context, db *pgxpool.Pool, stream string, firstBatch, stride int64) ([]sampledEvent, error) {
	args := pgx.StrictNamedArgs{"stream": stream, "first_batch": firstBatch, "stride": stride}
	return queryByIndex(ctx, db, pgx.RowToStructByPos[sampledEvent], sampleSQL, args)
}

// countInSpans counts the events that lie in the span of their own shard.
func countInSpans(events []sampledEvent, spans [][2]wire.Position) int64 {
	var count int64
	for _, event := range events {
		span := spans[wire.ShardOf(event.Key, event.EventID, len(spans))]
		after, through := span[0], span[1]
		position := wire.Position{Batch: event.Batch, ID: event.ID}
		if after.Before(position) && !through.Before(position) {
			count++
		}
	}
	return count
}
