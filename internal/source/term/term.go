package term

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/google/uuid"
	"golang.org/x/sync/errgroup"

	"github.com/tailpost/tailpost/internal/redisrun"
	"github.com/tailpost/tailpost/internal/source/batchlog"
	"github.com/tailpost/tailpost/internal/source/catalog"
	"github.com/tailpost/tailpost/internal/source/lane"
	"github.com/tailpost/tailpost/internal/support/pause"
	"github.com/tailpost/tailpost/internal/window"
)

// A term is one spell of work. Trouble with Postgres on the main path ends it, and the next starts
// from what Postgres has recorded; any other only takes some lanes off the main path.
//
// The table decides, and the term talks to the servers. One goroutine, loop, owns every field that
// is not atomic or a lock.
type term struct {
	*Relay
	table    *lane.Table
	redis    *redisrun.Runner // in the database's namespace
	window   window.Window
	revision uuid.UUID

	reader reader
	sweep  sweep
	// moving has the streams that are not on the keys their settings ask for.
	moving map[*lane.Stream]bool

	saving     sync.Mutex
	memory     atomic.Pointer[lane.Memory]
	polled     atomic.Bool // the outbox has been read in this term
	notices    notices
	publishing pause.Outage
}

func (r *Relay) runTerm(ctx context.Context, lease catalog.Lease, outage *pause.Outage) error {
	t, err := r.loadTerm(ctx)
	if err != nil {
		return err
	}
	if !outage.Ongoing() {
		r.Log.Info("relaying", "relay", r.Name, "streams", t.table.Count())
	}

	g, working := errgroup.WithContext(ctx)
	p := newPoller(r.DB, t.table.Cursor(), t.table.Known(), &t.polled, r.Timings.PostgresSilence)
	g.Go(func() error { return p.run(working) })
	g.Go(func() error { return p.sequenceBacklogs(working) })
	g.Go(func() error { return t.loop(working, p.pages, outage) })
	g.Go(func() error { t.reader.run(working, r.DB, r.Timings.PostgresSilence); return nil })
	g.Go(func() error { return keepLease(working, lease, &t.saving, r.Timings.PostgresSilence) })
	g.Go(func() error { return r.watchRedis(working) })
	g.Go(func() error { r.watchMemory(working, &t.memory); return nil })
	g.Go(func() error { r.promoteDelayed(working); return nil })
	g.Go(func() error { r.settleIDs(working); return nil })
	g.Go(func() error { r.cleanUp(working); return nil })
	g.Go(func() error { r.Chore(working, t.redis); return nil })
	err = g.Wait()

	if ctx.Err() != nil {
		parting, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Second)
		defer cancel()
		_ = t.save(parting) // it only spares the next relay some reading
	}
	return err
}

func (r *Relay) loadTerm(ctx context.Context) (*term, error) {
	ctx, cancel := context.WithTimeout(ctx, r.Timings.PostgresSilence)
	defer cancel()
	state, err := catalog.Load(ctx, r.DB)
	if err != nil {
		return nil, err
	}
	anchor, err := batchlog.Head(ctx, r.DB)
	if err != nil {
		return nil, fmt.Errorf("find the end of the log: %w", err)
	}
	t := &term{
		Relay: r, table: lane.NewTable(state, anchor),
		redis: r.Redis.In(state.Namespace), revision: state.Revision, reader: newReader(), moving: map[*lane.Stream]bool{},
		notices:    notices{log: r.Log},
		publishing: pause.Outage{Log: r.Log, What: "publish to Pub/Sub, so messages are dropped"},
	}
	t.table.RemovalRest = r.Timings.RemovalRest
	t.window = window.New(t.redis, state.Source)
	t.memory.Store(&lane.Memory{})
	return t, nil
}

// lanes returns the table, brought up to the present.
func (t *term) lanes() *lane.Table {
	t.table.Now, t.table.Memory = time.Now(), *t.memory.Load()
	return t.table
}

// loop takes turns between the main path, lanes that are behind, and upkeep. Each turn is
// bounded, so none starves the others.
func (t *term) loop(ctx context.Context, pages <-chan page, outage *pause.Outage) error {
	// Lanes are checked before the main path moves, so that it need not be read twice.
	err := t.refresh(ctx)
	if err == nil {
		err = t.visit(ctx, t.table.Names())
	}
	upkeep := time.NewTimer(pause.OnBeat(t.Timings.UpkeepTick))
	defer upkeep.Stop()
	for err == nil && ctx.Err() == nil {
		t.report()
		mainPath := pages
		if t.reader.closingIn {
			mainPath = nil
		}
		select {
		case <-ctx.Done():
		case p := <-mainPath:
			err = t.advance(ctx, p)
		case <-t.catchUpDue():
			err = t.catchUp(ctx)
		case fetched := <-t.reader.results:
			t.deliverRead(ctx, fetched)
		case <-upkeep.C:
			upkeep.Reset(pause.OnBeat(t.Timings.UpkeepTick))
			t.reader.closingIn = false
			// Not before, or a term that always fails at its first events would look well.
			if err = t.upkeep(ctx); err == nil && t.polled.Load() {
				outage.Over()
				t.setTrouble(nil)
			}
		}
	}
	return err
}

// save records the checkpoint and the lanes, if anything has changed.
func (t *term) save(ctx context.Context) error {
	if rows, changed := t.table.Unsaved(); changed {
		return t.write(ctx, rows)
	}
	return nil
}

// confirm saves even if nothing has changed, so its success proves that this relay's picture of the
// catalog is current.
func (t *term) confirm(ctx context.Context) error {
	rows, _ := t.table.Unsaved()
	return t.write(ctx, rows)
}

func (t *term) write(ctx context.Context, rows []catalog.Lane) error {
	t.saving.Lock()
	defer t.saving.Unlock()
	ctx, cancel := context.WithTimeout(ctx, t.Timings.PostgresSilence+time.Duration(len(rows))*time.Millisecond)
	defer cancel()
	revision, err := catalog.Save(ctx, t.DB, t.revision, t.table.Cursor(), rows)
	if err != nil {
		return err
	}
	t.revision = revision
	t.table.Saved(rows)
	return nil
}
