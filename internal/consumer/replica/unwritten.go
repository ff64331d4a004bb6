package replica

import (
	"context"
	"log/slog"
	"time"

	"github.com/tailpost/tailpost/internal/consumer/group"
	"github.com/tailpost/tailpost/internal/redisrun"
	"github.com/tailpost/tailpost/internal/support/pause"
	"github.com/tailpost/tailpost/internal/window"
	"github.com/tailpost/tailpost/internal/wire"
)

// awaitWriter tells the log and the operator while a stream has never had a relay or an entry, which is most often
// a mistake in its name. It first looks after the grace time, and returns when the stream is written or ctx ends.
func awaitWriter(ctx context.Context, redis *redisrun.Runner, name group.Name, grace time.Duration, log *slog.Logger) {
	logged := false
	for wait := grace; pause.For(ctx, wait); wait = group.UnwrittenPeriod {
		written, err := hasBeenWritten(ctx, redis, name)
		if err != nil {
			continue // trouble with Redis is for the loop to report
		}
		if written {
			return
		}
		if !logged {
			logged = true
			log.Warn("nobody has written to this stream yet: "+
				"check its name, Config.Namespace and the Redis URL, and that a relay runs",
				"redis_key", redis.Namespace.Key(name.Stream))
		}
		_ = group.ReportUnwritten(ctx, redis, name) // it is repeated soon
	}
}

// hasBeenWritten reports whether the stream's first shard shows any trace of a relay or an entry.
func hasBeenWritten(ctx context.Context, redis *redisrun.Runner, name group.Name) (bool, error) {
	layout := window.Layouts(ctx, redis, []string{name.Stream})[0]
	if layout.Err != nil {
		return false, layout.Err
	}
	firstShard := wire.ShardKey(name.Stream, 0, layout.Shards())
	survey := window.SurveysFor(ctx, redis, []string{firstShard}, name.Group)[0]
	if survey.Err != nil {
		return false, survey.Err
	}

	if layout.Announced > 0 || len(survey.Sources) > 0 || survey.Length > 0 {
		return true, nil
	}
	// Another program may have written entries that have all been trimmed since.
	for _, g := range survey.Groups {
		if g.Delivered != (wire.EntryID{}) {
			return true, nil
		}
	}
	return false, nil
}
