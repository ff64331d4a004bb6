package schedule

import "time"

// An event is troubled if it has failed before, or has waited for an outage. A broken tenant may have thousands, and
// each may fail slowly. So while they fail, they get only a share of the workers, and the healthy events get the rest.

const (
	// troubledShare is the part of the workers' time that is left to them when healthy events wait: one in so many.
	troubledShare = 8
	// retryTurn gives one job in so many to a retry, while released events wait too.
	retryTurn = 8
)

// troubledWork is the state of a stream's jobs for troubled events.
type troubledWork struct {
	running int
	started int
	// earned is how many more workers they may have. It grows by one with each success, and halves with each failure.
	// So after a real outage they soon have nearly all.
	earned int
	// restUntil keeps them to their share when there are too few workers to divide.
	restUntil time.Time
	// lastHealthyAt is when the stream last started a job of healthy events.
	lastHealthyAt time.Time
	// goesNext makes troubled and healthy events take turns.
	goesNext bool
}

// troubledKeys counts the troubled queues that wait for a worker.
func (st *stream) troubledKeys() int {
	return st.released.len() + st.retries.len()
}

// nextTroubled returns the troubled queue that may have the stream's next job, or nil.
func (s *Scheduler) nextTroubled(st *stream) *keyQueue {
	waiting := st.troubledKeys()
	healthyWait := !st.ready.isEmpty()
	if waiting == 0 || (healthyWait && !st.troubled.goesNext) {
		return nil
	}
	isCrowd := waiting+st.troubled.running >= keysForOutage
	if isCrowd && st.troubled.running >= s.troubledWorkers(st) {
		return nil
	}
	if isCrowd && healthyWait && s.now.Before(st.troubled.restUntil) {
		return nil
	}

	isTurnOfRetry := st.troubled.started%retryTurn == retryTurn-1
	if st.released.isEmpty() || (isTurnOfRetry && !st.retries.isEmpty()) {
		return st.retries.first()
	}
	return st.released.first()
}

// hasHealthyWork reports whether healthy events wait, or have just been started and so are likely to come again.
func (s *Scheduler) hasHealthyWork(st *stream) bool {
	return !st.ready.isEmpty() || s.now.Sub(st.troubled.lastHealthyAt) < s.probePeriod()
}

// troubledWorkers returns how many of the stream's troubled jobs may run at once. Some workers stay free even when no
// healthy event waits, since one may arrive.
func (s *Scheduler) troubledWorkers(st *stream) int {
	workers := s.policy.Workers
	least := workers / 2
	if s.hasHealthyWork(st) {
		least = workers / troubledShare
	}
	most := workers - workers/troubledShare
	return min(max(least, 1)+st.troubled.earned, most)
}

// troubledJobEnded adapts the share of the troubled events to how one of their jobs went.
func (s *Scheduler) troubledJobEnded(job *runningJob, outcomes []Outcome) {
	t := &job.stream.troubled
	workers := s.policy.Workers
	t.running--
	switch {
	case hasKind(outcomes, Done):
		t.earned = min(t.earned+1, workers)
		t.restUntil = time.Time{}
	case hasKind(outcomes, Failed), hasKind(outcomes, Unavailable):
		t.earned /= 2
		if workers < troubledShare {
			took := s.now.Sub(job.began)
			t.restUntil = s.now.Add(took * time.Duration(troubledShare-workers) / time.Duration(workers))
		}
	}
}
