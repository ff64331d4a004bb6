package term

import (
	"context"
	"maps"
	"slices"

	"github.com/tailpost/tailpost/internal/source/catalog"
	"github.com/tailpost/tailpost/internal/window"
	"github.com/tailpost/tailpost/internal/wire"
)

// A new group begins at the oldest entry of each shard. The relay records which positions of the log those are, and
// names the group in each earlier event that it sends again, so that the group skips it. What was sent again before
// then cannot name the group. So each check also copies the beginnings to the key, where consumers can read them.
//
// A check trims nothing from a key while the key has a group without a beginning. So the oldest entry stays the
// group's first, however long it takes to record that.

// exclude names, in each event that is sent again, the groups that began after it.
func (t *term) exclude(appends []wire.Append) {
	for _, order := range appends {
		for i, repeat := range order.Repeats {
			order.Repeats[i].NotFor = t.beginnings.NotFor(order.Stream, repeat)
		}
	}
}

// checkAndTrim runs the checks with the groups' beginnings. Where Redis has answered, it then records those that lack.
func (t *term) checkAndTrim(ctx context.Context, checks []wire.Check) []wire.Checked {
	for i, check := range checks {
		checks[i].Beginnings = t.beginnings.OnShard(check.Stream, check.Shard, check.Shards)
	}
	outcomes := t.window.CheckAndTrim(ctx, checks)

	var confirmed []wire.Lane
	for i, check := range checks {
		if outcomes[i].Err == nil && outcomes[i].Marker == check.Marker {
			confirmed = append(confirmed, wire.Lane{Stream: check.Stream, Groups: check.Groups})
		}
	}
	t.recordBeginnings(ctx, confirmed)
	return outcomes
}

// maxBegun is how many streams get their beginnings in one statement.
const maxBegun = 1000

// recordBeginnings gives a beginning to each group of the saved lanes that has none. What fails is tried again after
// the stream's next check.
func (t *term) recordBeginnings(ctx context.Context, saved []wire.Lane) {
	streams := slices.Sorted(maps.Keys(t.newGroups(saved)))
	for some := range slices.Chunk(streams, maxBegun) {
		err := t.begin(ctx, some)
		if err != nil {
			if ctx.Err() == nil {
				t.Log.Warn("cannot record where a new group began, so its stream is not trimmed for now", "error", err)
			}
			return
		}
	}
}

// newGroups returns, by stream, the groups that have no beginning. It leaves out the streams that have no such group.
func (t *term) newGroups(lanes []wire.Lane) map[string][]string {
	groupsOf := map[string][]string{}
	for _, lane := range lanes {
		for _, group := range t.beginnings.Lacking(lane.Stream, lane.Groups) {
			if !slices.Contains(groupsOf[lane.Stream], group) {
				groupsOf[lane.Stream] = append(groupsOf[lane.Stream], group)
			}
		}
	}
	return groupsOf
}

func (t *term) begin(ctx context.Context, streams []string) error {
	starts, err := t.findStarts(ctx, streams)
	if err != nil || len(starts) == 0 {
		return err
	}

	ctx, cancel := t.boundPostgres(ctx)
	defer cancel()
	if err := catalog.Begin(ctx, t.DB, starts); err != nil {
		return err
	}
	loaded, err := catalog.LoadBeginnings(ctx, t.DB, streams)
	if err != nil {
		return err
	}
	maps.Copy(t.beginnings, loaded)
	return nil
}

// findStarts returns where each new group of the streams began. It leaves out a stream if Redis fails on any of its
// keys, since a guess would last for ever. The check of that key reports the failure.
func (t *term) findStarts(ctx context.Context, streams []string) ([]catalog.Start, error) {
	loading, cancel := t.boundPostgres(ctx)
	defer cancel()
	lanes, checkpoint, err := catalog.LoadLanes(loading, t.DB, streams)
	if err != nil {
		return nil, err
	}
	laneStarts := t.startsOfLanes(ctx, lanes, checkpoint)

	groupsOf := t.newGroups(lanes)
	var readers []window.Reader
	var laneOfReader []int
	for i, lane := range lanes {
		for _, group := range groupsOf[lane.Stream] {
			readers = append(readers, window.Reader{Key: lane.Key(), Group: group})
			laneOfReader = append(laneOfReader, i)
		}
	}

	type name struct{ stream, group string }
	starts := map[name]catalog.Start{}
	hasFailed := map[string]bool{}
	for n, outset := range t.window.Outsets(ctx, readers) {
		lane := lanes[laneOfReader[n]]
		opening := laneStarts[laneOfReader[n]]
		if opening.err != nil || outset.Err != nil {
			hasFailed[lane.Stream] = true
			continue
		}

		of := name{stream: lane.Stream, group: readers[n].Group}
		start, hasOtherShard := starts[of]
		if !hasOtherShard {
			start = catalog.Start{Stream: of.stream, Group: of.group, Floor: opening.floor}
			start.After = make(wire.Beginning, max(lane.Shards, 1))
		}
		after, doubt := beginningOnLane(lane, opening, outset)
		start.After[lane.Shard] = after
		start.Floor = wire.Earlier(start.Floor, opening.floor)
		start.Doubt = wire.Later(start.Doubt, doubt)
		starts[of] = start
	}
	maps.DeleteFunc(starts, func(of name, _ catalog.Start) bool { return hasFailed[of.stream] })
	return slices.Collect(maps.Values(starts)), nil
}

// beginningOnLane returns the position after which a group began. If the group may have missed later events too, doubt
// is the position of the last of those.
func beginningOnLane(lane wire.Lane, start laneStart, outset window.Outset) (after, doubt wire.Position) {
	isExact := outset.IsUntrimmed || start.after != lane.Floor || !lane.Floor.Before(lane.Head)
	switch {
	case outset.IsNoted:
		// The group may have read much that has been trimmed since, so only the note can tell. But Postgres has gone
		// back, and gives the positions beyond those that it has kept to other events.
		lastKept := wire.Later(start.after, lane.Head)
		return wire.Earlier(outset.Noted, lastKept), lane.Head
	case outset.IsAtOldest && isExact:
		return start.after, wire.Position{}
	default:
		return start.after, lane.Head
	}
}
