package schedule

import (
	"slices"
	"time"
)

// witnessesToOpen is how many keys must get a strike, with no success between, to open a stream's breaker.
const witnessesToOpen = 3

// A breaker is a stream's circuit breaker. It opens when the handler's service seems to be down for all keys.
// While it is open, the stream runs only probes: one event at a time, at growing intervals. Any success closes it.
type breaker struct {
	// openedAt is zero while the breaker is closed.
	openedAt time.Time
	// lastError is the handler's error at the latest strike while the breaker was open.
	lastError string
	// witnesses are the keys that have found the service unavailable since the last success.
	witnesses []*keyQueue
	// successes counts the jobs in which the handler has succeeded. It never goes down.
	successes int

	// failedTries counts the opening of the breaker, and each probe that has failed since.
	failedTries int
	nextProbeAt time.Time
	// probing means that a probe is running.
	probing bool

	// struckGoesNext makes keys with strikes and keys without take turns, whether the breaker is open or closed.
	// So a few keys of one broken tenant cannot pass for a service that is down for all.
	struckGoesNext bool
}

func (b *breaker) isOpen() bool {
	return !b.openedAt.IsZero()
}

// recordSuccess closes the breaker, and forgets the evidence against the service.
func (b *breaker) recordSuccess() {
	b.successes++
	b.openedAt = time.Time{}
	b.lastError = ""
	b.witnesses = nil
	b.failedTries = 0
	b.nextProbeAt = time.Time{}
}

// isTurnOfStruck reports whether the stream's next job is for a key with strikes.
func (st *stream) isTurnOfStruck() bool {
	if st.struck.isEmpty() {
		return false
	}
	return st.breaker.struckGoesNext || st.ready.isEmpty()
}

// addWitness counts a key's strike as evidence against the service, and opens the breaker if there is enough.
func (s *Scheduler) addWitness(q *keyQueue, o Outcome) {
	b := &q.stream.breaker
	if b.isOpen() || slices.Contains(b.witnesses, q) {
		return
	}
	b.witnesses = append(b.witnesses, q)
	if len(b.witnesses) < witnessesToOpen {
		return
	}
	b.openedAt = s.now
	b.failedTries = 1
	b.nextProbeAt = s.now.Add(s.probeWait(b.failedTries, o))
}

// chooseProbe returns the queue with which to probe the service now, or nil. If it is too early for a probe, it sets
// the plan to wake in time.
func (s *Scheduler) chooseProbe(plan *Plan, st *stream) *keyQueue {
	switch {
	case st.breaker.probing:
		return nil
	case s.now.Before(st.breaker.nextProbeAt):
		plan.wakeBy(st.breaker.nextProbeAt)
		return nil
	case st.isTurnOfStruck():
		return st.struck.first()
	default:
		// The newest key is the least likely to have the same trouble as those that failed.
		return st.ready.last()
	}
}

// probeWait returns how long to wait after so many tries of an unavailable service. The last try had this outcome.
func (s *Scheduler) probeWait(tries int, o Outcome) time.Duration {
	if o.asksForThrottle() {
		return o.Delay
	}
	return s.policy.Probe.After(tries)
}

// updateBreaker takes in the end of a handler's job. A success closes the breaker, and a failed probe delays the next.
func (s *Scheduler) updateBreaker(job *runningJob, outcomes []Outcome) {
	b := &job.stream.breaker
	if job.isProbe {
		b.probing = false
	}

	if hasKind(outcomes, Done) {
		wasOpen := b.isOpen()
		b.recordSuccess()
		if wasOpen {
			s.retryStruckNow(job.stream)
		}
		return
	}

	if !job.isProbe || !b.isOpen() {
		return
	}
	// A probe that never reached the service, such as a duplicate, has shown nothing. The next may then go at once.
	probe := outcomes[0]
	if probe.Kind.mayBeEventsFault() && probe.Kind != Busy {
		b.failedTries++
		b.nextProbeAt = s.now.Add(s.probeWait(b.failedTries, probe))
	}
}

// retryStruckNow ends the waits of the keys with strikes, since the service is back. A wait that was asked for stays.
func (s *Scheduler) retryStruckNow(st *stream) {
	s.relistAll(st, func(q *keyQueue) {
		h := q.head().history
		if h != nil && h.tries.Strikes > 0 && !h.strikes.dueWasAsked {
			h.tries.Due = s.now
		}
	})
}
