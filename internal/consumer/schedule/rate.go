package schedule

import (
	"math"
	"time"
)

// A replica reserves the group's rate a slice at a time. Permits that it cannot use soon lapse,
// or they would add up to a burst.
const rateSlice, permitLife = 50 * time.Millisecond, 100 * time.Millisecond

type permits struct {
	left  int
	from  time.Time
	asked bool
}

func (in Permitted) apply(s *Scheduler) {
	s.permits = permits{left: in.Events, from: in.From}
	if in.From.Before(s.now) {
		s.permits.from = s.now
	}
}

// permitted is how many events may start now. If none may, it sees to it that some will.
func (s *Scheduler) permitted(plan *Plan) int {
	p := &s.permits
	switch {
	case s.policy.Rate == 0:
		return math.MaxInt
	case p.asked:
	case s.now.Before(p.from):
		plan.wakeAt(p.from)
	case p.left > 0 && s.now.Sub(p.from) <= permitLife:
		return p.left
	default:
		runnable := 0
		for _, st := range s.streams {
			runnable += st.ready.events + st.struck.events
		}
		p.asked, plan.Permits = true, max(int(min(s.policy.Rate*rateSlice.Seconds(), float64(runnable))), 1)
	}
	return 0
}
