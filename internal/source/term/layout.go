package term

import (
	"cmp"
	"context"
	"slices"

	"github.com/tailpost/tailpost/internal/source/lane"
	"github.com/tailpost/tailpost/internal/window"
	"github.com/tailpost/tailpost/internal/wire"
)

// move takes each stream as far as it can go towards the keys that its settings ask for.
func (t *term) move(ctx context.Context, streams []*lane.Stream) error {
	names := make([]string, len(streams))
	for i, s := range streams {
		names[i] = s.Name
	}
	layouts := window.Layouts(ctx, t.redis, names)
	if ctx.Err() != nil {
		return ctx.Err()
	}
	var unannounced []*lane.Stream
	for i, layout := range layouts {
		s := streams[i]
		if left := t.lanes().Drain(s, layout); left != nil {
			// Saved first: lanes without their markers would be taken for lost, and refilled.
			if err := t.save(ctx); err != nil {
				return err
			}
			_ = t.withdraw(ctx, left) // if they are in the way, vacate withdraws them again
		}
		if s.Keys() > 1 && layout == (window.Layout{}) {
			unannounced = append(unannounced, s)
		} else if s.Keys() == 0 {
			if want := t.table.Wants(s, layout); want > 0 && (want == layout.Shards() || t.vacate(ctx, s, layout, want)) {
				t.table.Join(s, want)
			}
		}
		if delete(t.moving, s); t.table.Moving(s) {
			t.moving[s] = true
		}
	}
	return t.announceAgain(ctx, unannounced)
}

// announceAgain restores shard counts that Redis has lost, unless the streams have been dropped.
func (t *term) announceAgain(ctx context.Context, streams []*lane.Stream) error {
	if len(streams) == 0 {
		return nil
	}
	if err := t.confirm(ctx); err != nil {
		return err
	}
	for _, s := range streams {
		_, _ = window.Announce(ctx, t.redis, s.Name, window.Layout{}, s.Keys()) // the next sweep tries again
	}
	return nil
}

// withdraw removes this source's markers from the keys: only those that it saw while its picture
// of the catalog was current, or a relay that froze here could remove its successor's.
func (t *term) withdraw(ctx context.Context, keys []string) error {
	resets, err := t.window.Withdrawals(ctx, keys)
	if err != nil || len(resets) == 0 {
		return err
	}
	if err := t.confirm(ctx); err != nil {
		return err
	}
	return cmp.Or(t.window.Reset(ctx, resets)...)
}

// vacate announces a new shard count if nobody needs the old keys, and reports whether it did.
func (t *term) vacate(ctx context.Context, s *lane.Stream, layout window.Layout, want int) (announced bool) {
	old := slices.DeleteFunc(wire.ShardKeys(s.Name, layout.Shards()), t.table.Uses)
	err := t.withdraw(ctx, old)
	if err == nil && t.lanes().Vacant(s, window.Surveys(ctx, t.redis, old, 1), layout.Shards(), want) {
		announced, err = window.Announce(ctx, t.redis, s.Name, layout, want)
	}
	if err != nil && ctx.Err() == nil {
		t.lanes().Failed(s.Place(), err)
	}
	if announced {
		t.Log.Info("stream has a new shard count", "stream", s.Name, "shards", want)
		reused := wire.ShardKeys(s.Name, want)
		_ = window.RemoveIfEmpty(ctx, t.redis, slices.DeleteFunc(old, func(key string) bool { return slices.Contains(reused, key) }))
	}
	return announced
}
