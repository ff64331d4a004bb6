package schedule

import (
	"slices"
	"time"
)

// A wait is a time in which a service has asked not to be called. None of the stream's events
// starts in it, and no success ends it early.
type wait struct {
	// since, until and err are of what this replica's handlers were asked.
	since, until time.Time
	err          string
	// othersUntil is when the wait ends that the group's other replicas were asked for.
	othersUntil time.Time
}

// Told says that another replica has been asked to wait until then.
type Told struct {
	Stream int
	Until  time.Time
}

func (in Told) apply(s *Scheduler) { s.streams[in.Stream].wait.othersUntil = in.Until }

func (w *wait) end() time.Time {
	if w.othersUntil.After(w.until) {
		return w.othersUntil
	}
	return w.until
}

func (o Outcome) asksAllToWait() bool { return o.Kind == Unavailable && o.Asked && o.Delay > 0 }

// keepWait has the whole stream wait, if the outcome asks for that.
func (s *Scheduler) keepWait(st *stream, o Outcome) {
	until := s.now.Add(o.Delay)
	if !o.asksAllToWait() || !until.After(st.wait.until) {
		return
	}
	if !s.now.Before(st.wait.until) {
		st.wait.since = s.now
	}
	st.wait.until = until
	st.wait.err = o.Error
	// An untried key goes first afterwards: one wait is enough for the other tenants.
	st.outage.struckTurn = false
}

// keepBatchWait is for a batch that failed as a whole, and so strikes no event.
func (s *Scheduler) keepBatchWait(st *stream, outcomes []Outcome) {
	i := slices.IndexFunc(outcomes, Outcome.asksAllToWait)
	if i >= 0 && len(outcomes) > 1 {
		s.keepWait(st, outcomes[i])
	}
}
