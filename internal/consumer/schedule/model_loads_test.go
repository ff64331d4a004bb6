package schedule

import (
	"cmp"
	"slices"
	"time"
)

// This file answers loads as Postgres would.

type modelWaitKind uint8

const (
	waitsForTime modelWaitKind = iota
	waitsRefundable
	waitsUntried
	waitsTried
)

func (k *modelKey) setDue(now time.Time) {
	k.due = now
	k.waitSetAt = now
	k.waitKind = waitsForTime
}

// setWait makes the key wait as its oldest event says.
func (k *modelKey) setWait(now time.Time, e Event) {
	k.setDue(now)
	k.due = e.Tries.Due
	k.waitType = cmp.Or(e.Tries.OutageType, e.Type)
	switch {
	case !e.Tries.OutageSince.IsZero() && e.Tries.WasTried():
		k.waitKind = waitsTried
	case !e.Tries.OutageSince.IsZero():
		k.waitKind = waitsUntried
	case e.Tries.Refundable > 0 && !e.Tries.DueWasAsked:
		k.waitKind = waitsRefundable
	}
}

func (k *modelKey) awaitsOutage() bool {
	return k.waitKind == waitsUntried || k.waitKind == waitsTried
}

func (m *model) answerLoad() {
	load := m.loads[0]
	m.loads = m.loads[1:]
	st := m.streams[load.Stream]

	loaded := Loaded{Stream: load.Stream}
	for _, event := range m.letters {
		shard := event.key.shard
		isMine := shard.isOpen() && slices.Contains(st.shards, shard)
		if isMine && event.retryAsked && !slices.Contains(load.SkipLetters, event.entry.String()) {
			loaded.Events = append(loaded.Events, event.in(Dead))
		}
	}

	skipped := map[string]bool{}
	for _, keyID := range load.SkipKeys {
		skipped[keyID] = true
	}
	// waiting has the keys of all replicas, in the order in which they began to wait.
	var waiting []*modelKey
	for _, key := range st.keys {
		if key.waits && key.heldBy == nil && !skipped[key.id] {
			waiting = append(waiting, key)
		}
	}
	slices.SortStableFunc(waiting, func(a, b *modelKey) int { return a.waitSetAt.Compare(b.waitSetAt) })
	mine := keysWhere(waiting, func(key *modelKey) bool { return key.shard.isOpen() })

	found := FoundFailing{Stream: load.Stream, Keys: failingKeys(waiting)}
	loaded.Events = append(loaded.Events, m.takeKeys(load, mine)...)
	if load.WantsFailing {
		m.step(found)
	}
	m.step(loaded)
}

func keysWhere(keys []*modelKey, matches func(*modelKey) bool) []*modelKey {
	var found []*modelKey
	for _, key := range keys {
		if matches(key) {
			found = append(found, key)
		}
	}
	return found
}

// takeKeys returns the first events of the keys that the load asks for.
func (m *model) takeKeys(load Load, keys []*modelKey) []Event {
	due := keysWhere(keys, func(key *modelKey) bool { return !key.due.After(m.now) })
	slices.SortStableFunc(due, func(a, b *modelKey) int { return a.due.Compare(b.due) })
	notDue := keysWhere(keys, func(key *modelKey) bool { return key.due.After(m.now) })

	var recalled, released, untried, tried []*modelKey
	for _, key := range notDue {
		i := slices.IndexFunc(load.Outages, func(o TypeOutage) bool { return o.Type == key.waitType })
		isProbed := load.Probe != nil && load.Probe.Type == key.waitType
		switch {
		case key.waitKind == waitsRefundable && i >= 0:
			recalled = append(recalled, key)
		case !key.awaitsOutage():
		case load.Release && (i < 0 || (key.waitKind == waitsUntried && !load.Outages[i].StopsUntried)):
			released = append(released, key)
		case isProbed && key.waitKind == waitsUntried:
			untried = append(untried, key)
		case isProbed:
			tried = append(tried, key)
		}
	}

	var events []Event
	take := func(keys []*modelKey, reason LoadReason) {
		for _, key := range keys {
			events = append(events, m.takeKey(key, reason)...)
		}
	}
	take(due[:min(len(due), load.Keys)], Due)
	take(recalled, Recalled)
	take(released[max(len(released)-load.Keys, 0):], Due)
	switch {
	case len(untried) > 0 && load.Probe.Newest:
		take(untried[len(untried)-1:], Probe)
	case len(untried) > 0:
		take([]*modelKey{pickAtRandom(m.dice, untried)}, Probe)
	case len(tried) > 0:
		take([]*modelKey{pickAtRandom(m.dice, tried)}, Probe)
	}
	return events
}

func (m *model) takeKey(key *modelKey, reason LoadReason) []Event {
	// A load may return only the first of a key's events.
	count := min(len(key.parked), 4)
	if reason != Due || key.parked[0].tries.WasTried() {
		count = 1
	}
	var events []Event
	for _, parked := range key.parked[:count] {
		event := parked.in(Parked)
		event.LoadedAs = reason
		events = append(events, event)
	}
	key.setDue(m.now)
	return events
}

// failingKeys returns the three keys of each type that failed last.
func failingKeys(waiting []*modelKey) []FailingKey {
	var failing []FailingKey
	counts := map[string]int{}
	for _, key := range slices.Backward(waiting) {
		hasFailed := key.waitKind == waitsRefundable || key.waitKind == waitsTried
		if !hasFailed || counts[key.waitType] == keysForOutage {
			continue
		}
		counts[key.waitType]++
		failing = append(failing, FailingKey{
			Key:           key.name,
			EntryName:     key.parked[0].entry.String(),
			Type:          key.waitType,
			Error:         key.parked[0].tries.Error,
			FailedAt:      key.waitSetAt,
			CanBeRecalled: key.shard.isOpen() && key.waitKind == waitsRefundable,
		})
	}
	return failing
}
