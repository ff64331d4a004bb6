package relay

import (
	"cmp"
	"context"

	"github.com/jackc/pgx/v5"

	"github.com/tailpost/tailpost/internal/ops/places"
	"github.com/tailpost/tailpost/internal/redisrun"
	"github.com/tailpost/tailpost/internal/source/catalog"
	"github.com/tailpost/tailpost/internal/support/pause"
)

// placesPerSecond is how many streams are looked at each second, which bounds the cost however many there are.
const placesPerSecond = 500

// recordPlaces copies to Postgres what only Redis can tell, and may lose: each stream's other sources, its groups'
// databases, and the pauses that those sources have ordered.
func (r *Relay) recordPlaces(ctx context.Context, redis *redisrun.Runner) {
	after := ""
	outage := pause.Outage{Log: r.log, What: "record the streams' sources and consumer databases"}
	outage.Repeat(ctx, r.timings.PlacesPeriod, r.timings.PostgresSilence, func(ctx context.Context) (bool, error) {
		record, err := places.LoadPage(ctx, r.db, after, placesPerSecond)
		if err != nil {
			return false, err
		}
		// The next page comes even if this one fails, so that one stream's trouble hides no other's places.
		after = ""
		if len(record.Streams) == placesPerSecond {
			after = record.Streams[placesPerSecond-1].Name
		}

		seen := places.Look(ctx, redis, record.Streams)
		if err := places.Save(ctx, r.db, record, seen.Places); err != nil {
			return false, err
		}
		err = r.adoptControls(ctx, redis, sharedGroups(record, seen))
		return false, cmp.Or(seen.Err, err)
	})
}

// sharedGroups returns the groups of the streams that have another source.
func sharedGroups(record places.Record, seen places.Sighting) []places.Group {
	isShared := map[string]bool{}
	for _, place := range record.Places {
		if place.IsSource() {
			isShared[place.Stream] = true
		}
	}
	var groups []places.Group
	for _, g := range seen.Groups {
		if isShared[g.Stream] {
			groups = append(groups, g)
		}
	}
	return groups
}

// adoptControls stores the controls that are later in Redis than in Postgres. Like an operator's change, that has
// the relay load the catalog afresh.
func (r *Relay) adoptControls(ctx context.Context, redis *redisrun.Runner, groups []places.Group) error {
	inRedis, err := places.Controls(ctx, redis, groups)
	if err != nil || len(inRedis) == 0 {
		return err
	}
	stored, err := catalog.LoadControls(ctx, r.db)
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
	return catalog.Amend(ctx, r.db, func(tx pgx.Tx) error {
		for name, control := range inRedis {
			if err := catalog.Adopt(ctx, tx, name.Stream, name.Group, control); err != nil {
				return err
			}
		}
		return nil
	})
}
