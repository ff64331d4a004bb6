package schedule

import (
	"time"

	"github.com/tailpost/tailpost/internal/wire"
)

// How often in one attempt an event is excused for each cause. The next time, it counts as a failure.
const (
	maxConflicts   = 50
	maxDisconnects = 3
)

// How long an event that is excused steps aside.
const (
	waitAfterConflict   = 20 * time.Millisecond
	waitAfterDisconnect = 100 * time.Millisecond
	waitAfterBusy       = time.Second
)

// blame decides what an outcome costs a key's oldest event, when no other event can have caused it: nothing but a
// short wait, a strike, or an attempt.
func (s *Scheduler) blame(q *keyQueue, h *history, o Outcome) {
	switch {
	case o.Kind == Busy:
		h.excuses.notBefore = s.now.Add(waitAfterBusy)
	case o.Kind == Conflict && h.excuses.conflicts < maxConflicts:
		h.excuses.conflicts++
		// The waits must differ, or the rivals would meet again. The job counter stands in for a random number.
		jitter := time.Duration(s.lastJobID%8) * time.Millisecond
		h.excuses.notBefore = s.now.Add(waitAfterConflict + jitter)
	case o.Kind == Disconnected && h.excuses.disconnects < maxDisconnects:
		h.excuses.disconnects++
		h.excuses.notBefore = s.now.Add(waitAfterDisconnect)
	case o.Kind == Unavailable:
		s.strike(q, h, o)
	default:
		s.fail(h, o)
	}
}

// fail uses up one of the event's attempts. The failure counts once it has been saved.
func (s *Scheduler) fail(h *history, o Outcome) {
	h.excuses = excuses{}
	tries := wire.Tries{Failures: h.tries.Failures + 1, Error: o.Error, Due: s.now}
	if o.Kind == Permanent || h.isLastAttempt(tries.Failures, s.policy.MaxAttempts) {
		h.giveUp(tries)
		return
	}

	delay := o.Delay
	if !o.Asked {
		delay = s.policy.Backoff(tries.Failures)
	}
	tries.Due = s.now.Add(delay)
	h.markTrouble(s.now)
	h.saveForRetry(tries)
}

// strike makes an event wait that found the handler's service unavailable. That costs it no attempt. If the trouble
// seems to be the service's and not just this key's, the stream's other keys may have to wait too.
func (s *Scheduler) strike(q *keyQueue, h *history, o Outcome) {
	st := q.stream

	// A key that stays unavailable while others succeed says nothing about the service. Neither does a parked key with
	// strikes: keys are not parked for strikes while the breaker is open.
	othersSucceeded := st.breaker.successes > h.strikes.successesAtFirst
	isKeysOwnTrouble := h.state == struck && (h.place == Parked || othersSucceeded)

	if o.asksForThrottle() {
		who := askerOf(q)
		if !isKeysOwnTrouble || st.breaker.isOpen() || s.othersSeemThrottled(st, who) {
			s.throttleStream(st, o)
		}
		st.throttle.rememberAsker(who, s.now, o.Delay)
	}
	if !isKeysOwnTrouble {
		s.addWitness(q, o)
	}
	if st.breaker.isOpen() {
		st.breaker.lastError = o.Error
	}

	if h.state != struck {
		h.strikes.successesAtFirst = st.breaker.successes
	}
	h.markTrouble(s.now)
	h.addStrike(o, s.now.Add(s.probeWait(h.tries.Strikes+1, o)))

	switch {
	case h.place == Parked:
		// It waits in Postgres, which must learn its new due time.
		h.excuses.notBefore = time.Time{}
		h.saveForRetry(h.tries)
	case h.place == Dead && !st.breaker.isOpen() && s.waitsTooLong(st, h):
		// A letter cannot be parked, and must not keep its key's entries waiting for ever. Its retry ends here.
		h.excuses.notBefore = time.Time{}
		h.giveUp(h.tries)
	}
}
