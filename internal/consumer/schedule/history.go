package schedule

import (
	"time"

	"github.com/tailpost/tailpost/internal/wire"
)

// An eventState says what an event needs once it is the oldest of its key. The package's documentation has a diagram.
type eventState uint8

const (
	// untried needs the handler, and no try of it has gone wrong. Only such an event may share a job with others.
	untried eventState = iota
	// retrying needs the handler again, once its tries are due or its outage has ended.
	retrying
	// savingTries needs its latest try saved. Another try will follow.
	savingTries
	// savingLastTries needs its latest try saved. No other try will follow.
	savingLastTries
	// burying needs to be made a dead letter.
	burying
)

// action returns the action of the job that an event in this state needs.
func (s eventState) action() Action {
	switch s {
	case savingTries, savingLastTries:
		return SaveTries
	case burying:
		return Bury
	default:
		return Handle
	}
}

// stateToHandle returns the state in which an event with these tries waits for the handler.
func stateToHandle(tries wire.Tries) eventState {
	if tries.WasTried() {
		return retrying
	}
	return untried
}

// A history is what the scheduler knows of an event beyond its entry. The zero value is that of a new entry.
type history struct {
	// state is changed only by the methods in this file.
	state eventState

	// place, row and suspect are as the event arrived, and never change.
	place   Place
	row     Row
	suspect bool

	// tries has the failures and strikes that count.
	tries wire.Tries
	// unsaved is what a SaveTries or Bury job is to write. It replaces tries once it has been saved.
	unsaved   wire.Tries
	saveCause SaveCause
	// lastTry is the stamp of its last failure, or of when it began to wait for an outage untried. For an event that
	// failed before it arrived, it is a time that is no earlier.
	lastTry time.Time
	// firstTrouble is the time of the event's first failure or strike in this process.
	firstTrouble time.Time

	excuses excuses
	// isProbe means that it has been chosen as a probe, which has yet to start.
	isProbe bool
	// isReprieved means that its last attempt has failed, and that it waits a moment to see whether that was an outage.
	isReprieved bool

	// maxJobSize is the largest job that the event may be part of, or zero for any. It is halved each time that a
	// batch fails, until the event at fault is alone.
	maxJobSize int
}

// excuses records the setbacks that have cost an event no attempt, since its last failure.
type excuses struct {
	conflicts   int
	disconnects int
	// notBefore puts off the event's next job, whatever its state.
	notBefore time.Time
}

const errKilled = "the process died while this event was the only one in a handler"

// newHistory returns the history of an event that has arrived. It is nil for an entry to which nothing has happened.
func (s *Scheduler) newHistory(e *Event) *history {
	if e.Place == InStream && !e.Suspect && e.Tries == (wire.Tries{}) {
		return nil
	}
	h := &history{place: e.Place, row: e.Row, suspect: e.Suspect, tries: e.Tries, isProbe: e.LoadedAs == Probe}
	switch {
	case !h.tries.WasTried() && !h.awaitsOutage():
	case e.Place == Parked:
		h.lastTry = e.WaitingSince
	default:
		h.lastTry = s.stamp()
	}
	if e.LoadedAs == Recalled {
		// Its outage may end before it has been put to wait. It is then tried before its time, which must cost nothing.
		h.tries = refunded(h.tries)
	}

	// An event that kills the process takes its neighbours with it, and they must not pay for that. So a suspect is
	// marked while it runs. One that arrives marked runs alone. Only a death while it ran alone counts as a failure.
	killedProcess := e.Tries.Running == wire.Alone
	if killedProcess {
		h.tries.Failures++
		h.tries.Refundable = 0
		h.tries.Error = errKilled
	}
	if killedProcess && h.isLastAttempt(h.tries.Failures, s.policy.MaxAttempts) {
		h.giveUp(wire.Tries{Failures: h.tries.Failures, Error: errKilled})
	} else {
		h.awaitHandler()
	}
	return h
}

// isLastAttempt reports whether this many failures are all that the event may have. A retried letter has one attempt.
func (h *history) isLastAttempt(failures, maxAttempts int) bool {
	return failures >= maxAttempts || h.place == Dead
}

// awaitHandler makes the handler the event's next need. A try that has not been saved is forgotten.
func (h *history) awaitHandler() {
	h.state = stateToHandle(h.tries)
}

// saveForRetry schedules the tries to be saved, and the event to be tried again after that.
func (h *history) saveForRetry(tries wire.Tries, cause SaveCause) {
	h.unsaved = tries
	h.saveCause = cause
	h.state = savingTries
}

// giveUp schedules the event to become a dead letter.
//
// Unless it is parked, its tries are saved first. For an entry, that write fails if Redis is down or the shard is
// lost. In both cases the handler's failure may not be the event's fault, and must not count.
func (h *history) giveUp(tries wire.Tries) {
	h.unsaved = tries
	h.saveCause = UsedAttempt
	if h.place == Parked {
		h.state = burying
		return
	}
	h.state = savingLastTries
}

// markSaved makes the saved tries count, and moves the event on.
func (h *history) markSaved() {
	h.tries = h.unsaved
	if h.state == savingLastTries {
		h.state = burying
		return
	}
	h.awaitHandler()
}

// markTrouble records the time of a failure or a strike, if it is the first.
func (h *history) markTrouble(now time.Time) {
	if h.firstTrouble.IsZero() {
		h.firstTrouble = now
	}
}

// awaitsOutage reports whether the event was put to wait for the end of an outage, and has not been tried since then.
func (h *history) awaitsOutage() bool {
	return !h.tries.OutageSince.IsZero()
}

// hasOwnTrouble reports whether the event has gone wrong in a way that no outage explains.
func (h *history) hasOwnTrouble() bool {
	return h.tries.Strikes > 0 || h.tries.Failures > h.tries.Refundable
}

// canBeRecalled reports whether an outage of its type would refund the event's failures, and end its wait.
func (h *history) canBeRecalled() bool {
	return h.tries.Refundable > 0 && !h.tries.DueWasAsked
}

// isMarked reports whether a process died while a handler had the event. Such an event must run with no other job.
func (h *history) isMarked() bool {
	return h.tries.Running != ""
}

// limitJobSize lowers the size of a handler's job to what the event allows.
func (h *history) limitJobSize(size int) int {
	switch {
	case h.state != untried, h.isMarked(), h.place == Dead:
		return 1
	case h.maxJobSize > 0:
		return min(size, h.maxJobSize)
	default:
		return size
	}
}
