package schedule

import (
	"slices"
	"time"

	"github.com/tailpost/tailpost/internal/wire"
)

// This file decides which events wait for the end of an outage, and where.

// indefinitely is the wait of a parked key that only the end of an outage is to wake.
const indefinitely = 100 * 365 * 24 * time.Hour

// withholdRunnable takes the queues off the handler's worklists that now have an outage to wait for.
func (s *Scheduler) withholdRunnable(st *stream) {
	// The released are listed newest first, and an outage keeps its queues oldest first.
	released := st.released.all()
	slices.Reverse(released)
	for _, q := range slices.Concat(st.retries.all(), released, st.ready.all()) {
		if st.outageToAwait(q.head()) != nil {
			s.relist(q)
		}
	}
}

// outageToAwait returns the outage for whose end the event has to wait before it goes to a handler, or nil.
func (st *stream) outageToAwait(it *item) *outage {
	if len(st.inOutage) == 0 {
		return nil
	}
	t := st.findType(it.eventType)
	if t == nil || t.outage == nil {
		return nil
	}
	h := it.readHistory()
	switch {
	case h.place == Dead, h.isProbe, h.isMarked():
		return nil // Each of these is tried in order to learn something that waiting would not show.
	case t.outage.stopsUntried:
		return t.outage
	case h.canBeRecalled():
		return t.outage // Its failures are refunded as it comes to wait.
	case h.tries.WasTried() && !t.workedAt.After(h.lastTry):
		return t.outage // Nothing has succeeded since it failed, so another failure would show nothing.
	default:
		return nil
	}
}

// awaitOutage lists a queue whose oldest event has to wait for the end of an outage.
func (s *Scheduler) awaitOutage(q *keyQueue, o *outage) {
	st := q.stream
	h := q.head().editHistory()
	waiting := triesToAwait(h.tries, o)
	if h.place == Parked || h.tries.Refundable > 0 {
		// A parked event waits in Postgres, and a refund must outlast this process.
		h.saveForRetry(waiting, NoTry)
		s.toWrite.pushBack(q)
		return
	}

	h.tries = waiting
	if h.lastTry.IsZero() {
		h.lastTry = s.stamp()
	}
	if o.parks && s.mayPark(st) {
		st.toPark.pushBack(q)
		return
	}
	if s.overBudget(st) {
		q.releaseFields()
	}
	if h.tries.WasTried() {
		o.tried.pushBack(q)
	} else {
		o.untried.pushBack(q)
	}
}

// refunded returns the tries without the failures that an outage has shown to be no fault of the event's.
func refunded(tries wire.Tries) wire.Tries {
	tries.Failures -= tries.Refundable
	tries.Refundable = 0
	return tries
}

// triesToAwait returns the tries of an event that waits for the outage, and for no time of its own.
func triesToAwait(tries wire.Tries, o *outage) wire.Tries {
	tries = refunded(tries)
	tries.Due = time.Time{}
	tries.DueWasAsked = false
	tries.OutageSince = o.since
	tries.OutageType = o.typeName
	return tries
}

// dueInPostgres returns the due time with which a key that has these tries is to be parked.
func (s *Scheduler) dueInPostgres(tries wire.Tries) time.Time {
	if !tries.OutageSince.IsZero() {
		return s.now.Add(indefinitely)
	}
	return tries.Due
}

// recordParkedWait takes in that an event now waits in Postgres with these tries, and sees that it is loaded in time.
func (s *Scheduler) recordParkedWait(st *stream, it *item) {
	h := it.readHistory()
	st.parking.loadBy(h.tries.Due)

	t := st.findType(it.eventType)
	isInOutage := t != nil && t.outage != nil
	switch {
	case h.awaitsOutage() && isInOutage:
		t.outage.mayHaveParked = true
		t.outage.probing.hasParkedSince = true
	case h.awaitsOutage():
		st.parking.loadReleasedBy(s.now) // The outage ended while the event was being written.
	case h.canBeRecalled() && isInOutage:
		st.parking.loadBy(s.now) // The outage began meanwhile.
	}
}

// relistWaiting enlists afresh the queues that wait for the outage in memory. The newest untried one is enlisted last,
// which makes it the first of the released.
func (s *Scheduler) relistWaiting(o *outage) {
	for _, q := range slices.Concat(o.tried.all(), o.untried.all()) {
		s.relist(q)
	}
}
