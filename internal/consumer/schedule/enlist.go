package schedule

import "time"

// recheckAfter is how often a key that cannot be parked asks whether it still waits in Postgres.
const recheckAfter = 2 * time.Second

// enlist puts a key's queue on the worklist that its oldest event calls for, or among the sleepers. If the queue is
// empty, enlist forgets it. The queue must be in no job, on no worklist and not asleep.
func (s *Scheduler) enlist(q *keyQueue) {
	st := q.stream
	if len(q.loaded) == 0 {
		delete(st.parking.loadedQueues, q)
	}
	if q.len() == 0 {
		st.queues.Remove(q.streamElement)
		delete(st.queueByKey, q.key)
		return
	}

	head := q.head().readHistory()
	if head.excuses.notBefore.After(s.now) {
		// This wait is short, so the queue keeps its fields.
		s.sleepers.add(q, head.excuses.notBefore)
		return
	}
	if head.isReprieved {
		settleReprieve(st, q.head())
	}

	isEntry := head.place == InStream
	isDue := !head.tries.Due.After(s.now)
	outage := st.outageToAwait(q.head())
	switch {
	case head.state.action() != Handle:
		s.toWrite.pushBack(q)
	case isEntry && s.mayPark(st) && q.waitsInPostgres:
		st.toPark.pushBack(q)
	case isEntry && q.waitsInPostgres:
		// The entries cannot follow their key to Postgres. They go to a handler's job later, which finds out whether
		// the key still waits before it calls the handler.
		q.waitsInPostgres = false
		s.sleepWithoutFields(q, s.now.Add(recheckAfter))
	case outage != nil && (isDue || head.canBeRecalled()):
		s.awaitOutage(q, outage)
	case isEntry && s.mayPark(st) && s.waitsTooLong(head):
		st.toPark.pushBack(q)
	case !isDue:
		s.sleepWithoutFields(q, head.tries.Due)
	default:
		isTroubled := head.state == retrying || head.awaitsOutage()
		if isTroubled && s.overBudget(st) {
			q.releaseFields() // Reading does not wait for troubled events, so any number of them may gather.
		}
		st.listForHandler(q)
	}
}

// listForHandler puts a queue whose oldest event can go to a handler now on the worklist for its kind.
func (st *stream) listForHandler(q *keyQueue) {
	head := q.head().readHistory()
	switch {
	case head.isProbe:
		st.probing.chosen.pushBack(q)
	case head.awaitsOutage() && !head.hasOwnTrouble():
		// The newest key is the least likely to have the same trouble as those that began the outage.
		st.released.pushFront(q)
	case head.state == retrying && head.place != Dead:
		st.retries.pushBack(q)
	case head.maxJobSize > 0:
		// The halves of a batch that failed go first.
		st.ready.pushFront(q)
	default:
		st.ready.pushBack(q)
	}
}

// relist enlists afresh a queue that is on a worklist or asleep.
func (s *Scheduler) relist(q *keyQueue) {
	s.delist(q)
	s.enlist(q)
}

// sleepWithoutFields is for a wait that may be long, in which any number of entries may gather in the queue.
func (s *Scheduler) sleepWithoutFields(q *keyQueue, until time.Time) {
	q.releaseFields()
	s.sleepers.add(q, until)
}

// delist takes a key's queue off its worklist or out of the sleepers. It does nothing to a queue that is in a job.
func (s *Scheduler) delist(q *keyQueue) {
	switch {
	case q.worklist != nil:
		q.worklist.remove(q)
	case q.isAsleep():
		s.sleepers.remove(q)
	}
}

// relistAll enlists the stream's queues afresh, after something has changed that enlist depends on.
// Unless change is nil, it is first called for each queue, even for one that is in a job.
func (s *Scheduler) relistAll(st *stream, change func(*keyQueue)) {
	element := st.queues.Front()
	for element != nil {
		q := keyQueueOf(element)
		element = element.Next() // Move on first, because enlist removes a queue that has become empty.

		s.delist(q)
		if change != nil {
			change(q)
		}
		if !q.isInJob() {
			s.enlist(q)
		}
	}
}

// wakeSleepers enlists the queues whose time has come.
func (s *Scheduler) wakeSleepers() {
	for len(s.sleepers) > 0 && !s.sleepers[0].wake.After(s.now) {
		q := s.sleepers[0]
		s.sleepers.remove(q)
		s.enlist(q)
	}
}
