package term

import (
	"context"
	"maps"
	"slices"

	"github.com/tailpost/tailpost/internal/source/batchlog"
	"github.com/tailpost/tailpost/internal/source/catalog"
	"github.com/tailpost/tailpost/internal/window"
	"github.com/tailpost/tailpost/internal/wire"
)

// A new group begins at the oldest entry in Redis. The relay records which position of the log that is, and names the
// group in each earlier event that it sends again, so that the group skips it.
//
// A check trims nothing from a key while the key has a group that Postgres lacks. So the oldest entry is still the
// group's first when the relay has saved the group, and when a term begins.

// recordBeginnings gives a beginning to each group of the saved lanes that has none.
func (t *term) recordBeginnings(ctx context.Context, saved []wire.Lane) error {
	var streams []string
	for _, lane := range saved {
		if !t.beginnings.HasAll(lane) {
			streams = append(streams, lane.Stream)
		}
	}
	const streamsAtOnce = 500
	for some := range slices.Chunk(slices.Compact(streams), streamsAtOnce) {
		starts, err := t.findStarts(ctx, some)
		if err != nil {
			return err
		}
		if err := t.begin(ctx, starts); err != nil {
			return err
		}
	}
	return nil
}

func (t *term) begin(ctx context.Context, starts map[string]catalog.Start) error {
	ctx, cancel := t.boundPostgres(ctx)
	defer cancel()
	if err := catalog.Begin(ctx, t.DB, starts); err != nil {
		return err
	}
	return t.reloadBeginnings(ctx, slices.Collect(maps.Keys(starts)))
}

func (t *term) reloadBeginnings(ctx context.Context, streams []string) error {
	loaded, err := catalog.LoadBeginnings(ctx, t.DB, streams)
	if err != nil {
		return err
	}
	maps.Copy(t.beginnings, loaded)
	return nil
}

// findStarts returns where a group begins that starts at the oldest entry of each shard of the stream.
func (t *term) findStarts(ctx context.Context, streams []string) (map[string]catalog.Start, error) {
	loading, cancel := t.boundPostgres(ctx)
	defer cancel()
	lanes, checkpoint, err := catalog.LoadLanes(loading, t.DB, streams)
	if err != nil {
		return nil, err
	}
	keys := make([]string, len(lanes))
	for i, lane := range lanes {
		keys[i] = lane.Key()
	}
	openings := t.window.Openings(ctx, keys)
	positions := t.positionsOfFirstEvents(ctx, openings)
	outsets := t.outsetsOfNewGroups(ctx, lanes)

	starts := map[string]catalog.Start{}
	for i, lane := range lanes {
		start := startOfLane(lane, checkpoint, openings[i], positions)
		start.Doubt = lastDoubtful(lane, start, outsets[i])
		if other, hasOther := starts[lane.Stream]; hasOther {
			start.Floor = wire.Earlier(start.Floor, other.Floor)
			start.After = wire.Earlier(start.After, other.After)
			start.Doubt = wire.Later(start.Doubt, other.Doubt)
		}
		starts[lane.Stream] = start
	}
	return starts, nil
}

// outsetsOfNewGroups returns, for each lane, what holds for all of its groups that have no beginning.
func (t *term) outsetsOfNewGroups(ctx context.Context, lanes []wire.Lane) []window.Outset {
	groupsOf := map[string][]string{}
	for _, lane := range lanes {
		for _, group := range lane.Groups {
			_, hasBegun := t.beginnings[lane.Stream][group]
			if !hasBegun && !slices.Contains(groupsOf[lane.Stream], group) {
				groupsOf[lane.Stream] = append(groupsOf[lane.Stream], group)
			}
		}
	}
	var readers []window.Reader
	var laneOfReader []int
	for i, lane := range lanes {
		for _, group := range groupsOf[lane.Stream] {
			readers = append(readers, window.Reader{Key: lane.Key(), Group: group})
			laneOfReader = append(laneOfReader, i)
		}
	}

	outsets := slices.Repeat([]window.Outset{{IsAtOldest: true, IsUntrimmed: true}}, len(lanes))
	for n, own := range window.Outsets(ctx, t.redis, readers) {
		common := &outsets[laneOfReader[n]]
		common.IsAtOldest = common.IsAtOldest && own.IsAtOldest
		common.IsUntrimmed = common.IsUntrimmed && own.IsUntrimmed
	}
	return outsets
}

// lastDoubtful returns a position beyond which the new groups have missed none of the lane's events.
func lastDoubtful(lane wire.Lane, start catalog.Start, outset window.Outset) wire.Position {
	isExact := start.After != lane.Floor
	switch {
	case outset.IsAtOldest && outset.IsUntrimmed:
		return lane.Floor
	case outset.IsAtOldest && isExact:
		return wire.Earlier(start.After, lane.Head)
	default:
		return lane.Head
	}
}

// positionsOfFirstEvents leaves out those that it cannot find. Their groups then begin at the floor, which is safe.
func (t *term) positionsOfFirstEvents(ctx context.Context, openings []window.Opening) map[string]wire.Position {
	var eventIDs []string
	for _, opening := range openings {
		if opening.FirstEvent != "" && wire.Storable(opening.FirstEvent) {
			eventIDs = append(eventIDs, opening.FirstEvent)
		}
	}
	if len(eventIDs) == 0 {
		return nil
	}
	ctx, cancel := t.boundPostgres(ctx)
	defer cancel()
	positions, err := batchlog.Positions(ctx, t.DB, eventIDs)
	if err != nil {
		t.Log.Warn("cannot tell exactly where a new group began", "error", err)
	}
	return positions
}

// startOfLane finds the position before a key's oldest entry. The floor is a lower bound, since it rises in steps.
func startOfLane(
	lane wire.Lane, checkpoint wire.Position, opening window.Opening, positions map[string]wire.Position,
) catalog.Start {
	// A lane that is level has no event between its head and the checkpoint.
	end := lane.Head
	if !lane.Behind {
		end = wire.Later(end, checkpoint)
	}
	start := catalog.Start{Floor: lane.Floor, After: lane.Floor}
	first, isFound := positions[opening.FirstEvent]
	switch {
	case !lane.Floor.Before(lane.Head):
		start = catalog.Start{Floor: end, After: end}
	case opening.Known && opening.IsEmpty && opening.Marker == lane.Head.Marker(lane.Era()):
		start.After = end
	case opening.Known && isFound:
		start.After = wire.Later(lane.Floor, wire.Position{Batch: first.Batch, ID: first.ID - 1})
	}
	return start
}

// exclude names, in each event that is sent again, the groups that began after it.
func (t *term) exclude(appends []wire.Append) {
	for i := range appends {
		order := &appends[i]
		order.Exclusions = t.beginnings.Exclusions(order.Stream, order.Repeats)
	}
}
