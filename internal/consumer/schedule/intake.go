package schedule

// competingEvents bounds what a competing consumer holds, since it keeps each entry alive by name.
const competingEvents = 5000

// Each stream has an even share of the memory, so that a backlog on one cannot keep another from being read.
func (s *Scheduler) overBudget(st *stream) bool {
	return st.bytes >= max(s.policy.Bytes/len(s.streams), min(s.policy.Bytes, 1<<20))
}

// starved reports whether a worker is idle for want of the stream's events.
func (s *Scheduler) starved(st *stream) bool {
	if st.outage.open() {
		return st.ready.events == 0
	}
	return s.handling < s.policy.Workers && st.ready.events+st.struck.events+st.toPark.events == 0 && s.chores.events == 0
}

// ReadCount is how many of a stream's entries to read now. It depends on what can run, not on what
// is held, so that a backlog behind one key does not keep the other keys from being read.
func (s *Scheduler) ReadCount(stream int) int {
	st := s.streams[stream]
	enough, runnable := 2*s.policy.Workers*s.policy.Batch, st.ready.events+st.struck.events
	switch {
	case st.paused, s.parkingFull(st), s.now.Before(s.servers.retryAt):
		return 0
	case st.events >= s.policy.Events/len(s.streams), s.policy.Competing && st.events >= competingEvents+enough:
		return 0
	case (st.outage.open() || s.overBudget(st)) && !s.starved(st), st.toPark.events >= 2*setEvents:
		return 0
	case s.policy.Competing && st.outage.open():
		return 1
	case s.policy.Competing:
		// Whatever is read ahead is withheld from the competitors.
		if runnable > enough/2 {
			return 0
		}
		return min(enough-runnable, 2000)
	case !st.outage.open() && runnable >= max(enough, 128):
		return 0
	case s.starved(st) && st.events > 1000:
		return 2000 // it is looking for another key
	}
	return min(max(2*s.policy.Batch, 256), 2000)
}
