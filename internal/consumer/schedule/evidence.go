package schedule

import (
	"slices"
	"strings"
	"time"

	"github.com/tailpost/tailpost/internal/wire"
)

// This file keeps the evidence on which outages are judged: when each type last worked, and which keys have failed since.
//
// A success shows only that the service worked when its call began. A service that shuts down gracefully refuses new
// calls at once, and goes on finishing old ones for seconds. So a success says nothing about the failures that came
// while it was in flight.

const (
	// maxEventTypes bounds the types that a stream tells apart. Any that fail later share the name OtherTypes.
	maxEventTypes = 100
	// OtherTypes stands for all the types that a stream has no room to tell apart.
	OtherTypes = "(other types)"
)

// An eventType is what a stream knows about one type of event, once an event of that type has failed.
type eventType struct {
	name string
	// workedAt is the stamp at which the type is last known to have worked: a call began that went on to succeed, or a
	// success ended its outage.
	workedAt time.Time
	// failing has the latest keys that have failed since then.
	failing failedKeys
	// tolerance decides when so many have failed that the untried events must wait too.
	tolerance tolerance
	// unexplainedAt is the stamp of its last failure that an outage of the whole stream would explain, because no event
	// of any type had succeeded since that event's previous try. unexplainedError is the error of that failure.
	unexplainedAt    time.Time
	unexplainedError string
	// reprieved has the queues whose last attempt has failed, and that wait a moment for other keys to fail too.
	reprieved []*keyQueue
	// outage is nil unless the type is in one.
	outage *outage
}

// findType returns nil if the stream keeps nothing about the type.
func (st *stream) findType(name string) *eventType {
	if t, ok := st.types[name]; ok {
		return t
	}
	return st.types[OtherTypes]
}

// trackType is like findType, but begins to keep track of a type that is new.
func (st *stream) trackType(name string) *eventType {
	if t := st.findType(name); t != nil {
		return t
	}
	if len(st.types) >= maxEventTypes {
		name = OtherTypes
	}
	t := &eventType{name: name}
	st.types[name] = t
	return t
}

// stamp returns the present time, made later than every earlier stamp. So stamps tell which of two things came first.
func (s *Scheduler) stamp() time.Time {
	if s.now.After(s.lastStamp) {
		s.lastStamp = s.now
	} else {
		s.lastStamp = s.lastStamp.Add(time.Nanosecond)
	}
	return s.lastStamp
}

// A keyName identifies a key, even after it has been parked and loaded again into a new queue.
// An event without a key counts as a key of its own, and is known by its entry.
type keyName struct {
	key   string
	entry wire.EntryID
}

func nameOfKey(key string, it *item) keyName {
	h := it.readHistory()
	if key == "" && h.place == InStream {
		return keyName{entry: it.entry}
	}
	return nameOfStoredKey(key, h.row.EntryName)
}

func nameOfStoredKey(key, entryName string) keyName {
	if key != "" {
		return keyName{key: key}
	}
	id, _, _ := strings.Cut(entryName, "@") // The name may end with the shard.
	return keyName{entry: wire.ParseEntryID(id)}
}

// A failedKey is the latest failure of one key.
type failedKey struct {
	name keyName
	// at is the failure's stamp, and took is how long its call ran.
	at   time.Time
	took time.Duration
}

// failedKeys has the failures of different keys, oldest first.
type failedKeys []failedKey

// with adds a failure in place of the key's earlier one, and drops the oldest if there are then more than the limit.
func (keys failedKeys) with(latest failedKey, limit int) failedKeys {
	keys = slices.DeleteFunc(keys, func(key failedKey) bool { return key.name == latest.name })
	keys = append(keys, latest)
	return keys[max(len(keys)-limit, 0):]
}

// after drops the failures that came before the stamp.
func (keys failedKeys) after(stamp time.Time) failedKeys {
	return slices.DeleteFunc(keys, func(key failedKey) bool { return key.at.Before(stamp) })
}

func (keys failedKeys) names() keySet {
	var names keySet
	for _, key := range keys {
		names = names.with(key.name)
	}
	return names
}

// recordFailure counts the failure's key as evidence of an outage.
func (s *Scheduler) recordFailure(f failure) {
	st := f.queue.stream
	t := f.eventType
	key := failedKey{name: f.key, at: f.history.lastTry, took: s.now.Sub(f.began)}
	st.failing = st.failing.with(key, keysForOutage)
	t.failing = t.failing.with(key, keysForOutage)
	if !f.streamWorked {
		t.unexplainedAt = key.at
		t.unexplainedError = f.Error
	}

	switch {
	case f.history.hasOwnTrouble():
		// The key is known to be broken, so it cannot make untried events wait.
	case f.typeWorked:
		t.tolerance.recordBrokenKey()
	default:
		t.tolerance.recordFreshFailure(key)
	}
}

// recordSuccess takes in that an event of the type has been applied, by a job that began at that stamp.
func (s *Scheduler) recordSuccess(st *stream, typeName string, began time.Time) {
	st.markWorked(began)

	own := st.findType(typeName)
	if own != nil {
		own.tolerance.recordSuccess()
		s.markTypeWorked(own, began)
	}

	for _, t := range slices.Clone(st.inOutage) {
		isConcerned := t == own || t.outage.isStreamWide
		if isConcerned && began.After(t.outage.noticedStamp) {
			s.recoverFromOutage(st, t)
		}
	}
}

// markWorked forgets the failures, of any type, that came before a stamp at which some type worked.
func (st *stream) markWorked(at time.Time) {
	if at.After(st.workedAt) {
		st.workedAt = at
		st.failing = st.failing.after(at)
	}
}

// markTypeWorked forgets the type's failures that came before a stamp at which it worked.
func (s *Scheduler) markTypeWorked(t *eventType, at time.Time) {
	if !at.After(t.workedAt) {
		return
	}
	t.workedAt = at
	t.failing = t.failing.after(at)
	t.tolerance.freshFailures = t.tolerance.freshFailures.after(at)
	s.endReprieves(t, at)
}

// knowsOfFailingKeys reports whether any key has failed since its type last worked.
func (st *stream) knowsOfFailingKeys() bool {
	for _, t := range st.types {
		if len(t.failing) > 0 {
			return true
		}
	}
	return len(st.parkedFailing) > 0
}
