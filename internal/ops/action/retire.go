package action

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/tailpost/tailpost/internal/consumer/group"
	"github.com/tailpost/tailpost/internal/ops/places"
	"github.com/tailpost/tailpost/internal/ops/status"
	"github.com/tailpost/tailpost/internal/window"
	"github.com/tailpost/tailpost/internal/wire"
)

// A Retirement is a plan to forget a database that is gone for good. Until then, commands ask for that database. If it
// was a source, it also holds up changes of its streams' shard count, and the pruning of consumers' ids.
type Retirement struct {
	// Source is the id of that database, even if it only served groups.
	Source string `json:"source"`
	// Streams are those of this database that it fed.
	Streams []string `json:"streams"`
	// Groups counts those that kept their ids in it.
	Groups int  `json:"groups"`
	DryRun bool `json:"dry_run"`
	// Gaps are the other places that may go on remembering it. They are no reason to refuse: of two databases that
	// are gone, neither could be retired first.
	Gaps []status.Gap `json:"-"`

	reach status.Reach
}

// PlanRetirement finds the traces of the database with this id, and changes nothing.
func (a Admin) PlanRetirement(ctx context.Context, id string) (Retirement, error) {
	if id == "" {
		return Retirement{}, errors.New("the source id is empty: see `tailpost status`")
	}
	if err := wire.CheckText("source id", id, wire.MaxName); err != nil {
		return Retirement{}, err
	}
	reach, err := a.Reach(ctx, status.Scope{})
	if err != nil {
		return Retirement{}, err
	}
	if id == reach.Sources[0].Identity {
		return Retirement{}, fmt.Errorf("%s is this database's own id: run the command against one that stays", id)
	}
	if reach.Seen.Err != nil {
		silence := status.Gap{Kind: status.SilentRedis, Err: reach.Seen.Err}
		return Retirement{}, status.Refuse([]status.Gap{silence})
	}

	plan := Retirement{Source: id, Streams: []string{}, reach: reach}
	hadPartIn := map[string]bool{}
	for _, place := range reach.Places {
		if place.Database != id {
			continue
		}
		hadPartIn[place.Stream] = true
		if place.IsSource() {
			plan.Streams = append(plan.Streams, place.Stream)
		} else {
			plan.Groups++
		}
	}
	awaiting, err := a.streamsAwaiting(ctx, id, reach)
	if err != nil {
		return Retirement{}, err
	}
	plan.Streams = append(plan.Streams, awaiting...)
	if err := plan.addStreamsFromHorizons(ctx); err != nil {
		return Retirement{}, err
	}
	plan.addGaps(hadPartIn)
	return plan, nil
}

// streamsAwaiting returns the streams that have no trace of the source but a group's request for its events.
func (a Admin) streamsAwaiting(ctx context.Context, source string, reach status.Reach) ([]string, error) {
	keysOfStream := map[string][]string{}
	keysOfGroup := map[group.Name][]string{}
	for _, seen := range reach.Seen.Groups {
		stream := seen.Stream
		if keysOfStream[stream] == nil {
			keys, err := status.ShardKeys(ctx, a.Redis, stream)
			if err != nil {
				return nil, err
			}
			keysOfStream[stream] = keys
		}
		keysOfGroup[seen.Name] = keysOfStream[stream]
	}
	recoveries, err := status.ReadRecoveries(ctx, a.Redis, keysOfGroup)
	if err != nil {
		return nil, err
	}

	var streams []string
	for name, recovery := range recoveries {
		if slices.Contains(recovery.MissingSources, source) {
			streams = append(streams, name.Stream)
		}
	}
	return streams, nil
}

// addStreamsFromHorizons adds the streams of which only a consumer's database remembers that the source fed them.
// It leaves Streams sorted.
func (plan *Retirement) addStreamsFromHorizons(ctx context.Context) error {
	for _, database := range plan.reach.Databases {
		streams, err := database.Operator().StreamsWithHorizon(ctx, plan.Source)
		if err != nil {
			return inDatabase(database, err)
		}
		for _, stream := range streams {
			if plan.reach.HasStream(stream) {
				plan.Streams = append(plan.Streams, stream)
			}
		}
	}
	slices.Sort(plan.Streams)
	plan.Streams = slices.Compact(plan.Streams)
	return nil
}

// addGaps keeps those of the places out of reach that may remember the retired database. hadPartIn has the streams
// that it fed, or whose groups it served.
func (plan *Retirement) addGaps(hadPartIn map[string]bool) {
	for _, gap := range plan.reach.Gaps {
		if gap.Database == plan.Source {
			continue
		}
		// Every place of a stream remembers its sources, but only the sources remember the groups' databases.
		_, knewItAsSource := slices.BinarySearch(plan.Streams, gap.Stream)
		recordedIt := gap.Kind == status.MissingSource && hadPartIn[gap.Stream]
		if knewItAsSource || recordedIt || gap.Kind == status.SilentDatabase {
			plan.Gaps = append(plan.Gaps, gap)
		}
	}
}

// Retire carries a plan out. The places go last, so that running it again finishes what a failure has left.
func (a Admin) Retire(ctx context.Context, plan Retirement) error {
	if err := a.retireInRedis(ctx, plan); err != nil {
		return err
	}
	for _, database := range plan.reach.Databases {
		if err := database.Operator().ForgetHorizons(ctx, plan.Source, plan.Streams); err != nil {
			return inDatabase(database, err)
		}
	}
	return amendEach(ctx, plan.reach.Sources, func(tx pgx.Tx) error {
		return places.ForgetDatabase(ctx, tx, plan.Source)
	})
}

// retireInRedis deletes the traces from which a relay would record the database again: a source's markers, and the
// census of each group that used it.
func (a Admin) retireInRedis(ctx context.Context, plan Retirement) error {
	for _, stream := range plan.Streams {
		shardKeys, err := status.ShardKeys(ctx, a.Redis, stream)
		if err != nil {
			return err
		}
		if err := window.Retire(ctx, a.Redis, shardKeys, plan.Source); err != nil {
			return err
		}
	}
	for _, seen := range plan.reach.Seen.Groups {
		if seen.Census == nil || seen.Census.Database != plan.Source {
			continue
		}
		if err := group.ForgetCensus(ctx, a.Redis, seen.Name); err != nil {
			return err
		}
	}
	return nil
}
