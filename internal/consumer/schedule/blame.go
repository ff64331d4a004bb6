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
	// typeWorked and streamWorked mean that, since the event's previous try, its type has been shown to work, and that
	// an event of any type has succeeded. Both are false at a first try.
	typeWorked   bool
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
		f.typeWorked = f.eventType.clearedAt.After(previousTry)
		f.streamWorked = q.stream.lastSuccess.After(previousTry)
	}
	return f
}

// judge decides whether a failure uses an attempt. It does only if there is evidence against the event itself: its type
// has worked since its previous try, or too few other keys are failing.
func (s *Scheduler) judge(f failure) {
	h := f.history
	t := f.eventType
	switch {
	case f.Kind == Permanent, f.Abandoned:
		s.useAttempt(f, 0)
		return
	case h.place == Dead:
		s.judgeLetter(f)
		return
	}

	isNewKey := !slices.Contains(t.failing, f.key)
	recordFailingKey(f)
	if !f.typeWorked {
		s.updateOutage(f)
	}

	switch {
	case t.outage != nil && (t.outage.stopsUntried || f.wasProbe || !f.typeWorked):
		s.failInOutage(f)
	case f.Kind == Unavailable, f.wasProbe:
		s.strike(f)
	case f.typeWorked && h.awaitsOutage() && !h.hasOwnTrouble():
		// This was its free try after an outage, when a service that has just come back may still refuse some calls.
		s.strike(f)
	case f.typeWorked:
		s.useAttempt(f, 0)
	default:
		// It may be among the first to meet an outage.
		s.useAttempt(f, h.tries.Refundable+1)
		if isNewKey {
			s.reprieveIfLast(f)
		}
	}
}

// recordFailingKey counts the failure's key as evidence of an outage.
func recordFailingKey(f failure) {
	st := f.queue.stream
	t := f.eventType
	st.failing = st.failing.with(f.key)
	t.failing = t.failing.with(f.key)
	if !f.streamWorked {
		t.unexplainedAt = f.history.lastTry
		t.unexplainedError = f.Error
	}
	if !f.typeWorked && !f.history.hasOwnTrouble() {
		t.newlyFailing = t.newlyFailing.with(f.key)
	}
}

// updateOutage begins or widens the outage that a failure shows, if it shows one.
func (s *Scheduler) updateOutage(f failure) {
	st := f.queue.stream
	t := f.eventType
	// An earlier owner may have put the event to wait. That outage goes on, however few of its keys this replica has.
	earlier := f.history.tries.OutageSince
	continuesEarlier := f.history.awaitsOutage() && earlier.After(t.clearedAt)
	// A wait that the service asks for is a throttle. It needs no probes.
	isNamed := f.Kind == Unavailable && !f.Asked
	typeIsOut := isNamed || st.hasEnoughFailingKeys(t)
	if !f.streamWorked && st.everythingFails() {
		s.spreadOutage(st)
	}
	if t.outage == nil && (typeIsOut || continuesEarlier) {
		s.beginOutage(st, t, f.Error)
	}

	o := t.outage
	if o == nil {
		return
	}
	if typeIsOut {
		o.isStreamWide = false
	}
	if continuesEarlier && earlier.Before(o.since) {
		o.since = earlier
	}
	// Keys that have failed while others succeeded cannot stop the others again.
	if t.newlyFailing.isEnough() && !o.stopsUntried {
		s.stopUntried(st, o)
	}
}

// failInOutage makes the event wait for the end of its type's outage, or for as long as the handler has asked.
func (s *Scheduler) failInOutage(f failure) {
	h := f.history
	o := f.eventType.outage
	o.lastError = f.Error
	if f.Asked {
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
		tries.Refundable = 0
	}
	if f.Asked {
		tries.Due = s.now.Add(f.Delay)
	}
	f.history.saveForRetry(tries, FreeTry)
}

// useAttempt uses up one of the event's attempts. The failure counts once it has been saved. refundable is how many of
// the event's failures, with this one, an outage may yet take back.
func (s *Scheduler) useAttempt(f failure, refundable int) {
	h := f.history
	tries := wire.Tries{Failures: h.tries.Failures + 1, Refundable: refundable, Error: f.Error, Due: s.now}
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

// reprieveIfLast puts off the death of an event whose key has only now joined the failing ones, while other keys are
// about to be tried. Without it, the first two events to meet an outage would die if they had one attempt left.
func (s *Scheduler) reprieveIfLast(f failure) {
	h := f.history
	isLast := h.state != savingTries
	othersAreTried := s.handlerJobs > 0 || f.queue.stream.runnableEvents() > 0
	if !isLast || !othersAreTried {
		return
	}
	h.isReprieved = true
	// One worker needs this long to try the other keys that would show an outage.
	otherTries := (keysForOutage - 1) * s.now.Sub(f.began)
	h.excuses.notBefore = s.now.Add(otherTries + s.probePeriod())
	f.eventType.reprieved = append(f.eventType.reprieved, f.queue)
}

// endReprieve spares an event whose last attempt turns out to have met an outage. Any other goes on to its death.
func endReprieve(st *stream, it *item) {
	h := it.history
	h.isReprieved = false
	if o := st.findType(it.eventType).outage; o != nil {
		h.saveForRetry(triesToAwait(h.unsaved, o), FreeTry)
	}
}

// judgeLetter deals with the failed retry of a dead letter. That says nothing about its type, since it failed before.
func (s *Scheduler) judgeLetter(f failure) {
	h := f.history
	if f.Kind != Unavailable {
		s.useAttempt(f, 0)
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
