package status

import (
	"cmp"
	"context"
	"fmt"
	"strings"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/tailpost/tailpost/internal/redisrun"
	"github.com/tailpost/tailpost/internal/source/catalog"
	"github.com/tailpost/tailpost/internal/window"
	"github.com/tailpost/tailpost/internal/wire"
)

// ShardKeys returns the Redis keys that a stream's consumers read.
func ShardKeys(ctx context.Context, r *redisrun.Runner, stream string) ([]string, error) {
	layout := window.Layouts(ctx, r, []string{stream})[0]
	if layout.Err != nil {
		return nil, fmt.Errorf("read the shard count from Redis: %w", layout.Err)
	}
	return wire.ShardKeys(stream, layout.Shards()), nil
}

// LanesOf returns a stream's lanes, by shard. It has none until a relay has seen it.
func LanesOf(state catalog.State, stream string) []wire.Lane {
	var lanes []wire.Lane
	for _, lane := range state.Lanes {
		if lane.Stream == stream {
			lanes = append(lanes, lane)
		}
	}
	return lanes
}

// Settled reports whether a stream is on the keys that its settings ask for. The cause says why it is held, if it is.
func Settled(ctx context.Context, db *pgxpool.Pool, stream string) (settled bool, cause string, err error) {
	state, err := catalog.Load(ctx, db)
	if err != nil {
		return false, "", err
	}
	lanes := LanesOf(state, stream)
	for _, lane := range lanes {
		cause = cmp.Or(cause, lane.Hold.Cause)
	}
	settled = len(lanes) > 0 && lanes[0].Shards == state.Settings.Of(stream).Keys()
	return settled, cause, nil
}

// Unanswered reports whether Redis failed to describe the key. A key that holds something other than a stream counts
// as answered: it has no entries, and the relay reports it with a hold.
func Unanswered(survey window.Survey) bool {
	return survey.Err != nil && !strings.Contains(survey.Err.Error(), "WRONGTYPE")
}

// markerOf returns how far a source has appended to a lane. It is zero if the key has no marker of the lane's era.
func markerOf(survey window.Survey, sourceID string, lane wire.Lane) wire.Position {
	for _, source := range survey.Sources {
		if source.ID == sourceID {
			position, _ := source.Marker.Position(lane.Era())
			return position
		}
	}
	return wire.Position{}
}
