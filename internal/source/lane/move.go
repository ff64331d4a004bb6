package lane

import (
	"cmp"
	"slices"

	"github.com/tailpost/tailpost/internal/wire"
)

// move takes each stream as far as it can go towards the keys that its settings ask for. See stream for the steps.
func (t *Table) move(streams []*stream) {
	names := make([]string, len(streams))
	for i, s := range streams {
		names[i] = s.name
	}

	t.agenda.add(func() {
		ask(t, ReadLayouts{Streams: names}, func(read LayoutsRead) {
			moves := make([]*streamMove, len(streams))
			for i, s := range streams {
				m := &streamMove{table: t, stream: s, layout: read.Layouts[i]}
				moves[i] = m
				// The tasks that a task adds run before those that were added earlier, so each step ends before the next.
				t.agenda.add(m.leaveOldKeys, m.joinNewKeys, m.noteIfUnfinished)
			}
			t.agenda.add(func() { t.announceLostCounts(moves) })
		})
	})
}

// A streamMove is one try to bring a stream to the keys that its settings ask for.
type streamMove struct {
	table  *Table
	stream *stream
	// layout is what Redis announced when the try began.
	layout wire.Layout
	// countIsLost means that the stream has several keys, and that Redis announces no count.
	countIsLost bool

	// newCount is how many keys it is to join, and oldKeys are those that consumers read until then.
	newCount int
	oldKeys  []string
}

// leaveOldKeys drains the stream if it has the wrong number of keys, and withdraws from them once it has drained.
//
// The save comes before the withdrawal. After a crash in the other order, the saved lanes would lack their markers, and
// so be taken for lost and refilled.
func (m *streamMove) leaveOldKeys() {
	t := m.table
	leftKeys := t.drain(m.stream, m.layout)
	if leftKeys == nil {
		return
	}
	t.agenda.add(t.save)
	// A failure does no harm here. If the shard count is to change, joinNewKeys withdraws the markers again.
	t.withdraw(leftKeys, func(error) {})
}

// joinNewKeys gives keys to a stream that has none. If consumers read another number of keys, the new count has to be
// announced first, and that waits until nobody needs the old keys.
func (m *streamMove) joinNewKeys() {
	t := m.table
	s := m.stream
	if s.keyCount() > 0 {
		m.countIsLost = s.keyCount() > 1 && m.layout == wire.Layout{}
		return
	}
	m.newCount = t.prepareToJoin(s, m.layout)
	if m.newCount == 0 {
		return
	}
	if m.newCount == m.layout.Shards() {
		t.join(s, m.newCount)
		return
	}

	// A shard of "orders" has the same key as a stream named "orders:0". This stream's own lanes have left byKey.
	belongsToAnotherStream := func(key string) bool { return t.byKey[key] != nil }
	m.oldKeys = slices.DeleteFunc(wire.ShardKeys(s.name, m.layout.Shards()), belongsToAnotherStream)
	t.withdraw(m.oldKeys, func(err error) {
		if err != nil {
			t.holdForRedisError(s.place(), err)
			return
		}
		t.agenda.add(m.surveyOldKeys)
	})
}

// surveyOldKeys goes on to announce the new count if nobody needs the old keys, and otherwise holds the stream.
func (m *streamMove) surveyOldKeys() {
	t := m.table
	place := m.stream.place()
	ask(t, SurveyKeys{Keys: m.oldKeys}, func(surveyed Surveyed) {
		for _, survey := range surveyed.Surveys {
			if survey.Err != nil {
				t.holdForRedisError(place, survey.Err)
				return
			}
			if reason, needed := m.whyStillNeeded(survey); needed {
				t.hold(place, reason)
				return
			}
		}

		// The groups of the old keys come along to the new ones.
		for _, survey := range surveyed.Surveys {
			for _, group := range survey.Groups {
				if wire.Storable(group.Name) {
					place.Groups = union(place.Groups, group.Name)
				}
			}
		}
		t.agenda.add(m.announceNewCount)
	})
}

// whyStillNeeded reports whether another database writes an old key, or its entries have yet to be read.
func (m *streamMove) whyStillNeeded(key Survey) (reason wire.Hold, needed bool) {
	t := m.table
	name := m.stream.name
	if len(key.Sources) > 0 {
		return sourcesDisagree(key.Sources[0], m.layout.Shards(), m.newCount), true
	}
	for _, group := range key.Groups {
		if group.HasWork {
			return mustDrain(group.Name, m.newCount), true
		}
	}
	if len(key.Groups) == 0 && key.Length > 0 && !t.settings.Of(name).Drops() {
		return mustDrain("", m.newCount), true
	}
	return wire.Hold{}, false
}

// announceNewCount sends consumers to the new keys. If someone else has changed the count meanwhile, it does nothing,
// and the next tick tries again.
func (m *streamMove) announceNewCount() {
	t := m.table
	s := m.stream
	ask(t, Announce{Stream: s.name, Seen: m.layout, Shards: m.newCount}, func(announced Announced) {
		switch {
		case announced.Err != nil:
			t.holdForRedisError(s.place(), announced.Err)
		case announced.Changed:
			t.tell(News{Kind: Resharded, Key: s.name, Shards: m.newCount})
			t.agenda.add(m.removeUnusedKeys, func() { t.join(s, m.newCount) })
		}
	})
}

// removeUnusedKeys only tidies up, so a failure does not matter.
func (m *streamMove) removeUnusedKeys() {
	newKeys := wire.ShardKeys(m.stream.name, m.newCount)
	isReused := func(key string) bool { return slices.Contains(newKeys, key) }
	unused := slices.DeleteFunc(slices.Clone(m.oldKeys), isReused)
	ask(m.table, RemoveIfEmpty{Keys: unused}, func(Done) {})
}

// noteIfUnfinished has every tick visit the stream until it is on the right keys.
func (m *streamMove) noteIfUnfinished() {
	t := m.table
	name := m.stream.name
	if m.stream.keyCount() == t.keysWanted(name) {
		delete(t.moving, name)
	} else {
		t.moving[name] = true
	}
}

// announceLostCounts restores the shard counts that Redis has lost. It confirms first, because a count is also missing
// when an operator has dropped the stream.
func (t *Table) announceLostCounts(moves []*streamMove) {
	var announcements []task
	for _, m := range moves {
		if m.countIsLost {
			announcements = append(announcements, m.announceLostCount)
		}
	}
	if len(announcements) > 0 {
		t.agenda.add(t.confirm)
		t.agenda.add(announcements...)
	}
}

// announceLostCount ignores a failure, since the next sweep tries again.
func (m *streamMove) announceLostCount() {
	ask(m.table, Announce{Stream: m.stream.name, Shards: m.stream.keyCount()}, func(Announced) {})
}

// withdraw removes this source's markers from the keys, and then calls finished with the first error, if any.
//
// It finds the markers, confirms, and only then removes those that it found. So it removes only markers that it saw
// while its picture of the catalog was current. Otherwise a relay that froze here could remove its successor's.
func (t *Table) withdraw(keys []string, finished func(error)) {
	var withdrawals []wire.Reset
	var err error

	find := func() {
		ask(t, FindMarkers{Keys: keys}, func(found MarkersFound) {
			withdrawals = found.Withdrawals
			err = found.Err
		})
	}
	// The write fails if another relay has taken over, whose markers these may be.
	confirm := func() {
		if err == nil && len(withdrawals) > 0 {
			t.write(t.unsavedRows(), func(saveErr error) { err = saveErr })
		}
	}
	remove := func() {
		if err == nil && len(withdrawals) > 0 {
			ask(t, ResetMarkers{Resets: withdrawals}, func(reset MarkersReset) { err = cmp.Or(reset.Errs...) })
		}
	}
	t.agenda.add(find, confirm, remove, func() { finished(err) })
}
