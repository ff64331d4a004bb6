package term

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/tailpost/tailpost/internal/pg"
	"github.com/tailpost/tailpost/internal/redisrun"
	"github.com/tailpost/tailpost/internal/source/batchlog"
	"github.com/tailpost/tailpost/internal/source/catalog"
	"github.com/tailpost/tailpost/internal/source/lane"
	"github.com/tailpost/tailpost/internal/support/pause"
	"github.com/tailpost/tailpost/internal/window"
)

// The chores run beside a term's loop, each in its own goroutine, until the term ends. None of them touches the table.

// keepLease renews the lease three times in each of its periods. It ends the term if it cannot.
func (t *term) keepLease(ctx context.Context, lease catalog.Lease) error {
	for t.dozer.rest(ctx, renewingLease, pause.OnBeat(lease.Duration/3)) {
		held, err := t.renew(ctx, lease)
		if err != nil {
			return fmt.Errorf("renew the lease in Postgres: %w", err)
		}
		if !held {
			return errDeposed
		}
	}
	return nil
}

// renew starts its clock only after any save has finished, because a save locks the lease's row. To time out behind a
// save of many lanes would end the term, and so undo the save.
func (t *term) renew(ctx context.Context, lease catalog.Lease) (held bool, err error) {
	t.saving.Lock()
	defer t.saving.Unlock()
	ctx, cancel := t.boundPostgres(ctx)
	defer cancel()
	return lease.Renew(ctx)
}

// watchRedis ends the term when Redis as a whole is out of reach, since a standby may still reach it.
func (r *Relay) watchRedis(ctx context.Context) error {
	for r.dozer.rest(ctx, pingingRedis, pause.OnBeat(r.Timings.RedisPing)) {
		if err := r.Redis.Ping(ctx); err != nil {
			return fmt.Errorf("reach Redis: %w", err)
		}
	}
	return nil
}

// showPresence shows the streams' other sources that this one has a relay. The lifetime leaves time for a takeover.
func (t *term) showPresence(ctx context.Context) {
	for ctx.Err() == nil {
		// If Redis is down or full, that is reported by other means.
		_ = window.ShowPresence(ctx, t.redis, t.source, 3*t.Timings.RelayLease)
		pause.For(ctx, pause.OnBeat(t.Timings.RelayLease))
	}
}

// watchMemory gives warning before Redis refuses writes.
func (t *term) watchMemory(ctx context.Context) {
	isFirstLook := true
	var evictedBefore int64
	for ctx.Err() == nil {
		nodes, _ := t.Redis.Nodes(ctx) // Where an ACL denies INFO, the first refused write has to serve as the warning.
		var evicted int64
		for _, node := range nodes {
			evicted += node.EvictedKeys
		}
		t.memory.Store(&lane.Memory{
			NearlyFull: slices.ContainsFunc(nodes, redisrun.Node.Short),
			Evicting:   !isFirstLook && evicted > evictedBefore,
		})
		isFirstLook = false
		evictedBefore = evicted
		t.dozer.rest(ctx, watchingMemory, pause.OnBeat(t.Timings.MemoryPoll))
	}
}

// The longest waits between two scans of the delayed events from the first. A scan that has moved events was slow
// because of those, so its duration says nothing about what the next one will cost.
const (
	rescanAfterNothing = time.Minute
	rescanAfterEvents  = time.Second
)

// promoteDelayed moves the delayed events that have fallen due into the outbox. It goes on from the last event that it
// moved. An event that commits after its time may lie before that one, so the cursor also goes back to the first.
func (r *Relay) promoteDelayed(ctx context.Context) {
	var cursor pg.Cursor[batchlog.Promoted]
	var last batchlog.Promoted

	promoteSome := func(ctx context.Context) (more bool, err error) {
		err = cursor.Advance(func(after batchlog.Promoted) (batchlog.Promoted, error) {
			cursor.MostWait = rescanAfterNothing
			promoted, err := batchlog.Promote(ctx, r.DB, after)
			if err != nil {
				return last, err
			}
			r.logRepeatedIDs(promoted)
			if len(promoted) > 0 {
				cursor.MostWait = rescanAfterEvents
				last = promoted[len(promoted)-1]
				more = true
			}
			return last, nil
		})
		return more, err
	}
	retrier := pause.Retrier{Log: r.Log, What: "release delayed events", Rest: r.dozer.restFor(promoting)}
	retrier.Repeat(ctx, r.Timings.DelayedPoll, r.Timings.PostgresSilence, promoteSome)
}

func (r *Relay) logRepeatedIDs(promoted []batchlog.Promoted) {
	for _, event := range promoted {
		if event.SentAs == "" {
			r.Log.Warn("a delayed event is sent only once: the outbox has the same event", "event_id", event.EventID)
		} else if event.SentAs != event.EventID {
			r.Log.Warn("a delayed event is sent under another id: a different event has taken its own",
				"event_id", event.EventID, "sent_as", event.SentAs)
		}
	}
}

// settleIDs moves on the id from which the sequencing of a backlog would start.
func (r *Relay) settleIDs(ctx context.Context) {
	settle := func(ctx context.Context) (more bool, err error) {
		return false, batchlog.SettleIDs(ctx, r.DB)
	}
	retrier := pause.Retrier{Log: r.Log, What: "note which ids are settled", Rest: r.dozer.restFor(settling)}
	retrier.Repeat(ctx, r.Timings.SettlePeriod, r.Timings.PostgresSilence, settle)
}

const (
	cleanupStepTimeout = time.Minute
	leastCleanupRest   = 50 * time.Millisecond
)

// cleanUp deletes the outbox's rows that are past the retention, and that no refill can need.
func (r *Relay) cleanUp(ctx context.Context) {
	cleanSome := func(ctx context.Context) (more bool, err error) {
		began := time.Now()
		more, err = batchlog.Clean(ctx, r.DB, r.Retention)
		if err != nil || !more {
			return false, err
		}
		// Rest for as long as the step took, which leaves the business most of the disk.
		rested := pause.For(ctx, max(time.Since(began), leastCleanupRest))
		return rested, nil
	}
	period := min(max(r.Retention/10, r.Timings.ShortestCleanup), r.Timings.LongestCleanup)
	retrier := pause.Retrier{Log: r.Log, What: "clean up the outbox", Rest: r.dozer.restFor(cleaningUp)}
	retrier.Repeat(ctx, period, cleanupStepTimeout, cleanSome)
}
