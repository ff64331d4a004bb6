package lane

import (
	"errors"
	"slices"

	"github.com/tailpost/tailpost/internal/wire"
)

// A load is what one lane is to be given from a chunk.
type load struct {
	lane   *lane
	events []wire.PackedEvent
	// leftOver counts the events after those, for which there is no room.
	leftOver int64
}

// end is the position of the last event.
func (ld load) end() wire.Position { return ld.events[len(ld.events)-1].Position }

func (ld load) bytes() int {
	total := 0
	for _, e := range ld.events {
		total += len(e.Packed)
	}
	return total
}

// shareOut returns a load for each lane that takes the chunk and has events in it. A lane that has events and no room
// for any of them is sent to be trimmed instead.
func (t *Table) shareOut(chunk wire.Chunk, takes func(*lane) bool) []load {
	var loads []load
	for _, run := range chunk.Runs {
		s := t.streams[run.Stream]
		if s == nil || !slices.ContainsFunc(s.lanes, takes) {
			continue
		}
		events := eventsToAppend(t.settings.Of(s.name), run.Events)
		for shard, ofShard := range splitByShard(events, len(s.lanes)) {
			l := s.lanes[shard]
			if !takes(l) {
				continue
			}
			ld := t.loadFor(l, ofShard)
			if len(ld.events) > 0 {
				loads = append(loads, ld)
			} else if ld.leftOver > 0 {
				t.makeRoom(l, ld.leftOver)
			}
		}
	}
	return loads
}

// eventsToAppend leaves out the events that were written while the stream only published.
func eventsToAppend(settings wire.Settings, events []wire.PackedEvent) []wire.PackedEvent {
	onlyPublished := func(e wire.PackedEvent) bool { return !settings.ModeOf(e.Position.ID).Appends() }
	if !slices.ContainsFunc(events, onlyPublished) {
		return events
	}
	return slices.DeleteFunc(slices.Clone(events), onlyPublished)
}

func splitByShard(events []wire.PackedEvent, shards int) [][]wire.PackedEvent {
	if shards == 1 {
		return [][]wire.PackedEvent{events}
	}
	split := make([][]wire.PackedEvent, shards)
	for _, e := range events {
		shard := e.Packed.Shard(shards)
		split[shard] = append(split[shard], e)
	}
	return split
}

// loadFor picks those of the lane's events that it lacks and may have.
func (t *Table) loadFor(l *lane, events []wire.PackedEvent) load {
	events = events[wire.CountThrough(events, l.cursor):]
	if l.Behind {
		events = events[:wire.CountThrough(events, t.goal(l))]
	}

	// A level lane sends all that it has. If that is too much, Redis says so, and the lane falls behind.
	fit := len(events)
	if l.Behind && !t.limit(l).Drop {
		fit = int(min(int64(fit), l.room))
	}
	if l.losses.maxAppendBytes > 0 {
		fit = countWithin(events[:fit], l.losses.maxAppendBytes)
	}
	return load{lane: l, events: events[:fit], leftOver: int64(len(events) - fit)}
}

// countWithin is how many of the events fit in so many bytes. The first one always does.
func countWithin(events []wire.PackedEvent, bytes int) int {
	for i, e := range events {
		bytes -= len(e.Packed)
		if bytes < 0 {
			return max(i, 1)
		}
	}
	return len(events)
}

// appendLoads appends the loads, all in one round trip.
func (t *Table) appendLoads(loads []load) {
	if len(loads) == 0 {
		return
	}
	appends := make([]wire.Append, len(loads))
	for i, ld := range loads {
		appends[i] = t.appendOrder(ld)
	}
	ask(t, Append{Appends: appends}, func(appended Appended) {
		t.plan.Deliveries = slices.Grow(t.plan.Deliveries, len(loads))
		for i, outcome := range appended.Outcomes {
			t.noteAppend(loads[i], outcome)
		}
	})
}

func (t *Table) appendOrder(ld load) wire.Append {
	l := ld.lane
	repeats := make([]wire.Repeat, wire.CountThrough(ld.events, l.Head))
	for i := range repeats {
		repeats[i] = wire.Repeat{Position: ld.events[i].Position, Route: ld.events[i].Packed.Route()}
	}
	return wire.Append{
		Key:    l.key,
		From:   l.marker,
		To:     ld.end().Marker(l.Era()),
		Limit:  t.limit(l),
		Events: ld.events,

		Stream:  l.Stream,
		Repeats: repeats,
	}
}

// noteAppend takes in the outcome of a load's append. After any failure the lane is unchecked.
func (t *Table) noteAppend(sent load, outcome wire.Appended) {
	l := sent.lane
	switch {
	case outcome.Err == nil:
		t.noteDelivered(sent, outcome.Room)
	case errors.Is(outcome.Err, wire.ErrFull):
		t.makeRoom(l, int64(len(sent.events)))
	case errors.Is(outcome.Err, wire.ErrMoved):
		t.postpone(l)
	case isOutOfMemory(outcome.Err):
		l.losses.shrinkAppends(sent.bytes())
		t.holdForRedisError(l, outcome.Err)
		if l.length == 0 && len(sent.events) == 1 {
			t.holdForLargeEvent(l, sent.bytes())
		}
	default:
		t.holdForRedisError(l, outcome.Err)
	}
}

// noteDelivered takes in an append that has succeeded, and left room for so many entries.
func (t *Table) noteDelivered(sent load, room int64) {
	l := sent.lane
	repeats := wire.CountThrough(sent.events, l.Head)
	t.plan.Deliveries = append(t.plan.Deliveries, Delivery{Fresh: sent.events[repeats:], Repeats: repeats})

	l.moveMarker(sent.end())
	l.room = room
	l.length = t.limit(l).MaxLen - room
	l.roomWanted = 0
	l.failures = 0
	l.appendedSinceCheck += int64(len(sent.events))
	l.losses.growAppends()
	if sent.leftOver > 0 {
		t.makeRoom(l, sent.leftOver)
	}

	switch l.Hold.Kind {
	case wire.HoldBadKey, wire.HoldRefused, wire.HoldUnread, wire.HoldRemoved:
		// One append disproves these.
		t.release(l)
	default:
		// A stream that is full moves in fits and starts, and counts as held until it is level.
	}
}

// makeRoom has the lane checked, which trims it to make room for the events that did not fit.
func (t *Table) makeRoom(l *lane, events int64) {
	t.enter(l, unchecked)
	l.roomWanted = events
}
