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
	"github.com/tailpost/tailpost/internal/support/shell"
	"github.com/tailpost/tailpost/internal/window"
	"github.com/tailpost/tailpost/internal/wire"
)

// A term is one spell of work. Trouble with Postgres on the main path ends it, and the next term starts from what
// Postgres has recorded. Trouble with one key or one read only takes some lanes off the main path.
//
// The goroutine of loop owns the table and every other field that changes, except for the last two.
type term struct {
	*Relay
	table *lane.Table

	// redis is Relay.Redis in the database's namespace.
	redis  *redisrun.Runner
	source string
	window window.Window
	// revision is the catalog's, as this term loaded or last saved it. Postgres refuses a save under any other.
	revision uuid.UUID
	// beginnings says where each group began. See recordBeginnings.
	beginnings catalog.Beginnings

	ticks      chan lane.Tick
	poller     *poller
	reader     *reader
	notices    *notices
	publishing pause.Retrier
	// memoryTold is what the table has been told of Redis's memory.
	memoryTold lane.Memory

	// memory is the latest that watchMemory has seen.
	memory atomic.Pointer[lane.Memory]
	// saving is held during a save and during a renewal of the lease. See keepLease.
	saving sync.Mutex
}

// runTerm works until ctx ends, or until one of the goroutines that can fail does.
func (r *Relay) runTerm(ctx context.Context, lease catalog.Lease, retrier *pause.Retrier) error {
	t, err := r.loadTerm(ctx)
	if err != nil {
		return err
	}
	if !retrier.Ongoing() {
		r.Log.Info("relaying", "relay", r.Name, "streams", t.table.StreamCount())
	}

	group, working := errgroup.WithContext(ctx)
	group.Go(func() error { return t.loop(working, retrier) })
	group.Go(func() error { return t.poller.run(working) })
	group.Go(func() error { return t.poller.sequenceBacklogs(working) })
	group.Go(func() error { return t.keepLease(working, lease) })
	group.Go(func() error { return t.watchRedis(working) })

	// These ride out their own failures.
	var chores sync.WaitGroup
	chores.Go(func() { t.reader.run(working) })
	chores.Go(func() { t.tick(working) })
	chores.Go(func() { t.watchMemory(working) })
	chores.Go(func() { t.promoteDelayed(working) })
	chores.Go(func() { t.settleIDs(working) })
	chores.Go(func() { t.cleanUp(working) })
	chores.Go(func() { t.Chore(working, t.redis, t.dozer.restFor(doingChore)) })
	chores.Go(func() { t.showPresence(working) })

	err = group.Wait()
	chores.Wait()

	if ctx.Err() != nil {
		parting, cancel := context.WithTimeout(context.WithoutCancel(ctx), partingTime)
		defer cancel()
		t.table.Step(time.Now(), lane.Stopping{})
		_, _ = t.carryOutPlans(parting) // The last save only spares the next relay some reading.
	}
	return err
}

func (r *Relay) loadTerm(ctx context.Context) (*term, error) {
	loading, cancel := r.boundPostgres(ctx)
	defer cancel()
	state, err := catalog.Load(loading, r.DB)
	if err != nil {
		return nil, err
	}
	endOfLog, err := batchlog.Head(loading, r.DB)
	if err != nil {
		return nil, fmt.Errorf("find the end of the log: %w", err)
	}

	table := lane.NewTable(lane.Config{
		Timings:        r.Timings,
		ShellLine:      shell.Line,
		Checkpoint:     state.Checkpoint,
		EndOfLog:       endOfLog,
		Lanes:          state.Lanes,
		Settings:       state.Settings,
		DeclaredGroups: state.Declared,
		Controls:       state.Controls,
	})
	redis := r.Redis.In(state.Namespace)
	anchor := wire.Later(endOfLog, state.Checkpoint)
	t := &term{
		Relay:      r,
		table:      table,
		redis:      redis,
		source:     state.Source,
		window:     window.New(redis, state.Source),
		revision:   state.Revision,
		beginnings: state.Beginnings,
		ticks:      make(chan lane.Tick),
		poller:     newPoller(r.DB, r.dozer, state.Checkpoint, anchor, r.Timings.PostgresSilence),
		reader:     newReader(r.DB, r.Timings.PostgresSilence),
		notices:    newNotices(r.Log),
		publishing: pause.Retrier{Log: r.Log, What: "publish to Pub/Sub, so messages are dropped"},
	}
	t.memory.Store(&lane.Memory{})
	return t, nil
}
