package consumerkit

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/tailpost/tailpost/internal/group"
	"github.com/tailpost/tailpost/internal/keyqueue"
	"github.com/tailpost/tailpost/internal/pause"
	"github.com/tailpost/tailpost/internal/wire"
)

const (
	// What a consumer holds in memory, over all its shards: entries up to a size, and ids beyond it.
	queueBytes = 8 << 20
	queueIDs   = 500_000
	// Competing consumers keep each entry alive by name, so they hold fewer.
	competingIDs = 5000

	ackBatch = 1000
	ackDelay = 20 * time.Millisecond
	// readAheadPace slows the search for other keys behind one that is busy, not failing.
	readAheadPace = 25 * time.Millisecond
	pollPeriod    = 50 * time.Millisecond
	cutOffAfter   = 10 * time.Second
)

// A shard runs one session. Its loop owns every field, and does no I/O: steps, waits and jobs
// each run in a goroutine and report back.
type shard struct {
	*Consumer
	session       *group.Session
	index, shards int

	queue *keyqueue.Queue
	// counted is this queue's part of the Consumer's queued.
	counted int
	// history has the unfinished entries that were inherited or have failed.
	history map[wire.EntryID]history
	// held has a competing consumer's unacknowledged entries.
	held map[wire.EntryID]bool
	acks []wire.EntryID

	jobs     int
	stepping bool
	waiting  bool
	// exhausted is set, to where to wait from, while there is nothing to read.
	exhausted string
	// skipKnown looks ids up by the page while they turn out to be processed, as after a refill.
	skipKnown bool
	lost      bool

	ackAt, choresAt, readAt, stepAt, workAt time.Time
	leaseUntil                              time.Time
	redisOutage, inboxOutage                *pause.Outage

	// reports carries what the loop is to do with the result of a goroutine.
	reports chan func()
}

type history struct {
	group.Tries
	// suspect means that it was pending when a process stopped, and may be why it did.
	suspect bool
	// excused counts the interruptions since the last failure that may have been its own doing.
	excused int
}

func (c *Consumer) newShard(session *group.Session, index, shards int) *shard {
	return &shard{
		Consumer: c, session: session, index: index, shards: shards,
		queue: keyqueue.New(max(queueBytes/shards, 1<<20)), history: map[wire.EntryID]history{}, held: map[wire.EntryID]bool{},
		skipKnown: true, leaseUntil: time.Now().Add(group.LeaseTime),
		redisOutage: c.outage("read from Redis"), inboxOutage: c.outage("apply events"),
		reports: make(chan func()),
	}
}

// run works until ctx ends, which it brings about itself if the session is lost.
func (s *shard) run(ctx context.Context, stop context.CancelFunc) {
	// Handlers get time to finish, and Redis a little more, to hear of it.
	working, cancel := outlive(ctx, s.cfg.ShutdownTimeout)
	defer cancel()
	talking, hangUp := context.WithCancel(context.WithoutCancel(ctx))
	defer hangUp()

	timer := time.NewTimer(0)
	defer timer.Stop()
	stopped := ctx.Done()
	for ctx.Err() == nil || s.jobs > 0 {
		s.count(s.queue.Len())
		now := time.Now()
		next := s.queue.Wake(now)
		if ctx.Err() == nil {
			s.startJobs(ctx, working, now)
		}
		timer.Reset(earliest(now, next, s.workAt, s.startIO(ctx, talking, now)).Sub(now))
		select {
		case report := <-s.reports:
			report()
		case <-timer.C:
		case <-stopped:
			stopped = nil
		}
		if s.lost {
			stop()
		}
	}

	defer time.AfterFunc(time.Second, hangUp).Stop()
	for s.stepping || s.waiting {
		(<-s.reports)()
	}
	s.handOver(talking)
	s.count(0)
}

func (s *shard) count(queued int) {
	s.queued.Add(int64(queued - s.counted))
	s.counted = queued
}

// earliest is the first of the times that is after now, and at most a second away.
func earliest(now time.Time, times ...time.Time) time.Time {
	first := now.Add(time.Second)
	for _, t := range times {
		if t.After(now) && t.Before(first) {
			first = t
		}
	}
	return first
}

func (s *shard) handOver(ctx context.Context) {
	if s.lost {
		return
	}
	// If either call fails, the lease expires and the recorded ids absorb the repeats.
	if _, err := s.session.Step(ctx, group.Step{Ack: s.acks}); err == nil {
		_ = s.session.Release(ctx, slices.Collect(maps.Keys(s.held)))
	}
}

func (s *shard) startJobs(ctx, working context.Context, now time.Time) {
	// An owner that may have been replaced would only get in its successor's way.
	for s.jobs < s.cfg.Concurrency && !now.Before(s.workAt) && now.Before(s.leaseUntil) {
		tickets := s.queue.Take(s.batchSize)
		if len(tickets) == 0 {
			return
		}
		j := job{Consumer: s.Consumer, session: s.session, tasks: make([]task, len(tickets))}
		for i, ticket := range tickets {
			j.tasks[i] = task{Ticket: ticket, name: entryName(ticket.ID, s.index, s.shards), history: s.history[ticket.ID]}
		}
		s.jobs++
		go func() {
			j.run(ctx, working)
			s.reports <- func() { s.jobEnded(&j) }
		}()
	}
}

func (s *shard) jobEnded(j *job) {
	s.jobs--
	for _, t := range j.tasks {
		if t.finished {
			s.queue.Done(t.Ticket)
			s.acknowledge(t.ID)
			continue
		}
		s.queue.PutBack(t.Ticket)
		if t.history != (history{}) {
			s.history[t.ID] = t.history
		}
	}
	s.skipKnown = s.skipKnown || j.sawDuplicate
	switch now := time.Now(); {
	case errors.Is(j.outage, group.ErrLost):
		s.lost = true
	case j.outage == nil:
		s.inboxOutage.Over()
	case !now.Before(s.workAt):
		s.workAt = now.Add(s.inboxOutage.Failed(j.outage))
		if s.inboxOutage.Lasted() > cutOffAfter {
			s.cutOff.Store(true)
		}
	}
}

// acknowledge comes after the commit. Dying between the two costs one redelivery, which the
// recorded id absorbs; the other order would lose the event.
func (s *shard) acknowledge(id wire.EntryID) {
	if len(s.acks) == 0 {
		s.ackAt = time.Now().Add(ackDelay)
	}
	s.acks = append(s.acks, id)
	delete(s.history, id)
}
