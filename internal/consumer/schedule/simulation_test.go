package schedule

import (
	"math/rand/v2"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/tailpost/tailpost/internal/wire"
)

// How long things take in a simulation.
const (
	simulatedCall  = 5 * time.Millisecond
	simulatedWrite = 2 * time.Millisecond
	simulatedLoad  = 3 * time.Millisecond
)

// A simulation is a model in which nothing goes wrong but the handler, and in which everything takes a set time.
// It has one stream of one shard, and the default timers.
type simulation struct {
	*model
	stream *modelStream
	shard  *modelShard
	keys   map[string]*modelKey

	// fails says whether the handler fails on an event. Its failure is of the kind failsAs, and takes failureTakes.
	fails        func(*modelEvent) bool
	failsAs      Kind
	failureTakes time.Duration
	successTakes time.Duration
	// asksFor, unless zero, is the wait that each failure asks for.
	asksFor time.Duration

	// calls has the start of each call of the handler that has failed.
	calls []time.Time
	// running has the jobs that have begun, by id.
	running    map[int]simulatedJob
	loadEndsAt time.Time
}

type simulatedJob struct {
	endsAt time.Time
	// failing has its events on which the handler fails. That is settled when the job begins.
	failing []*modelEvent
}

// newSimulation returns a simulation of an ordinary handler, unless change makes it another kind.
func newSimulation(t *testing.T, change func(*Policy)) *simulation {
	t.Helper()
	waits := []time.Duration{time.Second, 5 * time.Second, 30 * time.Second, 300 * time.Second}
	policy := Policy{
		Timings:     wire.DefaultTimings(),
		Streams:     1,
		Workers:     16,
		Batch:       1,
		MaxAttempts: 5,
		Backoff:     func(attempt int) time.Duration { return waits[attempt-1] },
		CanPark:     true,
		Events:      500_000,
		Bytes:       64 << 20,
	}
	if change != nil {
		change(&policy)
	}

	shard := &modelShard{}
	stream := &modelStream{shards: []*modelShard{shard}}
	s := &simulation{
		model: &model{
			t:         t,
			dice:      rand.New(rand.NewPCG(1, 0)),
			policy:    policy,
			scheduler: New(policy),
			now:       epoch,
			calm:      true,
			isLarge:   true,
			holdsKeys: policy.CanPark,
			streams:   []*modelStream{stream},
		},
		stream:       stream,
		shard:        shard,
		keys:         map[string]*modelKey{},
		fails:        func(*modelEvent) bool { return false },
		failsAs:      Failed,
		failureTakes: simulatedCall,
		successTakes: simulatedCall,
		running:      map[int]simulatedJob{},
	}
	s.takeShards()
	return s
}

// write adds an event for each of so many keys, whose names begin with the prefix.
func (s *simulation) write(prefix, eventType string, keys int) []*modelEvent {
	var written []*modelEvent
	for number := range keys {
		key := s.keyNamed(prefix + strconv.Itoa(number))
		event := &modelEvent{key: key, eventType: eventType, entry: wire.EntryID{Seq: uint64(len(s.events))}}
		s.events = append(s.events, event)
		key.unfinished = append(key.unfinished, event)
		s.shard.entries = append(s.shard.entries, event)
		written = append(written, event)
	}
	return written
}

// keyNamed returns the key, whose id begins with the name. Where replicas compete, each event has a key of its own.
func (s *simulation) keyNamed(name string) *modelKey {
	key := &modelKey{name: name, id: name, shard: s.shard}
	if s.policy.Competing {
		key = &modelKey{id: name + "/" + strconv.Itoa(len(s.events)), shard: s.shard}
	}
	if known := s.keys[key.id]; known != nil {
		return known
	}
	s.keys[key.id] = key
	s.stream.keys = append(s.stream.keys, key)
	return key
}

// restart kills the process, and starts another.
func (s *simulation) restart() {
	s.scheduler = New(s.policy)
	s.jobs = nil
	s.loads = nil
	s.loadEndsAt = time.Time{}
	clear(s.running)
	*s.shard = modelShard{entries: s.shard.entries}
	s.takeShards()
	s.countParked(s.stream)
}

func (s *simulation) runFor(duration time.Duration) {
	s.runUntil(duration, func() bool { return false })
}

// runUntilFinished returns how long it takes until the events are applied or dead. It gives up after the limit.
func (s *simulation) runUntilFinished(limit time.Duration, events []*modelEvent) time.Duration {
	return s.runUntil(limit, func() bool {
		for len(events) > 0 && events[0].isFinished() {
			events = events[1:]
		}
		return len(events) == 0
	})
}

func (e *modelEvent) isFinished() bool {
	return !slices.Contains(e.key.unfinished, e)
}

func (s *simulation) runUntil(limit time.Duration, isDone func() bool) time.Duration {
	began := s.now
	end := began.Add(limit)
	turnsNow := 0
	for s.now.Before(end) && !isDone() {
		s.plan()
		s.beginJobs()
		before := s.now
		s.advance(end)

		turnsNow++
		if s.now.After(before) {
			turnsNow = 0
		}
		s.want(turnsNow < 10_000, "the scheduler spins")
	}
	return s.now.Sub(began)
}

// beginJobs settles when the newly planned jobs and loads will end.
func (s *simulation) beginJobs() {
	for _, job := range s.jobs {
		if _, hasBegun := s.running[job.ID]; !hasBegun {
			s.running[job.ID] = s.beginJob(job)
		}
	}
	if len(s.loads) > 0 && s.loadEndsAt.IsZero() {
		s.loadEndsAt = s.now.Add(simulatedLoad)
	}
}

func (s *simulation) beginJob(job Job) simulatedJob {
	if job.Action != Handle {
		return simulatedJob{endsAt: s.now.Add(simulatedWrite)}
	}
	var failing []*modelEvent
	for _, e := range job.Events {
		if _, mayRun := s.claim(e); mayRun && s.fails(s.eventOf(e)) {
			failing = append(failing, s.eventOf(e))
		}
	}
	if len(failing) == 0 {
		return simulatedJob{endsAt: s.now.Add(s.successTakes)}
	}
	s.calls = append(s.calls, s.now)
	return simulatedJob{endsAt: s.now.Add(s.failureTakes), failing: failing}
}

// advance does the next thing that can happen now. If there is none, it moves the time on, but not beyond the end.
func (s *simulation) advance(end time.Time) {
	if count := s.scheduler.ReadCount(0); count > 0 && s.shard.cursor < len(s.shard.entries) {
		s.read(s.shard, count)
		return
	}
	next := Plan{Wake: end}
	if !s.wake.IsZero() {
		next.wakeBy(s.wake)
	}
	if len(s.loads) > 0 {
		if !s.loadEndsAt.After(s.now) {
			s.loadEndsAt = time.Time{}
			s.answerLoad()
			return
		}
		next.wakeBy(s.loadEndsAt)
	}
	for i, job := range s.jobs {
		running := s.running[job.ID]
		if !running.endsAt.After(s.now) {
			s.finishJob(i, running)
			return
		}
		next.wakeBy(running.endsAt)
	}
	if next.Wake.After(s.now) {
		s.now = next.Wake
	}
}

func (s *simulation) finishJob(index int, running simulatedJob) {
	delete(s.running, s.jobs[index].ID)
	s.failureOf = func(event *modelEvent) *Outcome {
		if !slices.Contains(running.failing, event) {
			return nil
		}
		return &Outcome{Kind: s.failsAs, Error: "it failed", Asked: s.asksFor > 0, Delay: s.asksFor}
	}
	s.endJob(index)
}

// callsSince counts the failed calls of the handler that began at that time or later.
func (s *simulation) callsSince(since time.Time) int {
	first, _ := slices.BinarySearchFunc(s.calls, since, time.Time.Compare)
	return len(s.calls) - first
}

// attemptsUsed adds up the failures that are saved.
func (s *simulation) attemptsUsed() int {
	used := 0
	for _, event := range s.events {
		used += event.tries.Failures
	}
	return used
}
