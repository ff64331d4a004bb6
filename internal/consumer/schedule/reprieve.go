package schedule

import "time"

// The first two events to meet an outage fail before anything shows it. If that was their last attempt, a refund would
// come too late. So such an event gets a reprieve: it waits a moment, while other keys are tried, before it dies.

// reprieveIfLast gives a reprieve to an event that has just used its last attempt, if other keys are being tried.
func (s *Scheduler) reprieveIfLast(f failure) {
	h := f.history
	wasLastAttempt := h.state == savingLastTries || h.state == burying
	othersAreTried := s.handlerJobs > 0 || f.queue.stream.runnableEvents() > 0
	if !wasLastAttempt || !othersAreTried {
		return
	}
	h.isReprieved = true
	// One worker needs this long to try the other keys that would show an outage.
	otherTries := (keysForOutage - 1) * s.now.Sub(f.began)
	h.excuses.notBefore = s.now.Add(otherTries + s.probePeriod())
	f.eventType.reprieved = append(f.eventType.reprieved, f.queue)
}

// endReprieves cuts short the reprieves of the type's events that failed before the stamp. It is called once their fate
// is known: the type has worked since, or is in an outage.
func (s *Scheduler) endReprieves(t *eventType, failedBefore time.Time) {
	var remaining []*keyQueue
	for _, q := range t.reprieved {
		if !q.isAsleep() || !q.head().readHistory().isReprieved {
			continue // Its reprieve has run out.
		}
		h := q.head().history
		if h.lastTry.After(failedBefore) {
			remaining = append(remaining, q)
			continue
		}
		h.excuses.notBefore = time.Time{}
		s.relist(q)
	}
	t.reprieved = remaining
}

// settleReprieve spares an event whose last attempt turns out to have met an outage. Any other goes on to its death.
func settleReprieve(st *stream, it *item) {
	h := it.history
	h.isReprieved = false
	if o := st.findType(it.eventType).outage; o != nil {
		h.saveForRetry(triesToAwait(h.unsaved, o), FreeTry)
	}
}
