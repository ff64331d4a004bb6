package schedule

// This file is for tests that skip the waits between tries. They do so only when nothing else is left to do.

// Hurried ends the waits of the events that have failed, and has the next load look for parked keys that are due.
type Hurried struct{}

func (in Hurried) applyToReplica(r *Replica) { r.tellScheduler(in) }

func (Hurried) apply(s *Scheduler) {
	for _, st := range s.streams {
		if st.throttle.end().After(s.now) {
			st.throttle.until = s.now
			st.throttle.othersUntil = s.now
		}
		for _, t := range st.inOutage {
			t.outage.probing.isUrgent = true
		}
		s.relistAll(st, s.makeDue)
		st.parking.loadThoroughlyBy(s.now)
	}
}

func (s *Scheduler) makeDue(q *keyQueue) {
	if q.isInJob() || q.len() == 0 {
		return
	}
	if q.head().readHistory().tries.Due.After(s.now) {
		q.head().editHistory().tries.Due = s.now
	}
}

// A Workload is what a replica has in hand.
type Workload struct {
	// IsResting means that each of its events waits for a later try, for the end of an outage or a pause, or behind one
	// that does.
	IsResting bool
	// Events counts those in memory.
	Events int
	// JobsBegun only grows. If two workloads are resting and have the same count, nothing ran in between.
	JobsBegun int
}

// Workload describes the replica as its last plan left it.
func (r *Replica) Workload() Workload {
	s := r.scheduler
	workload := Workload{IsResting: s.isResting(), JobsBegun: s.lastJobID}
	for _, st := range s.streams {
		workload.Events += st.events
	}
	return workload
}

func (s *Scheduler) isResting() bool {
	if len(s.jobs) > 0 || !s.toWrite.isEmpty() {
		return false
	}
	for _, q := range s.sleepers {
		if q.head().readHistory().excuses.notBefore.After(s.now) {
			return false // It has only stepped aside for a moment.
		}
	}
	for _, st := range s.streams {
		mayRun := !st.paused && !s.now.Before(st.throttle.end())
		if st.parking.inFlight || !st.toPark.isEmpty() || (mayRun && st.runnableEvents() > 0) {
			return false
		}
	}
	return true
}
