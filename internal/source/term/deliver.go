package term

import (
	"context"
	"slices"
	"time"

	"github.com/tailpost/tailpost/internal/source/batchlog"
	"github.com/tailpost/tailpost/internal/source/lane"
	"github.com/tailpost/tailpost/internal/window"
)

// advance takes a page down the main path.
func (t *term) advance(ctx context.Context, p page) error {
	if slices.ContainsFunc(p.skipped, t.table.NeedsFreshSettings) ||
		slices.ContainsFunc(p.Runs, func(run batchlog.Run) bool { return t.table.NeedsFreshSettings(run.Stream) }) {
		if err := t.refresh(ctx); err != nil {
			return err
		}
		if err := t.moveAndCheck(ctx, t.lanes().Expect(p.Chunk, p.skipped)); err != nil {
			return err
		}
	}
	if !t.deliver(ctx, t.lanes().Loads(p.Chunk, p.skipped)) {
		return nil
	}
	if err := t.publish(ctx, p.Chunk); err != nil {
		return err
	}
	t.table.Passed(p.Chunk)
	return nil
}

// deliver appends the loads, all in one round trip. It reports false if the term has ended meanwhile.
func (t *term) deliver(ctx context.Context, loads []lane.Load) bool {
	appends := make([]window.Append, len(loads))
	for i, load := range loads {
		appends[i] = t.table.Append(load)
	}
	outcomes := t.window.Append(ctx, appends)
	if ctx.Err() != nil {
		return false // the errors are no lane's fault, and the markers will tell the next relay
	}
	table := t.lanes()
	for i, outcome := range outcomes {
		fresh, repeats := table.Appended(loads[i], outcome)
		t.Metrics.observe(fresh, repeats, time.Now())
	}
	return true
}
