package lane

import (
	"fmt"
	"maps"
	"slices"

	"github.com/tailpost/tailpost/internal/source/batchlog"
	"github.com/tailpost/tailpost/internal/source/catalog"
	"github.com/tailpost/tailpost/internal/window"
	"github.com/tailpost/tailpost/internal/wire"
)

// A Stream is a name that producers write to. It changes keys in three steps. It drains: its lanes
// stop at a common position, and every group acknowledges up to there. It leaves: it gives up its keys
// and keeps that position. It joins: once no database writes the old keys, the new count is announced
// in Redis, and new lanes start from the position. A new stream only joins.
type Stream struct {
	Name string
	// lanes has one for each shard, or a single one without a key.
	lanes    []*Lane
	draining bool
	// owed is how far it must get before it may only publish: events up to there may be for its groups.
	owed wire.Position
}

// Keys is how many Redis keys the stream is written to now.
func (s *Stream) Keys() int { return s.lanes[0].Shards }

// Place is the one lane of a stream that has no key.
func (s *Stream) Place() *Lane { return s.lanes[0] }

// end is the furthest that any lane has got, or has to. A draining stream's lanes all stop there.
func (s *Stream) end() wire.Position {
	p := s.owed
	for _, l := range s.lanes {
		p = wire.Later(p, l.cursor)
	}
	return p
}

// Names returns those of all streams, in order.
func (t *Table) Names() []string { return slices.Sorted(maps.Keys(t.streams)) }

// Count is the number of streams.
func (t *Table) Count() int { return len(t.streams) }

// Stream returns nil for a name that the table lacks.
func (t *Table) Stream(name string) *Stream { return t.streams[name] }

// open takes in a stream that the main path has had no event for, so its floor is the cursor.
func (t *Table) open(name string) *Stream {
	return t.add(catalog.Lane{Stream: name, Floor: t.cursor, Head: t.cursor, Behind: true, Groups: t.declared[name]}).stream
}

// Refresh takes in the settings, and returns the streams that they move to other keys.
func (t *Table) Refresh(current catalog.Current) (moved []*Stream) {
	for name, now := range current.Settings {
		if s := t.streams[name]; s == nil {
			moved = append(moved, t.open(name))
		} else if now.Keys() != t.Settings.Of(name).Keys() {
			if moved = append(moved, s); now.Keys() == 0 {
				s.owed = wire.Later(s.owed, t.cursor)
			}
		}
	}
	t.Current = current
	return moved
}

// NeedsFreshSettings reports whether settings that may be a second old will not do for a stream's
// events: its first, or those that would be published and let go.
func (t *Table) NeedsFreshSettings(name string) bool {
	return t.streams[name] == nil || t.Settings.Of(name).Keys() == 0
}

// Expect readies the streams for a chunk of the main path, and returns those that have to be moved first.
func (t *Table) Expect(chunk batchlog.Chunk, skipped []string) (moved []*Stream) {
	expect := func(name string, appends func(catalog.Settings) bool) {
		s := t.streams[name]
		if s == nil {
			s = t.open(name)
		} else if t.Settings.Of(name).Keys() > 0 {
			return
		}
		if settings := t.Settings.Of(name); settings.Keys() == 0 && appends(settings) {
			s.owed = chunk.To
		}
		if s.Keys() == 0 && (s.lanes[0].state == Joining || s.owed == chunk.To) {
			moved = append(moved, s)
		}
	}
	for _, run := range chunk.Runs {
		expect(run.Stream, func(settings catalog.Settings) bool { return len(appendable(settings, run.Events)) > 0 })
	}
	for _, name := range skipped {
		expect(name, func(catalog.Settings) bool { return true })
	}
	return moved
}

// Moving reports whether the stream is not yet on the keys that its settings ask for.
func (t *Table) Moving(s *Stream) bool { return s.Keys() != t.Settings.Of(s.Name).Keys() }

// Checkable returns those of the stream's lanes that have a key, and whose time has come.
func (t *Table) Checkable(s *Stream) []*Lane {
	return slices.DeleteFunc(slices.Clone(s.lanes), func(l *Lane) bool {
		return l.Shards == 0 || l.state == Halted || l.state == Clearing || l.retryAt.After(t.Now)
	})
}

// Drain takes a stream that has keys towards the count that its settings ask for. Once it has left
// them, it returns them: save the table, and then withdraw the markers.
func (t *Table) Drain(s *Stream, layout window.Layout) (left []string) {
	have, want := s.Keys(), t.Settings.Of(s.Name).Keys()
	switch {
	case have == 0:
		return nil
	case layout.Announced > 0 && layout.Announced != have:
		// Consumers have gone elsewhere, so whatever is unacknowledged has to follow them.
		s.owed = wire.Later(s.owed, t.cursor)
		return t.leave(s, slices.MinFunc(s.lanes, func(a, b *Lane) int { return a.Floor.Compare(b.Floor) }).Floor)
	case want > 0:
		s.owed = wire.Position{}
	}
	if s.draining = have != want; !s.draining {
		return nil
	}

	for _, l := range s.lanes {
		if l.state == Level {
			t.enter(l, CatchingUp)
		}
	}
	end, drained := s.end(), true
	for _, l := range s.lanes {
		// With no group to wait for, a stream that will only publish takes what fits, and leaves its entries be.
		if want == 0 && len(l.Groups) == 0 && l.Hold.Kind == catalog.Full {
			continue
		}
		waiting := l.Floor.Before(l.at) && (want > 0 || l.slowest != "")
		if l.checked() && waiting {
			t.Hold(l, catalog.Resharding, mustDrain(s.Name, l.slowest, want))
		} else if l.checked() {
			l.Hold = catalog.Hold{}
		}
		drained = drained && l.checked() && !waiting && !l.cursor.Before(end)
	}
	if !drained {
		return nil
	}
	return t.leave(s, wire.Earlier(end, t.Known()))
}

func mustDrain(stream, group string, want int) string {
	to := fmt.Sprintf("%d shard(s)", want)
	if want == 0 {
		to = "Pub/Sub alone"
	}
	return fmt.Sprintf("the stream must drain before it changes to %s, and %s", to, unread(stream, group))
}

func (t *Table) leave(s *Stream, at wire.Position) (keys []string) {
	var groups []string
	for _, l := range s.lanes {
		groups, keys = union(groups, l.Groups...), append(keys, l.key)
		t.enter(l, Halted) // a read may be under way for it
		delete(t.byKey, l.key)
	}
	s.lanes, s.draining = nil, false
	t.add(catalog.Lane{Stream: s.Name, Floor: at, Head: at, Behind: true, Groups: groups})
	return keys
}

// Wants returns how many keys a stream that has none is to join now: 0 if it needs none, or cannot have them.
func (t *Table) Wants(s *Stream, layout window.Layout) int {
	place, want := s.Place(), t.Settings.Of(s.Name).Keys()
	if want == 0 && place.Floor.Before(s.owed) {
		want = layout.Shards()
	}
	if want == 0 {
		place.Hold = catalog.Hold{}
		t.enter(place, Publishing)
		return 0
	}
	if place.state == Publishing {
		place.Floor = wire.Later(place.Floor, t.cursor)
		place.Head = place.Floor
		t.enter(place, Joining)
	}
	if layout.Err != nil {
		t.Failed(place, layout.Err)
		return 0
	}
	for _, key := range wire.ShardKeys(s.Name, want) {
		if other := t.byKey[key]; other != nil {
			t.Hold(place, catalog.BadKey, fmt.Sprintf(
				"the Redis key %q belongs to the stream %q. Give one of the two streams another shard count", key, other.Stream))
			return 0
		}
	}
	return want
}

// Uses reports whether some lane has the key.
func (t *Table) Uses(key string) bool { return t.byKey[key] != nil }

// Vacant reports whether nobody needs the keys that a stream had, and holds it otherwise. Their groups come along.
func (t *Table) Vacant(s *Stream, old []window.Survey, have, want int) bool {
	place := s.Place()
	for _, survey := range old {
		if survey.Err != nil {
			t.Failed(place, survey.Err)
			return false
		}
		if hold := t.stillNeeded(s.Name, survey, have, want); hold.Kind != "" {
			t.Hold(place, hold.Kind, hold.Cause)
			return false
		}
	}
	for _, survey := range old {
		for _, g := range survey.Groups {
			if wire.Storable(g.Name) {
				place.Groups = union(place.Groups, g.Name)
			}
		}
	}
	return true
}

func (t *Table) stillNeeded(stream string, survey window.Survey, have, want int) catalog.Hold {
	if len(survey.Sources) > 0 {
		return catalog.Hold{Kind: catalog.Disagreed, Cause: fmt.Sprintf(
			"this database asks for %d shard(s), but the database with source id %s writes %d. Set the same --shards on both, "+
				"or if that one is gone, run `tailpost source retire %[2]s`", want, survey.Sources[0].ID, have)}
	}
	for _, g := range survey.Groups {
		if g.Unread+g.Pending > 0 {
			return catalog.Hold{Kind: catalog.Resharding, Cause: mustDrain(stream, g.Name, want)}
		}
	}
	if len(survey.Groups) == 0 && survey.Length > 0 && !t.Settings.Of(stream).Drops() {
		return catalog.Hold{Kind: catalog.Resharding, Cause: mustDrain(stream, "", want)}
	}
	return catalog.Hold{}
}

// Join gives a stream its keys.
func (t *Table) Join(s *Stream, keys int) {
	place := s.Place()
	t.release(place)
	s.lanes = nil
	for shard := range keys {
		t.add(catalog.Lane{Stream: s.Name, Shard: shard, Shards: keys, Floor: place.Floor, Head: place.Floor, Behind: true, Groups: place.Groups})
	}
}

// union returns a new sorted set, because lanes share their groups with the saved rows.
func union(set []string, more ...string) []string {
	return slices.Compact(slices.Sorted(slices.Values(slices.Concat(set, more))))
}
