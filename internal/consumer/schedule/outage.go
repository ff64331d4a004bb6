package schedule

import (
	"maps"
	"slices"
	"time"
)

// This file begins and ends outages, on the evidence that evidence.go keeps.

const (
	// keysForOutage is how many keys must fail, with no success between, to show that the events are not at fault.
	keysForOutage = 3
	// longestKept bounds how long an outage is remembered for which no event waits.
	longestKept = 5 * time.Minute
)

// An outage is a time in which no failure of one type uses an attempt. The events that have failed wait for its end.
type outage struct {
	typeName string
	// since is when it began, perhaps under an earlier owner. noticedAt is when this scheduler found out.
	since     time.Time
	noticedAt time.Time
	// noticedStamp tells which calls began after that. Only their success ends it.
	noticedStamp time.Time
	lastError    string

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

// hasEnoughFailingKeys reports whether so many keys of the type are failing that none is taken to be at fault.
// The group's parked keys count too, since they may have failed under another replica or an earlier owner.
func (st *stream) hasEnoughFailingKeys(t *eventType) bool {
	keys := t.failing.names()
	for _, parked := range st.parkedFailing {
		if st.findType(parked.Type) == t && parked.FailedAt.After(t.workedAt) {
			keys = keys.with(nameOfStoredKey(parked.Key, parked.EntryName))
		}
	}
	return keys.isEnough()
}

// everythingFails is like hasEnoughFailingKeys, for the keys of all types that have failed since any last succeeded.
func (st *stream) everythingFails() bool {
	keys := st.failing.names()
	for _, parked := range st.parkedFailing {
		if parked.FailedAt.After(st.workedAt) {
			keys = keys.with(nameOfStoredKey(parked.Key, parked.EntryName))
		}
	}
	return keys.isEnough()
}

// updateOutage begins or widens the outage that a failure shows, if it shows one. It is for the failure of an event
// whose type has not worked since its previous try.
func (s *Scheduler) updateOutage(f failure) {
	st := f.queue.stream
	t := f.eventType
	if !f.streamWorked && st.everythingFails() {
		s.spreadOutage(st)
	}

	// Unavailable names an outage, unless it asks for a wait. That is a throttle, which needs no probes.
	isNamed := f.Kind == Unavailable && !f.Asked
	if isNamed || st.hasEnoughFailingKeys(t) {
		s.ensureOutage(st, t, f.Error)
		t.outage.isStreamWide = false
	}

	// An earlier owner may have put the event to wait. That outage goes on, however few of its keys this replica has.
	waitingSince := f.history.tries.OutageSince
	if f.history.awaitsOutage() && waitingSince.After(t.workedAt) {
		s.ensureOutage(st, t, f.Error)
		if waitingSince.Before(t.outage.since) {
			t.outage.since = waitingSince
		}
	}

	if t.outage != nil && !t.outage.stopsUntried && t.tolerance.isUsedUp(s.policy.Workers) {
		t.outage.stopsUntried = true
		s.withholdRunnable(st)
	}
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
	// On a stream that flows, a few failing keys of different types are no outage.
	isQuiet := s.now.Sub(st.workedAt) >= s.probePeriod()
	for _, parked := range in.Keys {
		t := st.findType(parked.Type)
		isStillFailing := parked.FailedAt.After(t.workedAt)
		if t.outage != nil || !parked.CanBeRecalled || !isStillFailing {
			continue
		}
		switch {
		case st.hasEnoughFailingKeys(t):
			s.ensureOutage(st, t, parked.Error)
		case isQuiet && parked.FailedAt.After(st.workedAt) && st.everythingFails():
			s.ensureOutage(st, t, parked.Error)
			t.outage.isStreamWide = true
		}
	}
}

// spreadOutage is for a stream in which nothing succeeds. It begins an outage for each type that has failed meanwhile.
func (s *Scheduler) spreadOutage(st *stream) {
	for _, name := range slices.Sorted(maps.Keys(st.types)) {
		t := st.types[name]
		if t.outage == nil && t.unexplainedAt.After(st.workedAt) {
			s.ensureOutage(st, t, t.unexplainedError)
			t.outage.isStreamWide = true
		}
	}
}

// ensureOutage puts the type in an outage, unless it is in one. The failures that led to it are refunded, as their
// events come to wait.
func (s *Scheduler) ensureOutage(st *stream, t *eventType, cause string) {
	if t.outage != nil {
		return
	}
	t.outage = &outage{typeName: t.name, since: s.now, noticedAt: s.now, noticedStamp: s.stamp(), lastError: cause}
	t.outage.probing.lastAt = s.now
	st.inOutage = append(st.inOutage, t)

	// Keys that failed earlier may have been parked for a long wait. The next load recalls them.
	t.outage.mayHaveParked = s.policy.CanPark
	if st.parking.events > 0 {
		st.parking.loadBy(s.now)
	}

	s.endReprieves(t, t.outage.noticedStamp)
	for _, q := range slices.Clone(s.sleepers) {
		if q.stream == st && st.outageToAwait(q.head()) != nil {
			s.relist(q)
		}
	}
	s.withholdRunnable(st)
}

// recoverFromOutage ends an outage after a success. Even the failures that came while that call was in flight are
// forgotten, so that each waiting event gets its free try.
func (s *Scheduler) recoverFromOutage(st *stream, t *eventType) {
	now := s.stamp()
	st.markWorked(now)
	s.markTypeWorked(t, now)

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

// forgetOutages is for a stream of which this replica has no shard left. It can no longer tell what fails.
func (s *Scheduler) forgetOutages(st *stream) {
	for _, t := range slices.Clone(st.inOutage) {
		s.endOutage(st, t)
	}
	for _, t := range st.types {
		t.failing = nil
		t.tolerance = tolerance{}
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
