package lane

import (
	"slices"
	"time"

	"github.com/tailpost/tailpost/internal/wire"
)

// losses keeps a lane from being refilled in a loop, whichever way Redis keeps losing its entries.
type losses struct {
	lostAt time.Time
	// ceiling stands in for max-len for a while after Redis has kept evicting the key.
	ceiling int64
	// portion, unless zero, is the most bytes for one append, since Redis had no memory for more.
	portion int

	stranger  wire.Marker // one that is not of this log, until it has been replaced
	strangers []time.Time // when such markers were found

	// removals counts those in a row by someone else. After a few, refills wait until restUntil.
	removals  int
	restUntil time.Time
}

const (
	ceilingTime     = time.Minute
	excusedRemovals = 2
)

// lost notes a loss. A backlog that is larger than a Redis which evicts would be sent and evicted
// for ever, so each repeat halves what the lane may hold.
func (s *losses) lost(now time.Time, evicting bool, length int64) {
	if s.ceiling = 0; evicting && now.Sub(s.lostAt) < ceilingTime {
		s.ceiling = max(length/2, 1)
	}
	s.lostAt = now
}

func (s *losses) capped(now time.Time) bool { return s.ceiling > 0 && now.Sub(s.lostAt) < ceilingTime }

func (s *losses) removed(now time.Time, rest wire.Backoff) {
	if now.Sub(s.restUntil) > time.Minute {
		s.removals = 0
	}
	if s.removals, s.restUntil = s.removals+1, now; s.removals > excusedRemovals {
		s.restUntil = now.Add(rest.After(s.removals - excusedRemovals))
	}
}

// suspectClone notes a marker that is not of this log. A failover of Postgres explains one, and a
// Redis that then goes back explains another; more can only come from a second writer.
func (s *losses) suspectClone(marker wire.Marker, now time.Time) bool {
	if marker == s.stranger {
		return false // Redis has yet to let it be replaced
	}
	s.stranger = marker
	s.strangers = append(slices.DeleteFunc(s.strangers, func(t time.Time) bool { return now.Sub(t) > time.Hour }), now)
	return len(s.strangers) > 2
}
