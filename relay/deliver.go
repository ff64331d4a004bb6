package relay

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/tailpost/tailpost/internal/batchlog"
	"github.com/tailpost/tailpost/internal/window"
	"github.com/tailpost/tailpost/internal/wire"
)

// advance takes a chunk down the main path.
func (t *term) advance(ctx context.Context, chunk batchlog.Chunk) error {
	// Settings may be a second old. That will not do for a stream's first event, nor for one
	// that would otherwise be published and let go.
	if slices.ContainsFunc(chunk.Runs, func(run batchlog.Run) bool {
		return t.streams[run.Stream] == nil || t.settings.Of(run.Stream).Keys() == 0
	}) {
		if err := t.refresh(ctx); err != nil {
			return err
		}
		var opened []*stream
		for _, run := range chunk.Runs {
			if t.streams[run.Stream] == nil {
				opened = append(opened, t.open(run.Stream))
			}
		}
		if err := t.settle(ctx, opened); err != nil {
			return err
		}
	}

	t.deliver(ctx, chunk, func(l *lane) bool { return !l.Behind })
	if err := t.publish(ctx, chunk); err != nil {
		return err
	}
	t.cursor = chunk.To
	return nil
}

// A load is what one lane is to be given from a chunk.
type load struct {
	lane   *lane
	events []batchlog.Event
	excess int64 // events after those, for which there is no room
}

// deliver appends the chunk's events to the lanes that take it, all in one round trip.
func (t *term) deliver(ctx context.Context, chunk batchlog.Chunk, takes func(*lane) bool) {
	var loads []load
	var appends []window.Append
	for _, run := range chunk.Runs {
		s := t.streams[run.Stream]
		if s == nil || s.keys() == 0 || !slices.ContainsFunc(s.lanes, takes) {
			continue
		}
		for shard, events := range byShard(run.Events, s.keys()) {
			if l := s.lanes[shard]; takes(l) {
				if next := t.load(l, events); len(next.events) > 0 {
					loads, appends = append(loads, next), append(appends, t.pack(next))
				} else if next.excess > 0 {
					t.overflow(l, next.excess)
				}
			}
		}
	}

	for i, outcome := range t.window.Append(ctx, appends) {
		t.delivered(ctx, loads[i], outcome)
	}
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
func (t *term) load(l *lane, events []batchlog.Event) load {
	events = events[countThrough(events, l.cursor):]
	if !l.Behind {
		return load{lane: l, events: events}
	}
	events = events[:countThrough(events, t.goal(l))]
	if excess := int64(len(events)) - l.room; excess > 0 && !t.limit(l).Drop {
		return load{l, events[:l.room], excess}
	}
	return load{lane: l, events: events}
}

// countThrough is how many of the events are at or before p.
func countThrough(events []batchlog.Event, p wire.Position) int {
	n, found := slices.BinarySearchFunc(events, p, func(e batchlog.Event, p wire.Position) int { return e.Position.Compare(p) })
	if found {
		n++
	}
	return n
}

func (t *term) pack(next load) window.Append {
	l, events := next.lane, next.events
	packed := events[0].Packed
	if len(events) > 1 {
		size := 0
		for _, e := range events {
			size += len(e.Packed)
		}
		packed = make(wire.Packed, 0, size)
		for _, e := range events {
			packed = append(packed, e.Packed...)
		}
	}
	return window.Append{
		Key: l.key, From: l.marker, To: events[len(events)-1].Position.Marker(l.Era()),
		Limit: t.limit(l), Count: len(events), Events: packed,
	}
}

func (t *term) delivered(ctx context.Context, sent load, outcome window.Appended) {
	l := sent.lane
	switch {
	case errors.Is(outcome.Err, window.ErrFull):
		t.overflow(l, int64(len(sent.events)))
	case errors.Is(outcome.Err, window.ErrMoved):
		t.postpone(l)
	case outcome.Err != nil:
		t.fail(ctx, l, outcome.Err)
	default:
		again := countThrough(sent.events, l.Head)
		t.metrics.observe(sent.events[again:], again, time.Now())
		l.appended(sent.events[len(sent.events)-1].Position)
		l.room, l.wanted, l.failures = outcome.Room, 0, 0
		if sent.excess > 0 {
			t.overflow(l, sent.excess)
		}
		t.flowing(l)
	}
}

// overflow has the lane trimmed, to make room for the events that did not fit.
func (t *term) overflow(l *lane, events int64) {
	t.doubt(l)
	l.wanted = events
}
