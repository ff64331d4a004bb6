package schedule

import (
	"slices"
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

// A failure is a try that went wrong, when no other event of its job can have caused that.
type failure struct {
	Outcome
	queue     *keyQueue
	history   *history
	eventType *eventType
	key       keyName
	began     time.Time
	wasProbe  bool
	// typeWorked means that its type has worked since the event's previous try. It is false at a first try.
	typeWorked bool
	// streamWorked is the same for any type of the stream.
	streamWorked bool
}

// blame decides what an outcome costs a key's oldest event, when no other event can have caused it.
func (s *Scheduler) blame(job *runningJob, q *keyQueue, it *item, o Outcome) {
	h := it.editHistory()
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
	default:
		f := describeFailure(job, q, it, o)
		h.excuses = excuses{}
		h.lastTry = s.stamp()
		h.markTrouble(s.now)
		s.throttleIfAsked(f)
		s.judge(f)
	}
}

func describeFailure(job *runningJob, q *keyQueue, it *item, o Outcome) failure {
	f := failure{
		Outcome:   o,
		queue:     q,
		history:   it.history,
		eventType: q.stream.trackType(it.eventType),
		key:       nameOfKey(q.key, it),
		began:     job.began,
		wasProbe:  job.isProbe,
	}
	if previousTry := it.history.lastTry; !previousTry.IsZero() {
		f.typeWorked = f.eventType.workedAt.After(previousTry)
		f.streamWorked = q.stream.workedAt.After(previousTry)
	}
	return f
}

// judge decides whether a failure uses an attempt. It does only if there is evidence against the event itself: its type
// has worked since its previous try, or too few other keys are failing.
func (s *Scheduler) judge(f failure) {
	switch {
	case f.Kind == Permanent, f.Abandoned:
		s.useAttempt(f, notRefundable)
	case f.history.place == Dead:
		s.judgeLetter(f)
	case f.typeWorked:
		s.judgeAfterSuccess(f)
	default:
		s.judgeWithoutSuccess(f)
	}
}

// judgeAfterSuccess is for an event that has failed although its type has worked since its previous try.
func (s *Scheduler) judgeAfterSuccess(f failure) {
	s.recordFailure(f)

	o := f.eventType.outage
	// The first try after an outage is free, since a service that has just come back may still refuse some calls.
	wasFreeTry := f.history.awaitsOutage() && !f.history.hasOwnTrouble()
	switch {
	case o != nil && (o.stopsUntried || f.wasProbe):
		s.failInOutage(f) // The type has stopped working again.
	case f.Kind == Unavailable, f.wasProbe, wasFreeTry:
		s.strike(f)
	default:
		s.useAttempt(f, notRefundable)
	}
}

// judgeWithoutSuccess is for an event's first failure, and for a later one if its type has not worked in between.
func (s *Scheduler) judgeWithoutSuccess(f failure) {
	isNewKey := !slices.Contains(f.eventType.failing.names(), f.key)
	s.recordFailure(f)
	s.updateOutage(f)

	switch {
	case f.eventType.outage != nil:
		s.failInOutage(f)
	case f.Kind == Unavailable, f.wasProbe:
		s.strike(f)
	default:
		// It may be among the first to meet an outage.
		s.useAttempt(f, refundable)
		if isNewKey {
			s.reprieveIfLast(f)
		}
	}
}

// failInOutage makes the event wait for the end of its type's outage, or for as long as the handler has asked.
func (s *Scheduler) failInOutage(f failure) {
	h := f.history
	o := f.eventType.outage
	o.lastError = f.Error
	if f.Asked {
		// The event waits for a time, not for the outage. Status must go on showing the outage until it has been loaded.
		o.keptUntil = s.now.Add(min(f.Delay+2*loadPeriod, longestKept))
		h.tries = refunded(h.tries)
		s.strike(f)
		return
	}
	tries := triesToAwait(h.tries, o)
	tries.Error = f.Error
	tries.Running = ""
	h.saveForRetry(tries, FreeTry)
}

// strike makes the event wait alone, for longer each time, at the cost of no attempt.
func (s *Scheduler) strike(f failure) {
	before := f.history.tries
	tries := wire.Tries{
		Failures:    before.Failures,
		Refundable:  before.Refundable,
		Strikes:     before.Strikes + 1,
		Error:       f.Error,
		Due:         s.now.Add(s.policy.Probe.After(before.Strikes + 1)),
		DueWasAsked: f.Asked,
	}
	if f.typeWorked {
		tries.Refundable = 0 // No outage explains its earlier failures.
	}
	if f.Asked {
		tries.Due = s.now.Add(f.Delay)
	}
	f.history.saveForRetry(tries, FreeTry)
}

// A refundability says whether an outage that is noticed later takes back an attempt.
type refundability bool

const (
	refundable refundability = true
	// notRefundable also makes the event's earlier failures final.
	notRefundable refundability = false
)

// useAttempt uses up one of the event's attempts. The failure counts once it has been saved.
func (s *Scheduler) useAttempt(f failure, refund refundability) {
	h := f.history
	tries := wire.Tries{Failures: h.tries.Failures + 1, Error: f.Error, Due: s.now}
	if refund == refundable {
		tries.Refundable = h.tries.Refundable + 1
	}
	if f.Kind == Permanent || h.isLastAttempt(tries.Failures, s.policy.MaxAttempts) {
		h.giveUp(tries)
		return
	}

	delay := f.Delay
	if !f.Asked {
		delay = s.policy.Backoff(tries.Failures)
	}
	tries.Due = s.now.Add(delay)
	tries.DueWasAsked = f.Asked
	h.saveForRetry(tries, UsedAttempt)
}

// judgeLetter deals with the failed retry of a dead letter. That says nothing about its type, since it failed before.
func (s *Scheduler) judgeLetter(f failure) {
	h := f.history
	if f.Kind != Unavailable {
		s.useAttempt(f, notRefundable)
		return
	}
	s.strike(f)
	// A letter has no place in which to save a wait.
	h.markSaved()
	if s.waitsTooLong(h) {
		// It must not keep its key's entries waiting for ever, so its retry ends here.
		h.giveUp(h.tries)
	}
}
