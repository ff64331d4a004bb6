package schedule

import (
	"slices"
	"strings"
	"time"

	"github.com/tailpost/tailpost/internal/wire"
)

// A wait is a time in which a service has asked not to be called. None of the stream's events
// starts in it, and no success ends it early.
type wait struct {
	// since, until and err are of what this replica's handlers were asked.
	since, until time.Time
	err          string
	// othersUntil is when the wait ends that the group's other replicas were asked for.
	othersUntil time.Time

	// lastAsker is the last key whose handler asked for a wait. Its request says something about the
	// service until lastAskMattersUntil: during the wait, and for as long again.
	lastAsker           asker
	lastAskMattersUntil time.Time
}

// An asker identifies a key, even after it has been parked and loaded again.
// An event without a key is identified by its entry.
type asker struct {
	key   string
	entry wire.EntryID
}

func askerOf(l *line) asker {
	if l.key != "" {
		return asker{key: l.key}
	}
	it := l.head()
	if it.read().place == InStream {
		return asker{entry: it.entry}
	}
	id, _, _ := strings.Cut(it.past.row.EntryName, "@") // the shard follows the id
	return asker{entry: wire.ParseEntryID(id)}
}

// othersAreThrottled reports whether the wait that a key asks for seems to concern other keys too.
func (s *Scheduler) othersAreThrottled(st *stream, who asker) bool {
	if who == st.wait.lastAsker {
		return false
	}
	return s.now.Before(st.wait.lastAskMattersUntil) || st.struck.first() != nil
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
