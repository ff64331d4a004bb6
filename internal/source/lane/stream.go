package lane

import (
	"maps"
	"slices"

	"github.com/tailpost/tailpost/internal/wire"
)

// A stream is a name that producers write to. It changes its keys in three steps, and a new stream takes only the last:
//
//  1. It drains. Its lanes stop at a common position, and every group acknowledges up to there.
//  2. It leaves. It gives up its keys, and keeps that position as its place.
//  3. It joins. Once no database writes the old keys, the new count is announced in Redis, and new lanes start from
//     the place.
//
// This file has what each step does to the table, and move.go has the calls between the steps.
type stream struct {
	name string
	// lanes has one for each shard, or a single one without a key.
	lanes    []*lane
	draining bool
	// owed is how far it must append before it may only publish: the events up to there may be for its groups.
	owed wire.Position
}

// keyCount is how many Redis keys the stream is written to now.
func (s *stream) keyCount() int { return s.lanes[0].Shards }

// place is the one lane of a stream that has no key.
func (s *stream) place() *lane { return s.lanes[0] }

// end is the furthest that any lane has got, or has to get. A draining stream's lanes all stop there.
func (s *stream) end() wire.Position {
	end := s.owed
	for _, l := range s.lanes {
		end = wire.Later(end, l.cursor)
	}
	return end
}

func (s *stream) lowestFloor() wire.Position {
	lowest := s.lanes[0].Floor
	for _, l := range s.lanes {
		lowest = wire.Earlier(lowest, l.Floor)
	}
	return lowest
}

func (t *Table) streamNames() []string { return slices.Sorted(maps.Keys(t.streams)) }

func (t *Table) streamsNamed(names []string) []*stream {
	streams := make([]*stream, len(names))
	for i, name := range names {
		streams[i] = t.streams[name]
	}
	return streams
}

// openStream adds a stream that the main path has had no event for, so its floor is the cursor.
func (t *Table) openStream(name string) *stream {
	place := t.addLane(wire.Lane{
		Stream: name,
		Floor:  t.cursor,
		Head:   t.cursor,
		Behind: true,
		Groups: t.declaredGroups[name],
	})
	return place.stream
}

// drain takes a stream that has keys towards the count that its settings ask for. If the stream leaves its keys, drain
// returns them.
func (t *Table) drain(s *stream, layout wire.Layout) (leftKeys []string) {
	have := s.keyCount()
	if have == 0 {
		return nil
	}
	if layout.Announced > 0 && layout.Announced != have {
		// Consumers have gone to other keys, so whatever is unacknowledged has to follow them.
		s.owed = wire.Later(s.owed, t.cursor)
		return t.leave(s, s.lowestFloor())
	}

	want := t.keysWanted(s.name)
	if want > 0 {
		s.owed = wire.Position{}
	}
	s.draining = have != want
	if !s.draining {
		return nil
	}

	t.leaveMainPath(s)
	end := s.end()
	allDrained := true
	for _, l := range s.lanes {
		drained := t.drainLane(l, end, want)
		if !drained {
			allDrained = false
		}
	}
	if !allDrained {
		return nil
	}
	return t.leave(s, wire.Earlier(end, t.furthestKnown()))
}

// drainLane holds a lane for as long as it has unacknowledged entries. It reports whether the lane has reached the end,
// and has none.
func (t *Table) drainLane(l *lane, end wire.Position, keysWanted int) (drained bool) {
	willOnlyPublish := keysWanted == 0
	if willOnlyPublish && len(l.Groups) == 0 && l.Hold.Kind == wire.HoldFull {
		// With no group to wait for, it has taken what fits, and leaves its entries where they are.
		return true
	}
	if !l.isChecked() {
		return false
	}

	hasEntries := l.Floor.Before(l.markerAt)
	if hasEntries && (!willOnlyPublish || l.slowestGroup != "") {
		t.hold(l, mustDrain(l.slowestGroup, keysWanted))
		return false
	}
	l.Hold = wire.Hold{}
	return !l.cursor.Before(end)
}

// leave replaces the stream's lanes with a place at the position, and returns the keys that they had.
func (t *Table) leave(s *stream, at wire.Position) (leftKeys []string) {
	var groups []string
	for _, l := range s.lanes {
		groups = union(groups, l.Groups...)
		leftKeys = append(leftKeys, l.key)
		t.enter(l, halted) // A read may be under way for it.
		delete(t.byKey, l.key)
	}
	s.lanes = nil
	s.draining = false
	t.addLane(wire.Lane{Stream: s.name, Floor: at, Head: at, Behind: true, Groups: groups})
	return leftKeys
}

// prepareToJoin returns how many keys a stream that has none is to join now. That is 0 if the stream only publishes,
// or if it cannot have its keys, in which case it is held.
func (t *Table) prepareToJoin(s *stream, layout wire.Layout) (keyCount int) {
	place := s.place()
	want := t.keysWanted(s.name)
	if want == 0 && place.Floor.Before(s.owed) {
		// It owes events to its groups, on the keys that they read.
		want = layout.Shards()
	}
	if want == 0 {
		place.Hold = wire.Hold{}
		t.enter(place, publishing)
		return 0
	}

	if place.state == publishing {
		place.Floor = wire.Later(place.Floor, t.cursor)
		place.Head = place.Floor
		t.enter(place, joining)
	}
	if layout.Err != nil {
		t.holdForRedisError(place, layout.Err)
		return 0
	}
	for _, key := range wire.ShardKeys(s.name, want) {
		if other := t.byKey[key]; other != nil {
			t.holdForTakenKey(place, other)
			return 0
		}
	}
	return want
}

// join replaces the stream's place with a lane for each key.
func (t *Table) join(s *stream, keyCount int) {
	place := s.place()
	t.release(place)
	s.lanes = nil
	for shard := range keyCount {
		t.addLane(wire.Lane{
			Stream: s.name,
			Shard:  shard,
			Shards: keyCount,
			Floor:  place.Floor,
			Head:   place.Floor,
			Behind: true,
			Groups: place.Groups,
		})
	}
}

// union returns a new sorted set. It changes no slice, because lanes share their groups with the saved rows.
func union(set []string, more ...string) []string {
	all := slices.Concat(set, more)
	slices.Sort(all)
	return slices.Compact(all)
}
