package lane

import (
	"slices"
	"time"

	"github.com/tailpost/tailpost/internal/wire"
)

// When someone else removes entries that a group still needs, Redis moves the marker back, and the events from there on
// are sent again. Those of their entries that outlived the removal are deleted first. Otherwise a group would read them
// before the earlier events that were removed.

// startClearing takes in a check that has found a stretch of entries which will come again.
func (t *Table) startClearing(l *lane, stretch wire.Stretch) {
	isNewRemoval := stretch.Through != l.toClear.Through
	if isNewRemoval {
		l.losses.noteRemoval(t.now, t.timings.RemovalRest)
		t.tell(News{Kind: Removed, Key: l.key})
	}
	l.toClear = stretch
	l.retryAt = time.Time{}
	t.enter(l, clearing)
}

// clearSomeEntries clears the first part of what the lane has yet to look through.
func (t *Table) clearSomeEntries(l *lane) {
	t.agenda.add(func() {
		ask(t, ScanEntries{Key: l.key, Stretch: l.toClear}, func(scanned Scanned) {
			if scanned.Err != nil {
				t.holdForRedisError(l, scanned.Err)
				return
			}
			c := &clearance{table: t, lane: l, entries: scanned.Entries, rest: scanned.Rest}
			t.agenda.add(c.keepOwnEntries, c.deleteEntries)
		})
	})
}

// A clearance deletes this source's entries among those that one scan has found.
type clearance struct {
	table   *Table
	lane    *lane
	entries []Entry
	// rest is the stretch after them.
	rest wire.Stretch
}

// keepOwnEntries leaves out the entries of other writers. Only the outbox can tell them from this source's.
func (c *clearance) keepOwnEntries() {
	ids := make([]string, len(c.entries))
	for i, entry := range c.entries {
		// Another writer's id may be any bytes. One that is too long stays too long to match an id of the outbox.
		ids[i] = wire.MakeStorable(entry.EventID, wire.MaxName+1)
	}

	ask(c.table, FindEvents{Stream: c.lane.Stream, EventIDs: ids}, func(found EventsFound) {
		if found.Err != nil {
			c.table.agenda.fail(found.Err)
			return
		}
		isOwn := make(map[string]bool, len(found.EventIDs))
		for _, id := range found.EventIDs {
			isOwn[id] = true
		}
		c.entries = slices.DeleteFunc(c.entries, func(entry Entry) bool { return !isOwn[entry.EventID] })
	})
}

// deleteEntries names the marker, so that a relay which has been replaced deletes nothing of its successor's refill.
func (c *clearance) deleteEntries() {
	t := c.table
	l := c.lane
	ask(t, DeleteEntries{Key: l.key, Marker: l.marker, Entries: c.entries}, func(done Done) {
		if done.Err != nil {
			t.holdForRedisError(l, done.Err)
			return
		}
		l.toClear = c.rest
		l.cleared = c.rest.Empty()
		if l.cleared {
			t.enter(l, unchecked)
		} else {
			t.enter(l, clearing) // It goes behind the other lanes that are clearing.
		}
	})
}
