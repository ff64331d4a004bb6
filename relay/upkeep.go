package relay

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/tailpost/tailpost/internal/catalog"
)

// A sweep visits every stream: each second when they are few, every five when they are many.
const (
	minSweep       = time.Second
	maxSweep       = 5 * time.Second
	sweepPerStream = 5 * time.Millisecond
)

// upkeep notices what no event would reveal: changed settings, new groups, entries that have
// aged, and a quiet stream that Redis has lost.
func (t *term) upkeep(ctx context.Context) error {
	if time.Since(t.refreshedAt) > time.Second-upkeepTick/2 {
		if err := t.refresh(ctx); err != nil {
			return err
		}
	}

	period := min(max(time.Duration(len(t.streams))*sweepPerStream, minSweep), maxSweep)
	if len(t.sweep) == 0 && time.Since(t.sweptAt) > period-upkeepTick/2 {
		t.sweep, t.sweptAt = slices.Sorted(maps.Keys(t.streams)), time.Now()
	}
	share := min(len(t.sweep), max(len(t.streams)/int(maxSweep/upkeepTick)+1, 250))
	due := maps.Clone(t.unsettled)
	for _, name := range t.sweep[:share] {
		due[t.streams[name]] = true
	}
	t.sweep = t.sweep[share:]
	if err := t.settle(ctx, slices.Collect(maps.Keys(due))); err != nil {
		return err
	}
	if len(t.sweep) == 0 && (len(due) > 0 || len(t.streams) == 0) {
		return t.save(ctx)
	}
	return nil
}

// refresh reloads the settings, and acts on those that move a stream to other keys.
func (t *term) refresh(ctx context.Context) error {
	bounded, cancel := context.WithTimeout(ctx, pgTimeout)
	defer cancel()
	settings, err := catalog.Refresh(bounded, t.db, t.revision)
	if err != nil {
		return fmt.Errorf("read the settings: %w", err)
	}
	var moved []*stream
	for name, now := range settings {
		if s := t.streams[name]; s == nil {
			moved = append(moved, t.open(name))
		} else if now.Keys() != t.settings.Of(name).Keys() {
			moved = append(moved, s)
		}
	}
	t.settings, t.refreshedAt = settings, time.Now()
	return t.settle(ctx, moved)
}

// open takes in a stream that the main path has had no event for, so its floor is the cursor.
func (t *term) open(name string) *stream {
	return t.addLane(catalog.Lane{Stream: name, Floor: t.cursor, Head: t.cursor, Behind: true, Groups: t.declared[name]}).stream
}

// settle moves the streams towards the keys that their settings ask for, and verifies their lanes.
func (t *term) settle(ctx context.Context, streams []*stream) error {
	if err := t.arrange(ctx, streams); err != nil {
		return err
	}
	now := time.Now()
	var lanes []*lane
	for _, s := range streams {
		for _, l := range s.lanes {
			if l.Shards > 0 && !l.retryAt.After(now) {
				lanes = append(lanes, l)
			}
		}
	}
	return t.verify(ctx, lanes)
}
