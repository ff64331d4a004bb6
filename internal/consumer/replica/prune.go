package replica

import (
	"context"
	"log/slog"
	"time"

	"github.com/tailpost/tailpost/internal/consumer/store"
	"github.com/tailpost/tailpost/internal/redisrun"
	"github.com/tailpost/tailpost/internal/support/pause"
	"github.com/tailpost/tailpost/internal/window"
	"github.com/tailpost/tailpost/internal/wire"
)

const pruneTimeout = time.Minute

// prune forgets the processed ids whose events can no longer come again, until ctx ends.
func prune(ctx context.Context, redis *redisrun.Runner, postgres *store.Postgres, log *slog.Logger) {
	period := min(max(postgres.Remember/10, time.Second), time.Minute)
	retrier := &pause.Retrier{Log: log, What: "prune processed ids"}
	retrier.Repeat(ctx, period, pruneTimeout, func(ctx context.Context) (bool, error) {
		return pruneOnce(ctx, redis, postgres)
	})
}

// pruneOnce asks Redis how old an event may be and still come again, and deletes some ids that are older. An event
// comes again if the group has not acknowledged it, or if its source sends it again.
func pruneOnce(ctx context.Context, redis *redisrun.Runner, postgres *store.Postgres) (more bool, err error) {
	layout := window.Layouts(ctx, redis, []string{postgres.Stream})[0]
	if layout.Err != nil {
		return false, layout.Err
	}
	surveys := window.SurveysFor(ctx, redis, wire.ShardKeys(postgres.Stream, layout.Shards()), postgres.Group)

	var oldestUnacknowledged time.Duration
	for _, survey := range surveys {
		if survey.Err != nil {
			return false, survey.Err
		}
		for _, group := range survey.Groups {
			oldestUnacknowledged = max(oldestUnacknowledged, group.Wait)
		}
	}
	for source, since := range horizons(surveys) {
		if err := postgres.RecordHorizon(ctx, wire.MakeStorable(source, wire.MaxName), since); err != nil {
			return false, err
		}
	}
	return postgres.Prune(ctx, oldestUnacknowledged)
}

// horizons returns, for each source, the time of the oldest event that it could still send again to any shard. The
// time is zero, which means unknown, unless every shard gave one.
func horizons(surveys []window.Survey) map[string]time.Time {
	earliest := map[string]time.Time{}
	shardsHeard := map[string]int{}
	for _, survey := range surveys {
		for _, source := range survey.Sources {
			isFirst := shardsHeard[source.ID] == 0
			if isFirst || source.Since.Before(earliest[source.ID]) {
				earliest[source.ID] = source.Since
			}
			shardsHeard[source.ID]++
		}
	}
	for source, heard := range shardsHeard {
		if heard < len(surveys) {
			earliest[source] = time.Time{}
		}
	}
	return earliest
}
