package lane

import (
	"errors"
	"fmt"
	"slices"

	"github.com/tailpost/tailpost/internal/source/batchlog"
	"github.com/tailpost/tailpost/internal/source/catalog"
	"github.com/tailpost/tailpost/internal/window"
	"github.com/tailpost/tailpost/internal/wire"
)

// A Load is what one lane is to be given from a chunk.
type Load struct {
	lane   *Lane
	events []batchlog.Event
	excess int64 // events after those, for which there is no room
}

// Loads shares out a chunk of the main path. The skipped streams' events are not in it, so their
// lanes go on by themselves. Follow it with Appended for each load, and then Passed.
func (t *Table) Loads(chunk batchlog.Chunk, skipped []string) []Load {
	for _, name := range skipped {
		for _, l := range t.streams[name].lanes {
			if l.state == Level {
				t.enter(l, CatchingUp)
			}
		}
	}
	return t.loads(chunk, func(l *Lane) bool { return l.state == Level })
}

// Passed moves the main path past the chunk.
func (t *Table) Passed(chunk batchlog.Chunk) { t.cursor = chunk.To }

func (t *Table) loads(chunk batchlog.Chunk, takes func(*Lane) bool) (loads []Load) {
	for _, run := range chunk.Runs {
		s := t.streams[run.Stream]
		if s == nil || !slices.ContainsFunc(s.lanes, takes) {
			continue
		}
		for shard, events := range byShard(appendable(t.Settings.Of(s.Name), run.Events), len(s.lanes)) {
			if l := s.lanes[shard]; takes(l) {
				if next := t.load(l, events); len(next.events) > 0 {
					loads = append(loads, next)
				} else if next.excess > 0 {
					t.overflow(l, next.excess)
				}
			}
		}
	}
	return loads
}

// appendable leaves out the events that were written while the stream only published.
func appendable(settings catalog.Settings, events []batchlog.Event) []batchlog.Event {
	published := func(e batchlog.Event) bool { return !settings.ModeOf(e.Position.ID).Appends() }
	if !slices.ContainsFunc(events, published) {
		return events
	}
	return slices.DeleteFunc(slices.Clone(events), published)
}

func byShard(events []batchlog.Event, shards int) [][]batchlog.Event {
	if shards == 1 {
		return [][]batchlog.Event{events}
	}
	split := make([][]batchlog.Event, shards)
	for _, e := range events {
		shard := e.Packed.Shard(shards)
		split[shard] = append(split[shard], e)
	}
	return split
}

// load picks the events that the lane lacks and may have.
func (t *Table) load(l *Lane, events []batchlog.Event) Load {
	events = events[batchlog.CountThrough(events, l.cursor):]
	fit := len(events)
	if l.Behind {
		events = events[:batchlog.CountThrough(events, t.goal(l))]
		if fit = len(events); !t.limit(l).Drop {
			fit = int(min(int64(fit), l.room))
		}
	}
	if left := l.losses.portion; left > 0 {
		for i, e := range events[:fit] {
			if left -= len(e.Packed); left < 0 {
				fit = max(i, 1)
				break
			}
		}
	}
	return Load{l, events[:fit], int64(len(events) - fit)}
}

func (next Load) size() (bytes int) {
	for _, e := range next.events {
		bytes += len(e.Packed)
	}
	return bytes
}

// Append is the load as a call to Redis.
func (t *Table) Append(next Load) window.Append {
	l, events := next.lane, next.events
	packed := events[0].Packed
	if len(events) > 1 {
		packed = make(wire.Packed, 0, next.size())
		for _, e := range events {
			packed = append(packed, e.Packed...)
		}
	}
	return window.Append{
		Key: l.key, From: l.marker, To: events[len(events)-1].Position.Marker(l.Era()),
		Limit: t.limit(l), Count: len(events), Events: packed,
	}
}

// Appended takes in an outcome. It returns the events that were appended for the first time, and how many were repeats.
func (t *Table) Appended(sent Load, outcome window.Appended) (fresh []batchlog.Event, repeats int) {
	l := sent.lane
	switch {
	case errors.Is(outcome.Err, window.ErrFull):
		t.overflow(l, int64(len(sent.events)))
	case errors.Is(outcome.Err, window.ErrMoved):
		t.postpone(l)
	case outcome.Err != nil && outOfMemory(outcome.Err):
		t.refused(sent, outcome.Err)
	case outcome.Err != nil:
		t.Failed(l, outcome.Err)
	default:
		repeats = batchlog.CountThrough(sent.events, l.Head)
		fresh = sent.events[repeats:]
		l.moveMarker(sent.events[len(sent.events)-1].Position)
		l.room, l.length, l.wanted, l.failures = outcome.Room, t.limit(l).MaxLen-outcome.Room, 0, 0
		l.appended += int64(len(sent.events))
		if l.losses.portion += l.losses.portion / 2; l.losses.portion > 2*wire.MaxEntry {
			l.losses.portion = 0
		}
		if sent.excess > 0 {
			t.overflow(l, sent.excess)
		}
		// One append disproves these. A stream that is full moves in fits and starts, and counts as held until it is level.
		if kind := l.Hold.Kind; kind == catalog.BadKey || kind == catalog.Refused || kind == catalog.Unread || kind == catalog.Removed {
			t.release(l)
		}
	}
	return fresh, repeats
}

// overflow has the lane trimmed, to make room for the events that did not fit.
func (t *Table) overflow(l *Lane, events int64) {
	t.enter(l, Unchecked)
	l.wanted = events
}

// refused sends less next time: a call counts towards maxmemory while Redis holds it, so one that is
// too large is refused even by an empty Redis.
func (t *Table) refused(sent Load, err error) {
	const leastPortion = 16 << 10
	l, size := sent.lane, sent.size()
	l.losses.portion = max(size/2, leastPortion)
	if t.Failed(l, err); l.length == 0 && len(sent.events) == 1 {
		t.Hold(l, catalog.NoMemory, fmt.Sprintf("Redis has no memory for the next event, of %d bytes, although the stream is empty. "+
			"Raise maxmemory to at least %d MiB above what Redis uses", size, (4*size)>>20+1))
	}
}
