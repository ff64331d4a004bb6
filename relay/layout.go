package relay

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/tailpost/tailpost/internal/catalog"
	"github.com/tailpost/tailpost/internal/window"
	"github.com/tailpost/tailpost/internal/wire"
)

// A stream changes keys in three steps. It drains: its lanes stop at a common position, and
// every group acknowledges up to there. It parks: it gives up its keys and keeps that position.
// It joins: once no database writes the old keys, the new count is announced in Redis, and new
// lanes start from the position. A new stream only joins, and one that only publishes stays parked.

// arrange takes each stream as many of those steps as it can.
func (t *term) arrange(ctx context.Context, streams []*stream) error {
	names := make([]string, len(streams))
	for i, s := range streams {
		names[i] = s.name
	}
	for i, layout := range window.Layouts(ctx, t.redis, names) {
		s := streams[i]
		have, want := s.keys(), t.settings.Of(s.name).Keys()
		var err error
		switch {
		case have == 0:
		case layout.Announced > 0 && layout.Announced != have:
			// Consumers have gone elsewhere, so whatever is unacknowledged has to follow them.
			floor := slices.MinFunc(s.lanes, func(a, b *lane) int { return a.Floor.Compare(b.Floor) }).Floor
			err = t.park(ctx, s, floor)
		case have != want:
			err = t.drain(ctx, s, want)
		default:
			s.draining, s.owed = false, wire.Position{}
		}
		if err != nil {
			return err
		}

		if s.keys() == 0 {
			t.join(ctx, s, layout)
		} else if have > 1 && layout == (window.Layout{}) {
			_, _ = window.Announce(ctx, t.redis, s.name, layout, have) // Redis lost it; the next sweep tries again
		}
		if delete(t.unsettled, s); s.keys() != want {
			t.unsettled[s] = true
		}
	}
	return nil
}

func (t *term) drain(ctx context.Context, s *stream, want int) error {
	s.draining = true
	if want > 0 || !slices.ContainsFunc(s.lanes, func(l *lane) bool { return len(l.Groups) > 0 }) {
		s.owed = wire.Position{}
	} else if s.owed == (wire.Position{}) {
		s.owed = t.cursor
	}
	for _, l := range s.lanes {
		t.leaveMainPath(l)
	}
	cut, drained := s.cut(), true
	for _, l := range s.lanes {
		// With no group to wait for, a stream that will only publish leaves its entries be.
		waiting := l.Floor.Before(l.at) && (want > 0 || l.slowest != "")
		if l.verified && waiting {
			t.hold(l, catalog.Resharding, mustDrain(s.name, l.slowest, want))
		} else if l.verified {
			l.Hold = catalog.Hold{}
		}
		drained = drained && l.verified && !waiting && !l.cursor.Before(cut)
	}
	if !drained {
		return nil
	}
	return t.park(ctx, s, cut)
}

func mustDrain(stream, group string, want int) string {
	to := fmt.Sprintf("%d shard(s)", want)
	if want == 0 {
		to = "Pub/Sub alone"
	}
	return fmt.Sprintf("the stream must drain before it changes to %s, and %s", to, unread(stream, group))
}

func (t *term) park(ctx context.Context, s *stream, at wire.Position) error {
	keys := wire.ShardKeys(s.name, s.keys())
	var groups []string
	for _, l := range s.lanes {
		groups = union(groups, l.Groups...)
		delete(t.lanes, l.key)
		delete(t.lagging, l)
	}
	*s = stream{name: s.name}
	t.addLane(catalog.Lane{Stream: s.name, Floor: at, Head: at, Behind: true, Groups: groups})
	// Saved first: lanes without their markers would be taken for lost, and refilled.
	if err := t.save(ctx); err != nil {
		return err
	}
	_ = t.withdraw(ctx, keys) // if they are in the way, vacate withdraws them again
	return nil
}

// withdraw removes this source's markers from the keys: only those that it saw while its picture
// of the catalog was current, or a relay that froze here could remove its successor's.
func (t *term) withdraw(ctx context.Context, keys []string) error {
	removals, err := t.window.Removals(ctx, keys)
	if err != nil || len(removals) == 0 {
		return err
	}
	if err := t.record(ctx, t.unsaved()); err != nil {
		return err
	}
	return cmp.Or(t.window.Reset(ctx, removals)...)
}

func (t *term) join(ctx context.Context, s *stream, layout window.Layout) {
	parked, want := s.lanes[0], t.settings.Of(s.name).Keys()
	if want == 0 && parked.Hold.Kind != "" && len(parked.Groups) > 0 {
		want = layout.Shards() // it has a backlog to deliver first
	}
	if want == 0 {
		// Not being behind lets the floor follow the checkpoint.
		parked.Behind, parked.Hold = false, catalog.Hold{}
		return
	}
	if !parked.Behind {
		parked.Floor = wire.Later(parked.Floor, t.cursor)
		parked.Head, parked.Behind = parked.Floor, true
	}
	if layout.Err != nil {
		t.fail(ctx, parked, layout.Err)
		return
	}
	for _, key := range wire.ShardKeys(s.name, want) {
		if other := t.lanes[key]; other != nil {
			t.hold(parked, catalog.BadKey, fmt.Sprintf(
				"the Redis key %q belongs to the stream %q. Give one of the two streams another shard count", key, other.Stream))
			return
		}
	}
	if layout.Shards() != want && !t.vacate(ctx, parked, layout, want) {
		return
	}

	t.release(parked)
	s.lanes = nil
	for shard := range want {
		t.addLane(catalog.Lane{
			Stream: s.name, Shard: shard, Shards: want, Floor: parked.Floor, Head: parked.Floor, Behind: true, Groups: parked.Groups,
		})
	}
}

// vacate announces a new shard count if nobody needs the old keys, and reports whether it did.
func (t *term) vacate(ctx context.Context, parked *lane, layout window.Layout, want int) bool {
	old := wire.ShardKeys(parked.Stream, layout.Shards())
	old = slices.DeleteFunc(old, func(key string) bool { return t.lanes[key] != nil })
	if err := t.withdraw(ctx, old); err != nil {
		t.fail(ctx, parked, err)
		return false
	}
	groups := parked.Groups
	for _, survey := range window.Surveys(ctx, t.redis, old, 1) {
		if survey.Err != nil {
			t.fail(ctx, parked, survey.Err)
			return false
		}
		if hold := t.stillNeeded(parked.Stream, survey, layout.Shards(), want); hold.Kind != "" {
			t.hold(parked, hold.Kind, hold.Cause)
			return false
		}
		for _, g := range survey.Groups {
			if wire.Storable(g.Name) {
				groups = union(groups, g.Name)
			}
		}
	}

	announced, err := window.Announce(ctx, t.redis, parked.Stream, layout, want)
	if err != nil {
		t.fail(ctx, parked, err)
	}
	if announced {
		parked.Groups = groups
		t.log.Info("stream has a new shard count", "stream", parked.Stream, "shards", want)
		reused := wire.ShardKeys(parked.Stream, want)
		_ = window.RemoveIfEmpty(ctx, t.redis, slices.DeleteFunc(old, func(key string) bool { return slices.Contains(reused, key) }))
	}
	return announced
}

func (t *term) stillNeeded(stream string, survey window.Survey, have, want int) catalog.Hold {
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
	if len(survey.Groups) == 0 && survey.Length > 0 && !t.settings.Of(stream).Drops() {
		return catalog.Hold{Kind: catalog.Resharding, Cause: mustDrain(stream, "", want)}
	}
	return catalog.Hold{}
}

// union returns a new sorted set, because lanes share their groups with the saved rows.
func union(set []string, more ...string) []string {
	return slices.Compact(slices.Sorted(slices.Values(slices.Concat(set, more))))
}
