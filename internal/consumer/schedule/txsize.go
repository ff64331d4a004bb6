package schedule

import (
	"slices"
	"time"
)

// A deadlock costs a second, so after one the transactions stay small for a while, longer each time.
const firstCalm, longestCalm = 5 * time.Second, 2 * time.Minute

// sharing sizes a stream's transactions, where one may have several calls of the handler.
type sharing struct {
	// size is zero until something has called for less than the policy allows.
	size      int
	calm      time.Duration
	calmUntil time.Time
}

func (s *Scheduler) jobSize(st *stream) int {
	if st.sharing.size > 0 {
		return st.sharing.size
	}
	return s.policy.Batch
}

func (s *Scheduler) resize(st *stream, outcomes []Outcome) {
	h, size := &st.sharing, s.jobSize(st)
	ran := slices.IndexFunc(outcomes, func(o Outcome) bool { return o.Kind == NotRun })
	switch {
	case len(outcomes) > 1 && slices.ContainsFunc(outcomes, func(o Outcome) bool { return o.Kind == Conflict }):
		if s.now.Sub(h.calmUntil) > longestCalm {
			h.calm = 0
		}
		if !s.now.Before(h.calmUntil) {
			h.calm = min(max(2*h.calm, firstCalm), longestCalm)
		}
		h.size, h.calmUntil = min(size, max(len(outcomes)/4, 1)), s.now.Add(h.calm)
	case ran > 0 && outcomes[0].Kind == Done:
		h.size = min(size, ran) // its time was up, and the rest would have kept other workers idle
	case ran < 0 && len(outcomes) >= size && !s.now.Before(h.calmUntil):
		h.size = min(2*size, s.policy.Batch)
	}
}
