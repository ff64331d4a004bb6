package schedule

import (
	"slices"
	"strings"
	"time"

	"github.com/tailpost/tailpost/internal/wire"
)

// A throttle is a time in which the handler's service has asked not to be called, as with Retry-After.
// No event of the stream goes to a handler in that time, and no success ends it early.
type throttle struct {
	// since and until bound the latest wait that this replica was asked for. lastError came with the request.
	since     time.Time
	until     time.Time
	lastError string
	// othersUntil is the end of the wait that the group's other replicas were asked for.
	othersUntil time.Time

	// lastAsker is the last key that asked for a wait, whether or not the whole stream then waited.
	lastAsker asker
	// lastAskMattersUntil is when that request stops counting as evidence about the service.
	lastAskMattersUntil time.Time
}

// end returns the time from which the stream may run again.
func (t *throttle) end() time.Time {
	if t.othersUntil.After(t.until) {
		return t.othersUntil
	}
	return t.until
}

// rememberAsker records a key's request for a wait. The request matters during the wait and for as long again,
// because a rate limiter lets some calls through after a wait before it refuses the next.
func (t *throttle) rememberAsker(who asker, now time.Time, delay time.Duration) {
	endOfWait := now.Add(delay)
	t.lastAsker = who
	t.lastAskMattersUntil = endOfWait.Add(delay)
}

// An asker identifies a key, even after it has been parked and loaded again into a new queue.
// An event without a key is identified by its entry.
type asker struct {
	key   string
	entry wire.EntryID
}

func askerOf(q *keyQueue) asker {
	if q.key != "" {
		return asker{key: q.key}
	}
	it := q.head()
	h := it.readHistory()
	if h.place == InStream {
		return asker{entry: it.entry}
	}
	id, _, _ := strings.Cut(h.row.EntryName, "@") // The name may end with the shard.
	return asker{entry: wire.ParseEntryID(id)}
}

func (in Told) apply(s *Scheduler) {
	s.streams[in.Stream].throttle.othersUntil = in.Until
}

// asksForThrottle reports whether the service is unavailable and has said for how long.
func (o Outcome) asksForThrottle() bool {
	return o.Kind == Unavailable && o.Asked && o.Delay > 0
}

// othersSeemThrottled reports whether the wait that a key asks for seems to concern other keys too: another key has
// asked recently, or other keys with strikes are about to run. A single key that keeps asking concerns no other.
func (s *Scheduler) othersSeemThrottled(st *stream, who asker) bool {
	if who == st.throttle.lastAsker {
		return false
	}
	anotherAskedRecently := s.now.Before(st.throttle.lastAskMattersUntil)
	return anotherAskedRecently || !st.struck.isEmpty()
}

// throttleStream makes the whole stream wait for the outcome's delay. It never shortens a wait.
func (s *Scheduler) throttleStream(st *stream, o Outcome) {
	t := &st.throttle
	until := s.now.Add(o.Delay)
	if !until.After(t.until) {
		return
	}
	isNewWait := !s.now.Before(t.until)
	if isNewWait {
		t.since = s.now
	}
	t.until = until
	t.lastError = o.Error

	// A key without strikes goes first afterwards. If only one tenant is throttled, the others then wait only once.
	st.breaker.struckGoesNext = false
}

// throttleAfterBatch keeps a wait that was asked for in a job of several events. If such a job fails as a whole, no
// event gets a strike, so the request would otherwise be lost.
func (s *Scheduler) throttleAfterBatch(st *stream, outcomes []Outcome) {
	if len(outcomes) < 2 {
		return
	}
	i := slices.IndexFunc(outcomes, Outcome.asksForThrottle)
	if i >= 0 {
		s.throttleStream(st, outcomes[i])
	}
}
