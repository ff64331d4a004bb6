package schedule

import (
	"math"
	"time"
)

const (
	// rateSlice is how much of the group's rate a replica reserves at a time.
	rateSlice = 50 * time.Millisecond
	// permitLife is how long permits stay valid. If unused permits did not lapse, they would add up to a burst.
	permitLife = 100 * time.Millisecond
)

// permits is this replica's reservation from the group's rate. Each permit lets one event go to a handler.
type permits struct {
	left      int
	validFrom time.Time
	// requested means that a plan has asked for permits, and Permitted has not yet answered.
	requested bool
}

func (p *permits) use(events int) {
	p.left = max(p.left-events, 0)
}

func (in Permitted) apply(s *Scheduler) {
	s.permits = permits{left: in.Events, validFrom: in.From}
	if in.From.Before(s.now) {
		// The time that the answer took must not shorten the permits' life.
		s.permits.validFrom = s.now
	}
}

// planPermits returns how many events the rate allows to start now. If it allows none, planPermits has the plan ask
// for permits, or wake when the reserved ones become valid.
func (s *Scheduler) planPermits(plan *Plan) int {
	p := &s.permits
	switch {
	case s.policy.Rate == 0:
		return math.MaxInt
	case p.requested:
		return 0
	case s.now.Before(p.validFrom):
		plan.wakeBy(p.validFrom)
		return 0
	case p.left > 0 && s.now.Sub(p.validFrom) <= permitLife:
		return p.left
	default:
		p.requested = true
		plan.Permits = s.permitsToRequest()
		return 0
	}
}

// permitsToRequest returns one slice of the rate, but no more permits than there are events to use them.
func (s *Scheduler) permitsToRequest() int {
	runnable := 0
	for _, st := range s.streams {
		runnable += st.runnableEvents()
	}
	perSlice := s.policy.Rate * rateSlice.Seconds()
	wanted := int(min(perSlice, float64(runnable)))
	return max(wanted, 1)
}
