package replica

import (
	"context"
	"log/slog"
	"slices"
	"time"

	"github.com/tailpost/tailpost/internal/consumer/group"
	"github.com/tailpost/tailpost/internal/redisrun"
	"github.com/tailpost/tailpost/internal/support/pause"
	"github.com/tailpost/tailpost/internal/window"
	"github.com/tailpost/tailpost/internal/wire"
)

// awaitWriter tells the log and the operator while a stream has never had a relay or an entry, which
// is most often a mistake in its name. Trouble with Redis is for the loop to report.
func awaitWriter(ctx context.Context, r *redisrun.Runner, name group.Name, first time.Duration, log *slog.Logger) {
	told := false
	for wait := first; pause.For(ctx, wait); wait = group.UnwrittenPeriod {
		layout := window.Layouts(ctx, r, []string{name.Stream})[0]
		survey := window.SurveysFor(ctx, r, []string{wire.ShardKey(name.Stream, 0, layout.Shards())}, name.Group)[0]
		if layout.Err != nil || survey.Err != nil {
			continue
		}
		if layout.Announced > 0 || len(survey.Sources) > 0 || survey.Length > 0 ||
			slices.ContainsFunc(survey.Groups, func(g window.Group) bool { return g.Delivered != wire.EntryID{} }) {
			return
		}
		if !told {
			told = true
			log.Warn("nobody has written to this stream yet: check its name, Config.Namespace and the Redis URL, and that a relay runs",
				"redis_key", r.Namespace.Key(name.Stream))
		}
		_ = group.ReportUnwritten(ctx, r, name)
	}
}
