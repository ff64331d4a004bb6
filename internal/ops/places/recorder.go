package places

import (
	"cmp"
	"context"
	"log/slog"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/tailpost/tailpost/internal/redisrun"
	"github.com/tailpost/tailpost/internal/source/catalog"
	"github.com/tailpost/tailpost/internal/support/pause"
	"github.com/tailpost/tailpost/internal/wire"
)

// recordedPerPeriod is how many streams are looked at in each period, which bounds the cost however many there are.
const recordedPerPeriod = 500

// A Recorder copies to Postgres what only Redis can tell, and may lose: each stream's other sources, its groups'
// databases, and the pauses that those sources have ordered. It runs while the relay works.
type Recorder struct {
	DB      *pgxpool.Pool
	Log     *slog.Logger
	Timings wire.Timings
}

// Run goes round all streams, a page at a time, until ctx ends.
func (r Recorder) Run(ctx context.Context, redis *redisrun.Runner, rest pause.Rest) {
	lastStream := ""
	recordNextPage := func(ctx context.Context) (more bool, err error) {
		page, err := LoadPage(ctx, r.DB, lastStream, recordedPerPeriod)
		if err != nil {
			return false, err
		}
		// The next page comes even if this one fails, so that one stream's trouble hides no other's places.
		lastStream = ""
		if len(page.Streams) == recordedPerPeriod {
			lastStream = page.Streams[recordedPerPeriod-1].Name
		}
		return false, r.record(ctx, redis, page)
	}
	retrier := pause.Retrier{Log: r.Log, What: "record the streams' sources and consumer databases", Rest: rest}
	retrier.Repeat(ctx, r.Timings.PlacesPeriod, r.Timings.PostgresSilence, recordNextPage)
}

// record saves what Redis shows of the page's streams, even if it could not show all of them.
func (r Recorder) record(ctx context.Context, redis *redisrun.Runner, page Record) error {
	seen := Look(ctx, redis, page.Streams)
	if err := Save(ctx, r.DB, page, seen.Places); err != nil {
		return err
	}
	err := r.adoptControls(ctx, redis, sharedGroups(page, seen))
	return cmp.Or(seen.Err, err)
}

// sharedGroups returns the groups of the streams that have another source.
func sharedGroups(record Record, seen Sighting) []Group {
	isShared := map[string]bool{}
	for _, place := range record.Places {
		if place.IsSource() {
			isShared[place.Stream] = true
		}
	}
	var groups []Group
	for _, g := range seen.Groups {
		if isShared[g.Stream] {
			groups = append(groups, g)
		}
	}
	return groups
}

// adoptControls stores the controls that are later in Redis than in Postgres. Like an operator's change, that has
// the relay load the catalog afresh.
func (r Recorder) adoptControls(ctx context.Context, redis *redisrun.Runner, groups []Group) error {
	inRedis, err := Controls(ctx, redis, groups)
	if err != nil || len(inRedis) == 0 {
		return err
	}
	stored, err := catalog.LoadControls(ctx, r.DB)
	if err != nil {
		return err
	}
	for name, control := range inRedis {
		if control.Revision <= stored[name.Stream][name.Group].Revision {
			delete(inRedis, name)
		}
	}
	if len(inRedis) == 0 {
		return nil
	}
	return catalog.Amend(ctx, r.DB, func(tx pgx.Tx) error {
		for name, control := range inRedis {
			if err := catalog.Adopt(ctx, tx, name.Stream, name.Group, control); err != nil {
				return err
			}
		}
		return nil
	})
}
