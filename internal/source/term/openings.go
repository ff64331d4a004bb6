package term

import (
	"context"
	"slices"

	"github.com/tailpost/tailpost/internal/source/batchlog"
	"github.com/tailpost/tailpost/internal/window"
	"github.com/tailpost/tailpost/internal/wire"
)

// maxOpeningScans bounds the search for a source's oldest entry among those of others. A scan takes 1,000 entries.
const maxOpeningScans = 100

const inexactBeginning = "cannot tell exactly where a new group began"

// A laneStart is where in the log a reader begins that starts at a key's oldest entry.
type laneStart struct {
	// floor is a position from which the lane can be refilled.
	floor wire.Position
	// after is the last position before the source's oldest entry. It is the floor if that cannot be found, which
	// withholds no event from the reader.
	after wire.Position
	// err is a failure of Redis.
	err error
}

// startsOfLanes finds each lane's oldest entry in the log. The floor alone is too early, since it rises in steps.
func (t *term) startsOfLanes(ctx context.Context, lanes []wire.Lane, checkpoint wire.Position) []laneStart {
	keys := make([]string, len(lanes))
	for i, lane := range lanes {
		keys[i] = lane.Key()
	}
	openings := t.window.Openings(ctx, keys)

	// Usually a key's oldest entry is this source's, and one query finds them all.
	var firstEvents []string
	for _, opening := range openings {
		if !opening.IsShared && opening.FirstEvent != "" && wire.Storable(opening.FirstEvent) {
			firstEvents = append(firstEvents, opening.FirstEvent)
		}
	}
	positions := t.positionsOf(ctx, firstEvents)

	starts := make([]laneStart, len(lanes))
	for i, lane := range lanes {
		opening := openings[i]
		first, isFound := positions[opening.FirstEvent]
		starts[i] = laneStart{floor: lane.Floor, after: lane.Floor}
		switch {
		case opening.Err != nil:
			starts[i].err = opening.Err
		case !lane.Floor.Before(lane.Head):
			end := endOfLane(lane, checkpoint)
			starts[i] = laneStart{floor: end, after: end}
		case !opening.Known:
			// The key starts at the floor.
		case opening.IsEmpty:
			starts[i].after = afterAllTrimmed(lane, checkpoint, opening.Marker)
		case isFound && !opening.IsShared:
			starts[i].after = justBefore(first, lane)
		default:
			starts[i].after, starts[i].err = t.searchForStart(ctx, lane, checkpoint, opening)
		}
	}
	return starts
}

// searchForStart returns the position before this source's oldest entry, in a key that may have those of others.
func (t *term) searchForStart(
	ctx context.Context, lane wire.Lane, checkpoint wire.Position, opening window.Opening,
) (wire.Position, error) {
	unsearched := wire.WholeStream
	for range maxOpeningScans {
		entries, rest, err := window.Scan(ctx, t.redis, lane.Key(), unsearched, window.Match{})
		if err != nil {
			return wire.Position{}, err
		}
		eventID, err := t.firstOwnEvent(ctx, lane.Stream, entries)
		if err != nil {
			t.Log.Warn(inexactBeginning, "stream", lane.Key(), "error", err)
			return lane.Floor, nil
		}
		if eventID != "" {
			first := t.positionsOf(ctx, []string{eventID})[eventID] // zero, and so below the floor, if it is not found
			return justBefore(first, lane), nil
		}
		if rest.Empty() {
			return afterAllTrimmed(lane, checkpoint, opening.Marker), nil
		}
		unsearched = rest
	}
	t.Log.Warn(inexactBeginning, "stream", lane.Key(), "cause", "too many entries of other sources come first")
	return lane.Floor, nil
}

// afterAllTrimmed returns the position before the next entry of a source that has none left in the key.
func afterAllTrimmed(lane wire.Lane, checkpoint wire.Position, marker wire.Marker) wire.Position {
	reached, isWellFormed := marker.Position(lane.Era())
	switch {
	case isWellFormed && reached == lane.Head:
		return endOfLane(lane, checkpoint)
	case isWellFormed && reached.Before(lane.Head):
		return wire.Later(lane.Floor, reached)
	default:
		return lane.Floor
	}
}

// firstOwnEvent returns the event id of the first of the entries that is this source's, or "".
func (t *term) firstOwnEvent(ctx context.Context, stream string, entries []window.Found) (string, error) {
	var eventIDs []string
	for _, entry := range entries {
		if wire.Storable(entry.EventID) {
			eventIDs = append(eventIDs, entry.EventID)
		}
	}
	if len(eventIDs) == 0 {
		return "", nil
	}

	ctx, cancel := t.boundPostgres(ctx)
	defer cancel()
	own, err := batchlog.Written(ctx, t.DB, stream, eventIDs)
	if err != nil {
		return "", err
	}
	for _, eventID := range eventIDs {
		if slices.Contains(own, eventID) {
			return eventID, nil
		}
	}
	return "", nil
}

// positionsOf leaves out the events that it cannot find.
func (t *term) positionsOf(ctx context.Context, eventIDs []string) map[string]wire.Position {
	if len(eventIDs) == 0 {
		return nil
	}
	ctx, cancel := t.boundPostgres(ctx)
	defer cancel()
	positions, err := batchlog.Positions(ctx, t.DB, eventIDs)
	if err != nil {
		t.Log.Warn(inexactBeginning, "error", err)
	}
	return positions
}

// justBefore returns the last position before one of the lane's events, but none below the floor.
func justBefore(event wire.Position, lane wire.Lane) wire.Position {
	return wire.Later(lane.Floor, wire.Position{Batch: event.Batch, ID: event.ID - 1})
}

// endOfLane returns a position after all that the lane has appended. One that is level has no event between its head
// and the checkpoint.
func endOfLane(lane wire.Lane, checkpoint wire.Position) wire.Position {
	if lane.Behind {
		return lane.Head
	}
	return wire.Later(lane.Head, checkpoint)
}
