package term

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/tailpost/tailpost/internal/source/catalog"
	"github.com/tailpost/tailpost/internal/source/lane"
)

// A sweep visits every stream: each second when they are few, every five when they are many.
type sweep struct {
	// rest has the streams that it has yet to visit.
	rest               []string
	began, refreshedAt time.Time
}

const (
	sweepPerStream = 5 * time.Millisecond
)

// upkeep notices what no event would reveal: changed settings, new groups, entries that have
// aged, and a quiet stream that Redis has lost.
func (t *term) upkeep(ctx context.Context) error {
	s, streams := &t.sweep, t.table.Count()
	if time.Since(s.refreshedAt) > t.Timings.SettingsRefresh-t.Timings.UpkeepTick/2 {
		if err := t.refresh(ctx); err != nil {
			return err
		}
	}

	period := min(max(time.Duration(streams)*sweepPerStream, t.Timings.ShortestSweep), t.Timings.LongestSweep)
	if len(s.rest) == 0 && time.Since(s.began) > period-t.Timings.UpkeepTick/2 {
		s.rest, s.began = t.table.Names(), time.Now()
	}
	share := min(len(s.rest), max(streams/int(t.Timings.LongestSweep/t.Timings.UpkeepTick)+1, 250))
	due := slices.Clone(s.rest[:share])
	for stream := range t.moving {
		due = append(due, stream.Name)
	}
	s.rest = s.rest[share:]
	slices.Sort(due)
	if err := t.visit(ctx, slices.Compact(due)); err != nil {
		return err
	}
	if len(s.rest) == 0 && (len(due) > 0 || streams == 0) {
		return t.save(ctx)
	}
	return nil
}

// refresh reloads the settings, and acts on those that move a stream to other keys.
func (t *term) refresh(ctx context.Context) error {
	bounded, cancel := context.WithTimeout(ctx, t.Timings.PostgresSilence)
	defer cancel()
	current, err := catalog.Refresh(bounded, t.DB, t.revision)
	if err != nil {
		return fmt.Errorf("read the settings: %w", err)
	}
	t.sweep.refreshedAt = time.Now()
	return t.moveAndCheck(ctx, t.lanes().Refresh(current))
}

func (t *term) visit(ctx context.Context, names []string) error {
	streams := make([]*lane.Stream, len(names))
	for i, name := range names {
		streams[i] = t.table.Stream(name)
	}
	return t.moveAndCheck(ctx, streams)
}

func (t *term) moveAndCheck(ctx context.Context, streams []*lane.Stream) error {
	if err := t.move(ctx, streams); err != nil {
		return err
	}
	var lanes []*lane.Lane
	table := t.lanes()
	for _, s := range streams {
		lanes = append(lanes, table.Checkable(s)...)
	}
	return t.check(ctx, lanes)
}
