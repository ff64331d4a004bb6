package schedule

import (
	"errors"
	"fmt"
	"slices"
)

// check returns an error if the scheduler's counters, lists and states disagree with the events that it has.
func (s *Scheduler) check() error {
	return errors.Join(s.checkJobs(), s.checkQueues(), s.checkTotals(), s.checkWorklists(), s.checkOutages())
}

// allQueues yields every key queue of the stream.
func (st *stream) allQueues(yield func(*keyQueue) bool) {
	for e := st.queues.Front(); e != nil; e = e.Next() {
		if !yield(keyQueueOf(e)) {
			return
		}
	}
}

// allItems yields every event of the queue.
func (q *keyQueue) allItems(yield func(*item) bool) {
	for _, items := range [][]item{q.loaded, q.entries} {
		for i := range items {
			if !yield(&items[i]) {
				return
			}
		}
	}
}

// entriesInMemory counts the stream's events, leaving out those that were loaded.
func (s *Scheduler) entriesInMemory(stream int) int {
	entries := 0
	for q := range s.streams[stream].allQueues {
		entries += len(q.entries)
	}
	return entries
}

func (s *Scheduler) checkJobs() error {
	if s.handlerJobs > s.policy.Workers {
		return fmt.Errorf("%d workers have %d jobs", s.policy.Workers, s.handlerJobs)
	}
	if s.handlerJobs+s.writeJobs != len(s.jobs) {
		return fmt.Errorf("%d jobs count as %d in handlers and %d others", len(s.jobs), s.handlerJobs, s.writeJobs)
	}
	return nil
}

// checkQueues checks that each queue is in exactly one job, worklist or heap, and that its events' states are possible.
func (s *Scheduler) checkQueues() error {
	uses := map[*keyQueue]int{}
	for _, job := range s.jobs {
		for _, q := range job.queues {
			uses[q]++
		}
	}
	for _, q := range s.sleepers {
		uses[q]++
	}
	for _, st := range s.streams {
		for q := range st.allQueues {
			count := uses[q]
			if q.worklist != nil {
				count++
			}
			if count != 1 || q.len() == 0 {
				return fmt.Errorf("key %q has %d events, and is in %d jobs, worklists and heaps", q.key, q.len(), count)
			}
			for it := range q.allItems {
				if h := it.history; h != nil && !h.hasPossibleState() {
					return fmt.Errorf("an event of key %q has an impossible state: %+v", q.key, *h)
				}
			}
		}
	}
	return nil
}

func (h *history) hasPossibleState() bool {
	if h.tries.Refundable < 0 || h.tries.Refundable > h.tries.Failures {
		return false
	}
	switch h.state {
	case savingTries:
		return h.place != Dead
	case savingLastTries:
		return h.place != Parked
	case burying:
		return h.place != Dead
	default:
		return h.state == stateToHandle(h.tries)
	}
}

func (s *Scheduler) checkTotals() error {
	shardEvents := map[*ownedShard]int{}
	for _, st := range s.streams {
		events := 0
		bytes := 0
		for q := range st.allQueues {
			for it := range q.allItems {
				events++
				bytes += it.fields.Size()
				shardEvents[it.shard]++
			}
		}
		if events != st.events || bytes != st.bytes {
			return fmt.Errorf("%d events of %d bytes count as %d of %d", events, bytes, st.events, st.bytes)
		}
	}
	for _, shard := range s.shards {
		if shard.events != shardEvents[shard] {
			return fmt.Errorf("shard %d has %d events, not %d", shard.ownership, shardEvents[shard], shard.events)
		}
	}
	return nil
}

func (s *Scheduler) checkWorklists() error {
	worklists := []*worklist{&s.toWrite}
	for _, st := range s.streams {
		worklists = append(worklists, &st.ready, &st.released, &st.retries, &st.probing.chosen, &st.toPark)
		for _, t := range st.inOutage {
			worklists = append(worklists, &t.outage.untried, &t.outage.tried)
		}
	}
	for _, st := range s.streams {
		for q := range st.allQueues {
			if q.worklist != nil && !slices.Contains(worklists, q.worklist) {
				return fmt.Errorf("key %q waits for an outage that has ended", q.key)
			}
		}
	}
	for _, w := range worklists {
		events := 0
		for e := w.queues.Front(); e != nil; e = e.Next() {
			events += keyQueueOf(e).len()
		}
		if events != w.events {
			return fmt.Errorf("a worklist's %d events count as %d", events, w.events)
		}
	}
	return nil
}

// checkOutages checks that no queue can go to a handler that has an outage to wait for, and that jobs are counted.
func (s *Scheduler) checkOutages() error {
	for _, st := range s.streams {
		for _, q := range slices.Concat(st.ready.all(), st.released.all(), st.retries.all()) {
			if st.outageToAwait(q.head()) != nil {
				return fmt.Errorf("key %q can run, although it has an outage to wait for", q.key)
			}
		}
		for _, t := range st.types {
			if (t.outage != nil) != slices.Contains(st.inOutage, t) {
				return fmt.Errorf("the stream and type %q disagree about its outage", t.name)
			}
		}

		probes := 0
		troubled := 0
		for _, job := range s.jobs {
			if job.stream == st && job.isProbe {
				probes++
			}
			if job.stream == st && job.isTroubled {
				troubled++
			}
		}
		if probes != st.probing.running || troubled != st.troubled.running {
			return fmt.Errorf("%d probes and %d troubled jobs count as %d and %d",
				probes, troubled, st.probing.running, st.troubled.running)
		}
	}
	return nil
}
