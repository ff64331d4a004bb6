package schedule

import (
	"slices"
	"time"

	"github.com/tailpost/tailpost/internal/wire"
)

// conflictCooldown is how long transactions stay small after a conflict, since Postgres takes a second to find each
// deadlock. It grows if conflicts come back soon after it ends.
var conflictCooldown = wire.Backoff{First: 5 * time.Second, Longest: 2 * time.Minute}

// txSize adapts how many calls of the handler share one of a stream's transactions. It is used under Policy.Shared.
type txSize struct {
	// limit is the most calls in a transaction. Zero means Policy.Batch.
	limit int
	// cooldowns counts the cooldowns that have followed each other closely.
	cooldowns int
	// cooldownUntil is the time before which the limit does not grow.
	cooldownUntil time.Time
}

// coolDown starts a cooldown after a conflict, or restarts the present one at the same length.
func (t *txSize) coolDown(now time.Time) {
	if now.Sub(t.cooldownUntil) > conflictCooldown.Longest {
		t.cooldowns = 0
	}
	if !now.Before(t.cooldownUntil) {
		t.cooldowns++
	}
	t.cooldownUntil = now.Add(conflictCooldown.After(t.cooldowns))
}

// maxJobSize returns the most events that a handler's job of this stream may have.
func (s *Scheduler) maxJobSize(st *stream) int {
	if st.txSize.limit > 0 {
		return st.txSize.limit
	}
	return s.policy.Batch
}

// resizeTransactions adapts the stream's limit to the outcomes of one shared transaction.
func (s *Scheduler) resizeTransactions(st *stream, outcomes []Outcome) {
	t := &st.txSize
	limit := s.maxJobSize(st)
	calls := len(outcomes)
	firstNotRun := slices.IndexFunc(outcomes, func(o Outcome) bool { return o.Kind == NotRun })
	allRan := firstNotRun < 0

	switch {
	case calls > 1 && hasKind(outcomes, Conflict):
		// Fewer calls take fewer locks.
		t.limit = min(limit, max(calls/4, 1))
		t.coolDown(s.now)
	case !allRan && outcomes[0].Kind == Done:
		// The transaction ran out of time and committed early. The events that it left could have gone to other workers.
		t.limit = min(limit, firstNotRun)
	case allRan && calls >= limit && !s.now.Before(t.cooldownUntil):
		t.limit = min(2*limit, s.policy.Batch)
	}
}
