package term

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tailpost/tailpost/internal/redisrun"
	"github.com/tailpost/tailpost/internal/source/batchlog"
	"github.com/tailpost/tailpost/internal/source/catalog"
	"github.com/tailpost/tailpost/internal/source/lane"
	"github.com/tailpost/tailpost/internal/support/pause"
)

// The chores run beside a term's loop, and share with it only what they are given.

// keepLease waits its turn after a save, which locks the lease's row. Timing out behind a save of
// many lanes would end the term, and undo the save.
func keepLease(ctx context.Context, lease catalog.Lease, saving *sync.Mutex, patience time.Duration) error {
	for pause.For(ctx, pause.OnBeat(lease.Duration/3)) {
		saving.Lock()
		held, err := briefly(ctx, patience, lease.Renew)
		saving.Unlock()
		if err != nil {
			return fmt.Errorf("renew the lease in Postgres: %w", err)
		}
		if !held {
			return errDeposed
		}
	}
	return nil
}

// watchRedis ends the term when Redis as a whole is out of reach: a standby may still reach it.
func (r *Relay) watchRedis(ctx context.Context) error {
	for pause.For(ctx, pause.OnBeat(r.Timings.RedisPing)) {
		if err := r.Redis.Ping(ctx); err != nil {
			return fmt.Errorf("reach Redis: %w", err)
		}
	}
	return nil
}

// watchMemory gives warning before Redis refuses writes. Where an ACL denies INFO, the first refusal has to serve.
func (r *Relay) watchMemory(ctx context.Context, memory *atomic.Pointer[lane.Memory]) {
	before := int64(-1)
	for wait := time.Duration(0); pause.For(ctx, wait); wait = pause.OnBeat(r.Timings.MemoryPoll) {
		nodes, _ := r.Redis.Nodes(ctx)
		var evicted int64
		for _, node := range nodes {
			evicted += node.EvictedKeys
		}
		memory.Store(&lane.Memory{NearlyFull: slices.ContainsFunc(nodes, redisrun.Node.Short), Evicting: before >= 0 && evicted > before})
		before = evicted
	}
}

// promoteDelayed goes on from the last event that it moved. One that commits after its time may lie
// before that, so it also starts from the first, as often as takes a hundredth of the time.
func (r *Relay) promoteDelayed(ctx context.Context) {
	var last batchlog.Promoted
	var fromFirstAt time.Time
	outage := pause.Outage{Log: r.Log, What: "release delayed events"}
	outage.Repeat(ctx, r.Timings.DelayedPoll, r.Timings.PostgresSilence, func(ctx context.Context) (bool, error) {
		began, after := time.Now(), last
		fromFirst := began.After(fromFirstAt)
		if fromFirst {
			after = batchlog.Promoted{}
		}
		promoted, err := batchlog.Promote(ctx, r.DB, after)
		if fromFirst && len(promoted) == 0 {
			fromFirstAt = began.Add(min(100*time.Since(began), time.Minute))
		} else if fromFirst {
			fromFirstAt = began.Add(time.Second)
		}
		for _, p := range promoted {
			if last = p; p.Repeated {
				r.Log.Warn("dropped a delayed event: the outbox already has its id", "event_id", p.EventID)
			}
		}
		return len(promoted) > 0, err
	})
}

func (r *Relay) settleIDs(ctx context.Context) {
	outage := pause.Outage{Log: r.Log, What: "note which ids are settled"}
	outage.Repeat(ctx, r.Timings.SettlePeriod, r.Timings.PostgresSilence, func(ctx context.Context) (bool, error) { return false, batchlog.SettleIDs(ctx, r.DB) })
}

func (r *Relay) cleanUp(ctx context.Context) {
	outage := pause.Outage{Log: r.Log, What: "clean up the outbox"}
	period := min(max(r.Retention/10, r.Timings.ShortestCleanup), r.Timings.LongestCleanup)
	outage.Repeat(ctx, period, time.Minute, func(ctx context.Context) (bool, error) {
		began := time.Now()
		more, err := batchlog.Clean(ctx, r.DB, r.Retention)
		// Rest for as long as the step took, which leaves the business most of the disk.
		return more && pause.For(ctx, max(time.Since(began), 50*time.Millisecond)), err
	})
}
