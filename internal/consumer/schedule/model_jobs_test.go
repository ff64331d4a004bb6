package schedule

import (
	"slices"
	"time"

	"github.com/tailpost/tailpost/internal/wire"
)

func (m *model) endAnyJob() {
	m.endJob(m.dice.IntN(len(m.jobs)))
}

// endJob carries out one of the running jobs, as the executor and the store would, and tells the scheduler.
func (m *model) endJob(i int) {
	job := m.jobs[i]
	m.jobs = slices.Delete(m.jobs, i, i+1)

	var outcomes []Outcome
	switch {
	case !m.calm && m.oneIn(12):
		interruption := Outcome{Kind: pickAtRandom(m.dice, []Kind{Outage, Busy, NotRun})}
		outcomes = slices.Repeat([]Outcome{interruption}, len(job.Events))
	case job.Action == Handle:
		outcomes = m.handle(job)
		m.recordWaitRequest(job, outcomes)
	case job.Action == Park:
		outcomes = m.park(job)
	case job.Action == SaveTries:
		outcomes = []Outcome{{Kind: m.saveTries(job)}}
	case job.Action == Bury:
		outcomes = []Outcome{{Kind: m.bury(job.Events[0])}}
	}
	m.step(Ended{Job: job.ID, Outcomes: outcomes})
}

// claim says whether Postgres lets the event run. If it does not, claim returns the event's outcome.
func (m *model) claim(e Event) (refusal Kind, mayRun bool) {
	event := m.eventOf(e)
	key := event.key
	switch {
	case e.Place == Dead && event.isLetter:
		return NotRun, true
	case e.Place == Parked && (!key.waits || key.heldBy != nil):
		return Waits, false
	case e.Place == Parked && slices.Contains(key.parked, event):
		return NotRun, true
	case event.recorded:
		return Duplicate, false
	case key.waits:
		return Waits, false
	default:
		return NotRun, true
	}
}

func (m *model) handle(job Job) []Outcome {
	outcomes := make([]Outcome, len(job.Events))
	// called has the indexes of the events that reach the handler.
	var called []int
	for i, e := range job.Events {
		m.eventOf(e).tries.Running = ""
		refusal, mayRun := m.claim(e)
		if mayRun {
			called = append(called, i)
		} else {
			outcomes[i].Kind = refusal
		}
	}
	if len(called) == 0 {
		return outcomes
	}
	called, failure := m.callHandler(job, called)
	if failure == nil {
		for _, i := range called {
			m.commit(job.Events[i])
			outcomes[i].Kind = Done
		}
		return outcomes
	}

	// The transaction is rolled back. A duplicate is not proved by a transaction that did not commit.
	for i := range outcomes {
		if outcomes[i].Kind == Duplicate {
			outcomes[i].Kind = NotRun
		}
	}
	if m.policy.Shared {
		called = called[len(called)-1:] // Only the last call failed.
	}
	for _, i := range called {
		m.eventOf(job.Events[i]).failedTries++
		outcomes[i] = *failure
	}
	return outcomes
}

// callHandler returns the indexes of the events for which the handler is called, and its failure if it fails.
func (m *model) callHandler(job Job, claimed []int) (called []int, failure *Outcome) {
	if m.failureOf != nil {
		for n, i := range claimed {
			failure = m.failureOf(m.eventOf(job.Events[i]))
			if failure != nil && m.policy.Shared {
				return claimed[:n+1], failure
			}
			if failure != nil {
				return claimed, failure
			}
		}
		return claimed, nil
	}

	called = claimed
	if m.policy.Shared {
		// A shared transaction may end after any call.
		called = claimed[:1+m.dice.IntN(len(claimed))]
	}
	if m.calm || (!m.serviceIsDown && !m.oneIn(3)) {
		return called, nil
	}
	return called, new(m.randomFailure())
}

func (m *model) randomFailure() Outcome {
	kinds := []Kind{Failed, Failed, Permanent, Conflict, Disconnected, Unavailable, Unavailable, Unavailable}
	failure := Outcome{Kind: pickAtRandom(m.dice, kinds), Error: "the handler failed"}
	if m.oneIn(3) {
		failure.Asked = true
		failure.Delay = m.upTo(6 * time.Second)
	}
	return failure
}

// recordWaitRequest works out when the stream must stand still: once a key asks for a wait during another key's.
func (m *model) recordWaitRequest(job Job, outcomes []Outcome) {
	i := slices.IndexFunc(outcomes, func(o Outcome) bool { return o.Kind == Unavailable && o.Delay > 0 })
	if i < 0 {
		return
	}
	st := m.streams[job.Stream]
	key := m.eventOf(job.Events[i]).key
	until := m.now.Add(outcomes[i].Delay)

	isBatch := len(outcomes) > 1
	isSecondKey := key != st.lastAsker && m.now.Before(st.lastAskerUntil)
	if (isBatch || isSecondKey) && until.After(st.throttledUntil) {
		st.throttledUntil = until
	}
	st.lastAsker = key
	st.lastAskerUntil = until
	if isBatch {
		st.lastAskerUntil = time.Time{} // It is not known which of the batch's keys asked.
	}
}

func (m *model) commit(e Event) {
	if e.Place == Dead {
		m.removeLetter(m.eventOf(e))
		return
	}
	m.finish(m.eventOf(e))
}

func (m *model) wantOldest(event *modelEvent, does string) {
	unfinished := event.key.unfinished
	if len(unfinished) == 0 || unfinished[0] != event {
		m.t.Fatalf("event %v %s, but is not the oldest unfinished event of its key", event.entry, does)
	}
}

// finish records an entry or a parked event as applied or dead.
func (m *model) finish(event *modelEvent) {
	m.wantOldest(event, "finishes")
	event.recorded = true
	key := event.key
	key.unfinished = key.unfinished[1:]
	if len(key.parked) > 0 {
		key.parked = key.parked[1:]
	}
	key.endWaitIfIdle()
}

func (k *modelKey) endWaitIfIdle() {
	if len(k.parked) == 0 && k.heldBy == nil {
		k.waits = false
	}
}

func (m *model) removeLetter(event *modelEvent) {
	event.isLetter = false
	event.retryAsked = false
	key := event.key
	if key.heldBy == event {
		key.heldBy = nil
		key.setDue(m.now)
		key.endWaitIfIdle()
	}
}

func (m *model) saveTries(job Job) Kind {
	e := job.Events[0]
	event := m.eventOf(e)
	switch e.Place {
	case Dead:
		m.want(job.Last, "a retried letter gets a second attempt")
		event.retryAsked = false
	case Parked:
		m.wantOldest(event, "fails")
		event.key.setWait(m.now, e)
	case InStream:
		if event.key.shard.lost {
			return NotRun // Redis refuses the writes of a deposed owner.
		}
		// An entry that arrived with a rival's mark is blamed unseen, even if the rival went on to finish it.
		if !event.recorded {
			m.wantOldest(event, "fails")
		}
	}
	event.tries = e.Tries
	return Done
}

func (m *model) bury(e Event) Kind {
	refusal, mayRun := m.claim(e)
	if !mayRun {
		return refusal
	}
	event := m.eventOf(e)
	m.finish(event)
	event.isLetter = true
	m.letters = append(m.letters, event)
	event.tries = wire.Tries{Failures: e.Tries.Failures, Error: e.Tries.Error}
	if m.holdsKeys && event.key.name != "" {
		event.key.waits = true
		event.key.heldBy = event
	}
	return Done
}

func (m *model) park(job Job) []Outcome {
	m.want(m.policy.CanPark, "a consumer without a database parks")
	outcomes := make([]Outcome, len(job.Events))
	for i, e := range job.Events {
		event := m.eventOf(e)
		key := event.key
		if !key.waits && !e.Tries.Due.IsZero() {
			key.waits = true
			key.setDue(m.now)
			if !event.recorded {
				m.wantOldest(event, "starts its key's wait")
				key.setWait(m.now, e)
			}
		}
		switch {
		case !key.waits:
			outcomes[i].Kind = Free
		case event.recorded:
			outcomes[i].Kind = Duplicate
		default:
			key.parked = append(key.parked, event)
			event.recorded = true
			event.tries = e.Tries
			outcomes[i].Kind = Done
		}
	}
	for _, e := range job.Events {
		m.eventOf(e).key.endWaitIfIdle()
	}
	return outcomes
}
