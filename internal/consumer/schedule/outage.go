package schedule

import (
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/tailpost/tailpost/internal/wire"
)

// This file knows when the events of a type fail through no fault of their own. blame.go decides what one failure
// costs, and probe.go finds out when an outage is over.

const (
	// keysForOutage is how many keys must fail, with no success between, to show that the events are not at fault.
	keysForOutage = 3

	// maxEventTypes bounds the types that a stream tells apart. Any that fail later share the name OtherTypes.
	maxEventTypes = 100
	// OtherTypes stands for all the types that a stream has no room to tell apart.
	OtherTypes = "(other types)"

	// longestKept bounds how long an outage is remembered for which no event waits.
	longestKept = 5 * time.Minute
	// indefinitely is the wait of a parked key that only the end of an outage is to wake.
	indefinitely = 100 * 365 * 24 * time.Hour
)

// An eventType is what a stream knows about one type of event, once an event of that type has failed.
type eventType struct {
	name string
	// clearedAt is when the type was last shown to work: one of its events succeeded, or its outage ended.
	clearedAt time.Time
	// failing has the keys that have failed since then.
	failing keySet
	// newlyFailing has those of them that were not known to have trouble of their own.
	newlyFailing keySet
	// unexplainedAt is the stamp of the last failure at which no event of any type had succeeded since its previous
	// try, and unexplainedError is its error.
	unexplainedAt    time.Time
	unexplainedError string
	// reprieved has the queues whose last attempt has failed, and that wait a moment for other keys to fail too.
	reprieved []*keyQueue
	// outage is nil unless the type is in one.
	outage *outage
}

// An outage is a time in which no failure of one type uses an attempt. The events that have failed wait for its end.
type outage struct {
	typeName string
	// since is when it began, perhaps under an earlier owner. noticedAt is when this scheduler found out.
	since     time.Time
	noticedAt time.Time
	lastError string

	// stopsUntried means that events which have not been tried wait too.
	stopsUntried bool
	// isStreamWide means that too few keys of this type have failed, but nothing succeeded in the whole stream.
	// A success of any type then ends it.
	isStreamWide bool

	// untried and tried have the queues that wait for it in memory, oldest first.
	untried worklist
	tried   worklist
	// parks means that it has lasted long enough for its entries to move to Postgres.
	parks bool
	// mayHaveParked is false once a load has found no parked key that waits for it.
	mayHaveParked bool
	// keptUntil keeps it from being forgotten while its events wait for times that the handler has asked for.
	keptUntil time.Time

	probing outageProbing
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

// A keySet has different keys, up to as many as show an outage.
type keySet []keyName

func (set keySet) with(key keyName) keySet {
	if set.isEnough() || slices.Contains(set, key) {
		return set
	}
	return append(set, key)
}

func (set keySet) isEnough() bool {
	return len(set) >= keysForOutage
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

// hasEnoughFailingKeys reports whether so many keys of the type are failing that none is taken to be at fault.
// The group's parked keys count too, since they may have failed under another replica or an earlier owner.
func (st *stream) hasEnoughFailingKeys(t *eventType) bool {
	keys := slices.Clone(t.failing)
	for _, parked := range st.parkedFailing {
		if st.findType(parked.Type) == t && parked.FailedAt.After(t.clearedAt) {
			keys = keys.with(nameOfStoredKey(parked.Key, parked.EntryName))
		}
	}
	return keys.isEnough()
}

// everythingFails is like hasEnoughFailingKeys, for the keys of all types that have failed since any last succeeded.
func (st *stream) everythingFails() bool {
	keys := slices.Clone(st.failing)
	for _, parked := range st.parkedFailing {
		if parked.FailedAt.After(st.lastSuccess) {
			keys = keys.with(nameOfStoredKey(parked.Key, parked.EntryName))
		}
	}
	return keys.isEnough()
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

func (in FoundFailing) applyToReplica(r *Replica) {
	r.tellScheduler(in)
}

// apply takes in the group's failing keys. They may show an outage before any of this replica's keys fails again.
func (in FoundFailing) apply(s *Scheduler) {
	st := s.streams[in.Stream]
	st.parkedFailing = in.Keys
	for _, parked := range in.Keys {
		st.trackType(parked.Type)
	}
	isQuiet := s.now.Sub(st.lastSuccess) >= s.probePeriod()
	for _, parked := range in.Keys {
		t := st.findType(parked.Type)
		if !parked.CanBeRecalled || t.outage != nil || !parked.FailedAt.After(t.clearedAt) {
			continue
		}
		switch {
		case st.hasEnoughFailingKeys(t):
			s.beginOutage(st, t, parked.Error)
		case isQuiet && parked.FailedAt.After(st.lastSuccess) && st.everythingFails():
			s.beginOutage(st, t, parked.Error)
			t.outage.isStreamWide = true
		}
	}
}

// spreadOutage puts each type in an outage that has failed since the stream's last success.
func (s *Scheduler) spreadOutage(st *stream) {
	for _, name := range slices.Sorted(maps.Keys(st.types)) {
		t := st.types[name]
		if t.outage == nil && t.unexplainedAt.After(st.lastSuccess) {
			s.beginOutage(st, t, t.unexplainedError)
			t.outage.isStreamWide = true
		}
	}
}

// beginOutage puts the type in an outage. The failures that led to it are refunded, as their events come to wait.
func (s *Scheduler) beginOutage(st *stream, t *eventType, cause string) {
	t.outage = &outage{typeName: t.name, since: s.now, noticedAt: s.now, lastError: cause}
	t.outage.probing.lastAt = s.now
	st.inOutage = append(st.inOutage, t)

	// Keys that failed earlier may have been parked for a long wait. The next load recalls them.
	t.outage.mayHaveParked = s.policy.CanPark
	if st.parking.events > 0 {
		st.parking.loadBy(s.now)
	}

	s.endReprieves(t)
	for _, q := range slices.Clone(s.sleepers) {
		if q.stream == st && st.outageToAwait(q.head()) != nil {
			s.relist(q)
		}
	}
	s.withholdRunnable(st)
}

// stopUntried makes even those events of the type wait that have not been tried.
func (s *Scheduler) stopUntried(st *stream, o *outage) {
	o.stopsUntried = true
	s.withholdRunnable(st)
}

// withholdRunnable takes the queues off the handler's worklists that now have an outage to wait for.
func (s *Scheduler) withholdRunnable(st *stream) {
	// The released are listed newest first, and an outage keeps its queues oldest first.
	released := st.released.all()
	slices.Reverse(released)
	for _, q := range slices.Concat(st.retries.all(), released, st.ready.all()) {
		if st.outageToAwait(q.head()) != nil {
			s.relist(q)
		}
	}
}

// outageToAwait returns the outage for whose end the event has to wait before it goes to a handler, or nil.
func (st *stream) outageToAwait(it *item) *outage {
	if len(st.inOutage) == 0 {
		return nil
	}
	t := st.findType(it.eventType)
	if t == nil || t.outage == nil {
		return nil
	}
	h := it.readHistory()
	switch {
	case h.place == Dead, h.isProbe, h.isMarked():
		return nil // Each of these is tried in order to learn something that waiting would not show.
	case t.outage.stopsUntried, h.canBeRecalled():
		return t.outage
	case h.tries.WasTried() && !t.clearedAt.After(h.lastTry):
		return t.outage // Nothing has succeeded since it failed, so another failure would show nothing.
	default:
		return nil
	}
}

// awaitOutage lists a queue whose oldest event has to wait for the end of an outage.
func (s *Scheduler) awaitOutage(q *keyQueue, o *outage) {
	st := q.stream
	h := q.head().editHistory()
	waiting := triesToAwait(h.tries, o)
	if h.place == Parked || h.tries.Refundable > 0 {
		// A parked event waits in Postgres, and a refund must outlast this process.
		h.saveForRetry(waiting, NoTry)
		s.toWrite.pushBack(q)
		return
	}

	h.tries = waiting
	if h.lastTry.IsZero() {
		h.lastTry = s.stamp()
	}
	if o.parks && s.mayPark(st) {
		st.toPark.pushBack(q)
		return
	}
	if s.overBudget(st) {
		q.releaseFields()
	}
	if h.tries.WasTried() {
		o.tried.pushBack(q)
	} else {
		o.untried.pushBack(q)
	}
}

// refunded returns the tries without the failures that an outage has shown to be no fault of the event's.
func refunded(tries wire.Tries) wire.Tries {
	tries.Failures -= tries.Refundable
	tries.Refundable = 0
	return tries
}

// triesToAwait returns the tries of an event that waits for the outage, and for no time of its own.
func triesToAwait(tries wire.Tries, o *outage) wire.Tries {
	tries = refunded(tries)
	tries.Due = time.Time{}
	tries.DueWasAsked = false
	tries.OutageSince = o.since
	tries.OutageType = o.typeName
	return tries
}

// dueInPostgres returns the due time with which a key that has these tries is to be parked.
func (s *Scheduler) dueInPostgres(tries wire.Tries) time.Time {
	if !tries.OutageSince.IsZero() {
		return s.now.Add(indefinitely)
	}
	return tries.Due
}

// recordParkedWait takes in that an event now waits in Postgres with these tries, and sees that it is loaded in time.
func (s *Scheduler) recordParkedWait(st *stream, it *item) {
	h := it.readHistory()
	st.parking.loadBy(h.tries.Due)

	t := st.findType(it.eventType)
	isInOutage := t != nil && t.outage != nil
	switch {
	case h.awaitsOutage() && isInOutage:
		t.outage.mayHaveParked = true
	case h.awaitsOutage():
		st.parking.loadReleasedBy(s.now) // The outage ended while the event was being written.
	case h.canBeRecalled() && isInOutage:
		st.parking.loadBy(s.now) // The outage began meanwhile.
	}
}

// recordSuccess takes in that an event of the type has been applied.
func (s *Scheduler) recordSuccess(st *stream, typeName string) {
	st.lastSuccess = s.stamp()
	st.failing = nil
	if t := st.findType(typeName); t != nil {
		s.clearType(st, t)
	}
	for _, t := range slices.Clone(st.inOutage) {
		if t.outage.isStreamWide {
			s.clearType(st, t)
		}
	}
}

// clearType forgets the failures of the type's keys, and ends its outage.
func (s *Scheduler) clearType(st *stream, t *eventType) {
	t.clearedAt = st.lastSuccess
	t.failing = nil
	t.newlyFailing = nil
	s.endReprieves(t)
	if t.outage == nil {
		return
	}
	hasLasted := s.hasLasted(t.outage)
	s.endOutage(st, t)
	if hasLasted {
		// The other types may have been waiting for the same service.
		for _, other := range st.inOutage {
			other.outage.probing.isUrgent = true
		}
	}
}

// endOutage releases the events that have been waiting for the type's outage.
func (s *Scheduler) endOutage(st *stream, t *eventType) {
	o := t.outage
	t.outage = nil
	st.inOutage = slices.DeleteFunc(st.inOutage, func(other *eventType) bool { return other == t })

	s.relistWaiting(o)
	if o.mayHaveParked && st.parking.events > 0 {
		st.parking.loadReleasedBy(s.now)
	}
}

// relistWaiting enlists afresh the queues that wait for the outage in memory, and the newest untried one last.
func (s *Scheduler) relistWaiting(o *outage) {
	for _, q := range slices.Concat(o.tried.all(), o.untried.all()) {
		s.relist(q)
	}
}

// endReprieves lets the events go on that have been waiting to see whether their last attempt counts.
func (s *Scheduler) endReprieves(t *eventType) {
	for _, q := range t.reprieved {
		if q.isAsleep() && q.head().readHistory().isReprieved {
			q.head().history.excuses.notBefore = time.Time{}
			s.relist(q)
		}
	}
	t.reprieved = nil
}

// forgetOutages is for a stream of which this replica has no shard left. It can no longer tell what fails.
func (s *Scheduler) forgetOutages(st *stream) {
	for _, t := range slices.Clone(st.inOutage) {
		s.endOutage(st, t)
	}
	for _, t := range st.types {
		t.failing = nil
		t.newlyFailing = nil
		t.unexplainedAt = time.Time{}
	}
	st.failing = nil
	st.parkedFailing = nil
	st.probing.toLoad = nil
}

// hasLasted tells an outage from the moment in which a few bad events happen to fail one after the other.
func (s *Scheduler) hasLasted(o *outage) bool {
	return s.now.Sub(o.since) >= s.probePeriod()
}

// describeOutages returns the condition of a stream with regard to its oldest outage.
func (s *Scheduler) describeOutages(st *stream) Condition {
	var condition Condition
	types := 0
	for _, t := range st.inOutage {
		if !s.hasLasted(t.outage) {
			continue
		}
		types++
		if types == 1 || t.outage.since.Before(condition.Unavailable) {
			condition = Condition{Unavailable: t.outage.since, Error: t.outage.lastError, Type: t.name}
		}
		condition.MoreTypes = types - 1
	}
	return condition
}
