package schedule

const (
	// minStreamBytes is the least memory for fields that a stream gets, however many streams there are.
	minStreamBytes = 1 << 20
	// maxCompetingEvents bounds the waiting events of a competing consumer, which must renew its claim on each by name.
	maxCompetingEvents = 5000

	// minReadAhead is how many runnable events a stream may always have before it stops reading.
	minReadAhead = 128
	// minReadCount and maxReadCount bound the size of an ordinary read.
	minReadCount = 256
	maxReadCount = 2000
	// stuckBacklog is how many events that cannot run make it worth reading at full size to find another key.
	stuckBacklog = 1000
)

// overBudget reports whether the stream's fields have used up their memory. Each stream has an equal part, so that a
// backlog on one cannot keep another from being read.
func (s *Scheduler) overBudget(st *stream) bool {
	equalPart := s.policy.Bytes / len(s.streams)
	least := min(s.policy.Bytes, minStreamBytes)
	return st.bytes >= max(equalPart, least)
}

// starved reports whether the stream needs more events to make progress. Troubled events do not count as work, here or
// below, since they may all fail again.
func (s *Scheduler) starved(st *stream) bool {
	hasWork := st.ready.events > 0 || st.toPark.events > 0 || s.toWrite.events > 0
	return s.hasIdleWorker() && !hasWork
}

// ReadCount returns how many of a stream's entries to read now. It depends mostly on how many events can run, and not
// on how many are in memory, so that a backlog behind one key does not keep the other keys from being read.
func (s *Scheduler) ReadCount(stream int) int {
	st := s.streams[stream]
	switch {
	case !s.mayRead(st):
		return 0
	case s.policy.Competing:
		return s.competingReadCount(st)
	case st.ready.events >= max(s.readAhead(), minReadAhead):
		return 0
	case s.starved(st) && st.events > stuckBacklog:
		return maxReadCount
	default:
		return min(max(2*s.policy.Batch, minReadCount), maxReadCount)
	}
}

// readAhead is how many runnable events keep the workers busy: two full jobs for each.
func (s *Scheduler) readAhead() int {
	return 2 * s.policy.Workers * s.policy.Batch
}

// mayRead reports whether the stream may take in any more entries.
func (s *Scheduler) mayRead(st *stream) bool {
	switch {
	case st.paused, s.parkingFull(st), s.now.Before(s.servers.retryAt):
		return false
	case st.events >= s.policy.Events/len(s.streams):
		return false
	case st.toPark.events >= 2*transferEvents:
		return false // Parking has to catch up first.
	case s.overBudget(st):
		return s.starved(st)
	default:
		return true
	}
}

// competingReadCount reads as little as it can, since whatever one replica reads ahead is withheld from the others.
func (s *Scheduler) competingReadCount(st *stream) int {
	switch {
	case st.events >= maxCompetingEvents+s.readAhead():
		return 0
	case st.ready.events > s.readAhead()/2:
		return 0
	default:
		return min(s.readAhead()-st.ready.events, maxReadCount)
	}
}
