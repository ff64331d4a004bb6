package action

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/tailpost/tailpost/internal/consumer/group"
	"github.com/tailpost/tailpost/internal/ops/status"
	"github.com/tailpost/tailpost/internal/source/catalog"
	"github.com/tailpost/tailpost/internal/window"
	"github.com/tailpost/tailpost/internal/wire"
)

// A Replay is a plan to send a stream's retained events again, from some time up to the present. The relay carries it
// out as a refill from an earlier position, so it keeps order, respects max-len and survives crashes.
type Replay struct {
	Stream string `json:"stream"`
	Events int64  `json:"events"`
	// From is when the first of them was sequenced.
	From time.Time `json:"from,omitzero"`
	// Groups exist, and will be given the events again. Those on the kit skip the ones from before they began.
	Groups []string `json:"groups"`
	// NewGroup, if named, starts with the first of them.
	NewGroup string `json:"new_group"`

	// sources are those that feed the stream, and starts has the position in each one's log.
	sources []status.Source
	starts  []wire.Position
}

// PlanReplay says what a replay would send, and changes nothing. It refuses one that would send only a part of what
// is asked for: because a source is out of reach, or has cleaned some of it up.
func (a Admin) PlanReplay(ctx context.Context, stream string, since time.Time, newGroup string) (Replay, error) {
	if err := wire.CheckStream(stream); err != nil {
		return Replay{}, err
	}
	reach, err := a.Reach(ctx, status.Scope{Streams: []string{stream}})
	if err != nil {
		return Replay{}, err
	}
	if err := status.Refuse(reach.SourceGaps()); err != nil {
		return Replay{}, err
	}
	sources, shardCount, err := feedingSources(ctx, reach, stream)
	if err != nil {
		return Replay{}, err
	}
	groups, err := a.groupsOn(ctx, wire.ShardKeys(stream, shardCount))
	if err != nil {
		return Replay{}, err
	}
	plan := Replay{Stream: stream, Groups: groups, NewGroup: newGroup, sources: sources}

	if newGroup != "" {
		if err := plan.checkNewGroup(ctx, reach); err != nil {
			return Replay{}, err
		}
	}
	// A new group with no start asks for every event there has been. With neither, whatever is retained will do.
	if !since.IsZero() || newGroup != "" {
		if err := plan.checkRetained(ctx, since); err != nil {
			return Replay{}, err
		}
	}
	if err := plan.addStarts(ctx, since); err != nil {
		return Replay{}, err
	}
	return plan, nil
}

// feedingSources returns the sources that have the stream, this database first, and the stream's shard count.
// They must all be on that count, with no change under way.
func feedingSources(ctx context.Context, reach status.Reach, stream string) ([]status.Source, int, error) {
	var feeding []status.Source
	var shardCount int
	for i, source := range reach.Sources {
		isOwn := i == 0
		state, err := catalog.Load(ctx, source.DB)
		if err != nil {
			return nil, 0, err
		}
		lanes := status.LanesOf(state, stream)
		if len(lanes) == 0 && isOwn {
			return nil, 0, fmt.Errorf("no relay has recorded a stream %q yet: see `tailpost stream list`", stream)
		}
		if len(lanes) == 0 {
			continue
		}

		if isOwn {
			shardCount = lanes[0].Shards
		}
		isSettled := lanes[0].Shards == shardCount && state.Settings.Of(stream).Keys() == shardCount
		if shardCount == 0 || !isSettled {
			return nil, 0, fmt.Errorf("in database %q, stream %q only publishes, or is changing its shard count: "+
				"see `tailpost status`", source.Name(), stream)
		}
		feeding = append(feeding, source)
	}
	return feeding, shardCount, nil
}

// groupsOn returns the groups that Redis has on any of the keys, sorted.
func (a Admin) groupsOn(ctx context.Context, keys []string) ([]string, error) {
	groups := []string{}
	for _, survey := range window.Surveys(ctx, a.Redis, keys, 1) {
		if survey.Err != nil {
			return nil, survey.Err
		}
		for _, g := range survey.Groups {
			groups = append(groups, g.Name)
		}
	}
	slices.Sort(groups)
	return slices.Compact(groups), nil
}

// checkNewGroup refuses a name that is in use. That includes a group that Redis has lost or that was dropped, because
// its processed ids outlive it.
func (plan Replay) checkNewGroup(ctx context.Context, reach status.Reach) error {
	if err := wire.CheckGroup(plan.NewGroup); err != nil {
		return err
	}
	knownGroups := slices.Concat(plan.Groups, reach.GroupsByStream()[plan.Stream])
	isUsed := slices.Contains(knownGroups, plan.NewGroup)
	name := group.Name{Stream: plan.Stream, Group: plan.NewGroup}
	for _, database := range reach.Databases {
		withIDs, err := database.Operator().Residents(ctx, []group.Name{name})
		if err != nil {
			return inDatabase(database, err)
		}
		if len(withIDs) > 0 {
			isUsed = true
		}
	}
	if isUsed {
		return fmt.Errorf("group %q exists or did, and would skip what it has applied: "+
			"name a new group, and start its consumers afterwards", plan.NewGroup)
	}
	return nil
}

// checkRetained refuses a start before which any source may have cleaned events up.
func (plan Replay) checkRetained(ctx context.Context, since time.Time) error {
	var earliestStart time.Time
	for _, source := range plan.sources {
		complete, err := completeSince(ctx, source.DB, plan.Stream)
		if err != nil {
			return inDatabase(source.Database, err)
		}
		if complete.After(earliestStart) {
			earliestStart = complete
		}
	}
	if !since.Before(earliestStart) {
		return nil
	}
	start := earliestStart.UTC().Format(time.RFC3339Nano)
	return fmt.Errorf("nothing was done, because stream %q is retained only from %s on, "+
		"and earlier events may have been cleaned up. To replay what is left, give --since %s. "+
		"To rebuild from further back, write the events again from your tables with `tailpost backfill`",
		plan.Stream, start, start)
}

// addStarts fills in starts, Events and From.
func (plan *Replay) addStarts(ctx context.Context, since time.Time) error {
	for _, source := range plan.sources {
		part, err := retainedSince(ctx, source.DB, plan.Stream, since)
		if err != nil {
			return inDatabase(source.Database, err)
		}
		plan.starts = append(plan.starts, part.start)
		if part.events == 0 {
			continue
		}
		plan.Events += part.events
		if plan.From.IsZero() || part.from.Before(plan.From) {
			plan.From = part.from
		}
	}
	return nil
}

// Replay starts a planned replay, which the relays then carry out. They are all held until every marker has gone
// back and the new group exists, so that it gets no source's later events before the earlier ones.
func (a Admin) Replay(ctx context.Context, plan Replay) error {
	return amendAll(ctx, plan.sources, func(transactions []pgx.Tx) error {
		eras := make([]wire.Era, len(plan.sources))
		for i, tx := range transactions {
			era, err := plan.lowerFloors(ctx, tx, plan.starts[i])
			if err != nil {
				return err
			}
			eras[i] = era
		}

		// The markers go back before the commit, so that no relay can raise a floor again in between.
		for i, source := range plan.sources {
			// The group is created with the last marker's move, when every source is ready to send.
			groupToCreate := ""
			if i == len(plan.sources)-1 {
				groupToCreate = plan.NewGroup
			}
			shardKeys := wire.ShardKeys(plan.Stream, eras[i].Shards)
			err := window.New(a.Redis, source.Identity).Rewind(ctx, shardKeys, plan.starts[i], eras[i], groupToCreate)
			if err != nil {
				return err
			}
		}
		return nil
	})
}

// canStillReplaySQL checks that the stream $1 has keys, and that the log has the batch $2 with the token $3.
const canStillReplaySQL = `
	SELECT EXISTS (SELECT FROM tailpost.lanes WHERE stream = $1 AND shards > 0)
	   AND EXISTS (SELECT FROM tailpost.log WHERE batch = $2 AND token = $3)`

// lowerFloors records the replay in one source, and returns the stream's new era there.
func (plan Replay) lowerFloors(ctx context.Context, tx pgx.Tx, start wire.Position) (wire.Era, error) {
	var canReplay bool
	if err := tx.QueryRow(ctx, canStillReplaySQL, plan.Stream, start.Batch, start.Token).Scan(&canReplay); err != nil {
		return wire.Era{}, err
	}
	if !canReplay {
		return wire.Era{}, errors.New("the stream has changed, or its first events have been cleaned up, " +
			"since the count: run the command again")
	}
	if plan.NewGroup != "" {
		if err := recordNewGroup(ctx, tx, group.Name{Stream: plan.Stream, Group: plan.NewGroup}); err != nil {
			return wire.Era{}, err
		}
		if err := catalog.BeginAt(ctx, tx, plan.Stream, plan.NewGroup, start); err != nil {
			return wire.Era{}, err
		}
	}
	return catalog.Replay(ctx, tx, plan.Stream, start)
}
