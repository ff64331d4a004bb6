package consumerkit

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/tailpost/tailpost/internal/group"
	"github.com/tailpost/tailpost/internal/keyqueue"
	"github.com/tailpost/tailpost/internal/pause"
)

// startIO begins a step or a wait if one is called for, and returns when next to look.
func (s *shard) startIO(ctx, talking context.Context, now time.Time) time.Time {
	if s.stepping || s.lost || now.Before(s.stepAt) {
		return s.stepAt
	}
	step := group.Step{Chores: !now.Before(s.choresAt)}
	if ctx.Err() == nil && !now.Before(s.readAt) && !now.Before(s.workAt) {
		step.Read = s.appetite()
	}
	acksDue := len(s.acks) >= ackBatch || len(s.acks) > 0 && !now.Before(s.ackAt)
	if step.Chores || acksDue || step.Read > 0 && s.exhausted == "" {
		s.startStep(talking, step, now)
	} else if step.Read > 0 && !s.waiting {
		s.startWait(ctx)
	}
	return earliest(now, s.choresAt, s.ackAt, s.readAt)
}

// appetite is how many entries to read now. It depends on what can be handled, not on what is
// held, so that up to queueIDs entries behind one key do not keep the other keys from being read.
func (s *shard) appetite() int {
	enough := 2 * s.cfg.Concurrency * s.batchSize
	if s.cfg.Unordered {
		// Whatever is read ahead is withheld from the competitors.
		if s.queue.Len() >= competingIDs+enough || s.queue.OverBudget() || s.queue.Runnable() > enough/2 {
			return 0
		}
		return min(enough-s.queue.Runnable(), 2000)
	}
	starved := s.jobs < s.cfg.Concurrency && s.queue.Runnable() == 0
	crowded := s.queued.Load() >= queueIDs && s.queue.Len() >= queueIDs/s.shards
	if crowded || s.queue.Runnable() >= max(enough, 128) || s.queue.OverBudget() && !starved {
		return 0
	}
	return min(max(2*s.batchSize, 256), 2000)
}

func (s *shard) startWait(ctx context.Context) {
	s.waiting = true
	after := s.exhausted
	go func() {
		blocked := s.waiters.TryAcquire(1)
		if blocked {
			blocked = s.session.Wait(ctx, after) == nil // the next step reports any trouble
			s.waiters.Release(1)
		}
		if !blocked {
			pause.For(ctx, pollPeriod)
		}
		s.reports <- func() { s.waiting, s.exhausted = false, "" }
	}()
}

// An arrival is an entry with what the queue needs to know of it.
type arrival struct {
	group.Entry
	key   string
	known bool
}

func (s *shard) startStep(ctx context.Context, step group.Step, began time.Time) {
	step.Ack, s.acks = s.acks, nil
	if step.Chores {
		s.choresAt = began.Add(min(time.Second, s.cfg.ClaimTimeout/4))
		step.KeepAlive = slices.Collect(maps.Keys(s.held))
	}
	s.stepping = true
	skipKnown := s.skipKnown
	go func() {
		page, err := s.session.Step(ctx, step)
		arrivals := s.examine(ctx, page.Entries, skipKnown)
		s.reports <- func() {
			s.stepping = false
			switch {
			case errors.Is(err, group.ErrLost):
				s.lost = true
			case err != nil:
				s.acks, s.choresAt = append(s.acks, step.Ack...), time.Time{}
				s.stepAt = time.Now().Add(s.redisOutage.Failed(fmt.Errorf("key %q: %w", s.session.Key, err)))
			default:
				s.redisOutage.Over()
				s.leaseUntil = began.Add(group.LeaseTime)
				s.stepEnded(step, page, arrivals, skipKnown)
			}
		}
	}()
}

// examine finds each entry's key and, if asked, whether it has been processed.
func (s *shard) examine(ctx context.Context, entries []group.Entry, skipKnown bool) []arrival {
	arrivals, ids := make([]arrival, len(entries)), make([]string, len(entries))
	for i, entry := range entries {
		arrivals[i].Entry = entry
		if len(entry.Fields) > 0 {
			m, _ := s.decode(entryName(entry.ID, s.index, s.shards), entry.Fields) // the job deals with a failure
			arrivals[i].key, ids[i] = m.Key, m.ID
		}
	}
	if skipKnown && len(entries) > 0 {
		found, _ := s.inbox.Known(ctx, ids) // only a shortcut: each claim checks again
		known := set(found)
		for i := range arrivals {
			arrivals[i].known = known[ids[i]]
		}
	}
	return arrivals
}

func (s *shard) stepEnded(step group.Step, page group.Page, arrivals []arrival, lookedUp bool) {
	for _, a := range arrivals {
		s.admit(a)
	}
	for _, id := range step.Ack {
		delete(s.held, id)
	}
	if lookedUp && len(arrivals) > 0 {
		s.skipKnown = slices.ContainsFunc(arrivals, func(a arrival) bool { return a.known })
	}
	if step.Read > 0 {
		s.exhausted = page.Exhausted
	}
	if len(arrivals) > 0 && s.queue.OverBudget() && s.queue.Runnable() == 0 {
		s.readAt = time.Now().Add(readAheadPace)
	}
}

func (s *shard) admit(a arrival) {
	if s.cfg.Unordered {
		if s.held[a.ID] {
			return // our own keep-alive was late
		}
		s.held[a.ID], a.key = true, ""
	}
	switch {
	case len(a.Fields) == 0:
		s.telemetry.trimmed(s.session.Key, a.ID)
		s.acknowledge(a.ID)
	case a.known:
		s.telemetry.count(duplicate, 1)
		s.acknowledge(a.ID)
	default:
		if a.Inherited {
			s.history[a.ID] = history{Tries: a.Tries, suspect: true}
		}
		s.queue.Add(a.key, keyqueue.Item{ID: a.ID, Fields: a.Fields, Due: a.Tries.Due, Alone: a.Tries != group.Tries{}})
	}
}
