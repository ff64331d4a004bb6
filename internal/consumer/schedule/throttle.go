package schedule

import (
	"slices"
	"time"
)

// A throttle is a time in which the handler's service has asked not to be called, as with Retry-After.
// No event of the stream goes to a handler in that time, and no success ends it early.
type throttle struct {
	// since and until bound the latest wait that this replica was asked for. The request came with lastError,
	// for an event of eventType.
	since     time.Time
	until     time.Time
	lastError string
	eventType string
	// othersUntil is the end of the wait that the group's other replicas were asked for.
	othersUntil time.Time

	// lastAsker is the last key that asked for a wait, whether or not the whole stream then waited.
	lastAsker keyName
	// lastAskMattersUntil is when that request stops counting as evidence about the service.
	lastAskMattersUntil time.Time
}

// end returns the time from which the stream may run again.
func (t *throttle) end() time.Time {
	if t.othersUntil.After(t.until) {
		return t.othersUntil
	}
	return t.until
}

// rememberAsker records a key's request for a wait. The request matters during the wait and for as long again,
// because a rate limiter lets some calls through after a wait before it refuses the next.
func (t *throttle) rememberAsker(who keyName, now time.Time, delay time.Duration) {
	endOfWait := now.Add(delay)
	t.lastAsker = who
	t.lastAskMattersUntil = endOfWait.Add(delay)
}

func (in Told) apply(s *Scheduler) {
	s.streams[in.Stream].throttle.othersUntil = in.Until
}

// asksForThrottle reports whether the service is unavailable and has said for how long.
func (o Outcome) asksForThrottle() bool {
	return o.Kind == Unavailable && o.Asked && o.Delay > 0
}

// throttleIfAsked makes the whole stream wait if a failure asks for that, unless it seems to concern only its own key.
func (s *Scheduler) throttleIfAsked(f failure) {
	if !f.asksForThrottle() {
		return
	}
	st := f.queue.stream
	// A key that asks again, after others have succeeded or after it was parked, says nothing about the service.
	asksAgain := f.history.tries.Strikes > 0 && (f.history.place == Parked || f.streamWorked)
	if !asksAgain || s.othersSeemThrottled(st, f.key) {
		s.throttleStream(st, f.eventType.name, f.Outcome)
	}
	st.throttle.rememberAsker(f.key, s.now, f.Delay)
}

// othersSeemThrottled reports whether the wait that a key asks for seems to concern other keys too: another key has
// asked recently, or other keys with strikes are about to run. A single key that keeps asking concerns no other.
func (s *Scheduler) othersSeemThrottled(st *stream, who keyName) bool {
	if who == st.throttle.lastAsker {
		return false
	}
	anotherAskedRecently := s.now.Before(st.throttle.lastAskMattersUntil)
	nextRetry := st.retries.first()
	return anotherAskedRecently || (nextRetry != nil && nextRetry.head().readHistory().tries.Strikes > 0)
}

// throttleStream makes the whole stream wait for the outcome's delay. It never shortens a wait.
func (s *Scheduler) throttleStream(st *stream, typeName string, o Outcome) {
	t := &st.throttle
	until := s.now.Add(o.Delay)
	if !until.After(t.until) {
		return
	}
	isNewWait := !s.now.Before(t.until)
	if isNewWait {
		t.since = s.now
	}
	t.until = until
	t.eventType = typeName
	t.lastError = o.Error

	// A key without strikes goes first afterwards. If only one tenant is throttled, the others then wait only once.
	st.troubled.goesNext = false
}

// throttleAfterBatch keeps a wait that was asked for in a job of several events. If such a job fails as a whole, no
// event gets a strike, so the request would otherwise be lost.
func (s *Scheduler) throttleAfterBatch(job *runningJob, outcomes []Outcome) {
	if len(outcomes) < 2 {
		return
	}
	i := slices.IndexFunc(outcomes, Outcome.asksForThrottle)
	if i >= 0 {
		s.throttleStream(job.stream, job.firstType, outcomes[i])
	}
}
