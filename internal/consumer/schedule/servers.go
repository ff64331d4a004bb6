package schedule

import (
	"slices"
	"time"

	"github.com/tailpost/tailpost/internal/wire"
)

// A serverBackoff paces the whole consumer while its own Postgres or Redis is out of reach.
type serverBackoff struct {
	// retryAt is the time before which no job, load or read starts.
	retryAt time.Time
	// failures counts the rounds that have met an outage since an event was last finished.
	failures int
	// round rises with each wait. Jobs that began in one round and fail together lengthen the wait only once.
	round int
}

// observe takes in the outcomes of a job of any action.
func (b *serverBackoff) observe(now time.Time, job *runningJob, outcomes []Outcome) {
	if hasKind(outcomes, Outage) {
		if job.serverRound == b.round {
			b.round++
			b.failures++
			b.retryAt = now.Add(wire.ServerBackoff.After(b.failures))
		}
		return
	}
	if slices.ContainsFunc(outcomes, func(o Outcome) bool { return o.Kind.Finishes() }) {
		b.failures = 0
	}
}
