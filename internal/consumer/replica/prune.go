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

// prune forgets the ids that can no longer come again.
func prune(ctx context.Context, r *redisrun.Runner, kept *store.Postgres, log *slog.Logger) {
	period := min(max(kept.Remember/10, time.Second), time.Minute)
	outage := &pause.Outage{Log: log, What: "prune processed ids"}
	outage.Repeat(ctx, period, time.Minute, func(ctx context.Context) (bool, error) {
		layout := window.Layouts(ctx, r, []string{kept.Stream})[0]
		if layout.Err != nil {
			return false, layout.Err
		}
		surveys := window.SurveysFor(ctx, r, wire.ShardKeys(kept.Stream, layout.Shards()), kept.Group)
		var unacknowledged time.Duration
		for _, survey := range surveys {
			if survey.Err != nil {
				return false, survey.Err
			}
			for _, g := range survey.Groups {
				unacknowledged = max(unacknowledged, g.Wait)
			}
		}
		for source, since := range horizons(surveys) {
			if err := kept.RecordHorizon(ctx, wire.MakeStorable(source, wire.MaxName), since); err != nil {
				return false, err
			}
		}
		return kept.Prune(ctx, unacknowledged)
	})
}

// horizons has each source's earliest time over all shards: zero unless every shard gave one.
func horizons(surveys []window.Survey) map[string]time.Time {
	earliest, shards := map[string]time.Time{}, map[string]int{}
	for _, survey := range surveys {
		for _, source := range survey.Sources {
			if shards[source.ID]++; shards[source.ID] == 1 || source.Since.Before(earliest[source.ID]) {
				earliest[source.ID] = source.Since
			}
		}
	}
	for source, n := range shards {
		if n < len(surveys) {
			earliest[source] = time.Time{}
		}
	}
	return earliest
}
