package lane

import (
	"slices"
	"time"

	"github.com/tailpost/tailpost/internal/wire"
)

// losses keeps a lane from being refilled in a loop, whichever way Redis keeps losing or refusing its entries.
type losses struct {
	// lostAt is when the key was last found to lack events.
	lostAt time.Time
	// ceiling, unless zero, stands in for max-len for a while after Redis has kept evicting the key.
	ceiling int64

	// maxAppendBytes, unless zero, bounds one append, since Redis had no memory for a larger one.
	maxAppendBytes int

	// foreignMarker is a marker that is not of this log, until it has been replaced.
	foreignMarker wire.Marker
	// foreignFoundAt has the times at which such markers were lately found.
	foreignFoundAt []time.Time

	// removals counts those in a row by someone else. After a few, the next refill waits until restUntil.
	removals  int
	restUntil time.Time
}

const (
	// ceilingTime is how long a ceiling lasts, and how soon a loss must follow another to bring one about.
	ceilingTime = time.Minute
	// leastAppendBytes is the lowest that maxAppendBytes goes.
	leastAppendBytes = 16 << 10

	// excusedRemovals are refilled at once. The count starts again after removalMemory without one.
	excusedRemovals = 2
	removalMemory   = time.Minute

	// A failover of Postgres explains one foreign marker, and a Redis that then goes back explains another. More than
	// that within foreignMemory can only come from a second writer.
	excusedForeignMarkers = 2
	foreignMemory         = time.Hour
)

// noteLoss notes that the key has lost events, when it had so many entries. A backlog that is larger than a Redis
// which evicts would be sent and evicted for ever, so each repeat halves what the lane may hold.
func (s *losses) noteLoss(now time.Time, evicting bool, length int64) {
	s.ceiling = 0
	if evicting && now.Sub(s.lostAt) < ceilingTime {
		s.ceiling = max(length/2, 1)
	}
	s.lostAt = now
}

func (s *losses) hasCeiling(now time.Time) bool {
	return s.ceiling > 0 && now.Sub(s.lostAt) < ceilingTime
}

// shrinkAppends sends less after Redis had no memory for an append. A call counts towards maxmemory while Redis holds
// it, so one that is too large is refused even by an empty Redis.
func (s *losses) shrinkAppends(refusedBytes int) {
	s.maxAppendBytes = max(refusedBytes/2, leastAppendBytes)
}

// growAppends raises the bound after an append has succeeded, and in the end lifts it.
func (s *losses) growAppends() {
	s.maxAppendBytes += s.maxAppendBytes / 2
	if s.maxAppendBytes > 2*wire.MaxEntry {
		s.maxAppendBytes = 0
	}
}

// noteRemoval notes that someone else has removed entries, and sets the rest before the refill.
func (s *losses) noteRemoval(now time.Time, rest wire.Backoff) {
	if now.Sub(s.restUntil) > removalMemory {
		s.removals = 0
	}
	s.removals++
	s.restUntil = now
	if s.removals > excusedRemovals {
		s.restUntil = now.Add(rest.After(s.removals - excusedRemovals))
	}
}

// noteForeignMarker notes a marker that is not of this log, and reports whether a copy of the database must have
// written it.
func (s *losses) noteForeignMarker(marker wire.Marker, now time.Time) (suspectsCopy bool) {
	if marker == s.foreignMarker {
		return false // It has been counted, and Redis has yet to let it be replaced.
	}
	s.foreignMarker = marker
	isForgotten := func(foundAt time.Time) bool { return now.Sub(foundAt) > foreignMemory }
	s.foreignFoundAt = slices.DeleteFunc(s.foreignFoundAt, isForgotten)
	s.foreignFoundAt = append(s.foreignFoundAt, now)
	return len(s.foreignFoundAt) > excusedForeignMarkers
}
