package lane

import (
	"slices"
	"time"

	"github.com/tailpost/tailpost/internal/source/catalog"
	"github.com/tailpost/tailpost/internal/support/pause"
	"github.com/tailpost/tailpost/internal/window"
	"github.com/tailpost/tailpost/internal/wire"
)

// A Table is one relay's picture of all streams and lanes.
type Table struct {
	// Now is the time for all that follows. The caller keeps it current.
	Now time.Time
	catalog.Current
	Memory Memory
	// RemovalRest is the wait before the refill of a lane from which someone keeps removing entries.
	RemovalRest wire.Backoff
	// News is what has happened that people should hear of. The caller empties it.
	News []News

	// cursor is how far the main path has read, and checkpoint how much of that is saved.
	cursor, checkpoint wire.Position
	// anchor was the end of the log when the term began.
	anchor   wire.Position
	declared map[string][]string
	controls catalog.Controls

	streams map[string]*Stream
	byKey   map[string]*Lane
	// lagging has the lanes that are Unchecked, Clearing or CatchingUp.
	lagging map[*Lane]bool
	// oldestNext is whose turn it is among the lanes that catch up.
	oldestNext bool
	refusedAt  time.Time
}

// Memory is what Redis has said of its own.
type Memory struct{ NearlyFull, Evicting bool }

// NewTable starts from what Postgres has recorded. Every lane with a key is Unchecked.
func NewTable(state catalog.State, anchor wire.Position) *Table {
	t := &Table{
		Current: catalog.Current{Settings: state.Settings}, cursor: state.Checkpoint, checkpoint: state.Checkpoint, anchor: anchor,
		RemovalRest: wire.DefaultTimings().RemovalRest,
		declared:    state.Declared, controls: state.Controls,
		streams: map[string]*Stream{}, byKey: map[string]*Lane{}, lagging: map[*Lane]bool{},
	}
	for _, row := range state.Lanes {
		l := t.add(row)
		l.saved = row
		// The mode may have changed while no relay ran, and Redis may have lost what the groups had yet to read.
		leavesItsKeys := row.Shards > 0 && t.Settings.Of(row.Stream).Keys() == 0
		if row.Behind || leavesItsKeys {
			l.stream.owed = t.cursor
		}
	}
	return t
}

func (t *Table) add(row catalog.Lane) *Lane {
	s := t.streams[row.Stream]
	if s == nil {
		s = &Stream{Name: row.Stream}
		t.streams[s.Name] = s
	}
	l := &Lane{Lane: row, stream: s, key: row.Key()}
	s.lanes = append(s.lanes, l)
	switch {
	case l.Shards == 0 && !l.Behind:
		t.enter(l, Publishing)
	case l.Shards > 0:
		if t.byKey[l.key] = l; !l.Behind {
			l.quietUntil = t.cursor
		}
		t.enter(l, Unchecked)
		l.resumeAt(l.Head)
	}
	return l
}

// enter is the only way from one state to another.
func (t *Table) enter(l *Lane, next State) {
	if l.state == Level && next != Level {
		l.reach(t.cursor)
		l.quietUntil = l.cursor
	}
	l.state, l.Behind = next, next != Level && next != Publishing
	if next == Unchecked || next == Clearing || next == CatchingUp {
		t.lagging[l] = true
	} else {
		delete(t.lagging, l)
	}
}

// postpone has the lane checked again, later each time.
func (t *Table) postpone(l *Lane) {
	t.enter(l, Unchecked)
	l.failures++
	l.retryAt = t.Now.Add(pause.Backoff(l.failures))
}

// rejoin puts a lane that has caught up back on the main path.
func (t *Table) rejoin(l *Lane) {
	if l.state != CatchingUp || l.stream.draining || l.cursor.Before(t.cursor) {
		return
	}
	if !l.cursor.Before(l.Head) {
		l.Head = l.at // a replay across a change of shards may end before the position at which they began
	}
	l.wanted = 0
	t.enter(l, Level)
	t.release(l)
}

// goal is how far a lane that is behind may read. Never past the main path, whose anchor alone
// shows that Postgres has not gone back.
func (t *Table) goal(l *Lane) wire.Position {
	if l.stream.draining {
		return wire.Earlier(l.stream.end(), t.cursor)
	}
	return t.cursor
}

func (t *Table) limit(l *Lane) window.Limit {
	settings := t.Settings.Of(l.Stream)
	if l.losses.capped(t.Now) {
		settings.MaxLen = min(settings.MaxLen, l.losses.ceiling)
	}
	return window.Limit{MaxLen: settings.MaxLen, Drop: settings.Drops()}
}

// Cursor is how far the main path has read.
func (t *Table) Cursor() wire.Position { return t.cursor }

// Known is the furthest position that is known to be in the log.
func (t *Table) Known() wire.Position { return wire.Later(t.anchor, t.cursor) }

// Unsaved returns the lanes that have changed, and whether anything has.
func (t *Table) Unsaved() (rows []catalog.Lane, changed bool) {
	for _, s := range t.streams {
		for _, l := range s.lanes {
			if !l.Equal(l.saved) {
				rows = append(rows, l.Lane)
			}
		}
	}
	return rows, len(rows) > 0 || t.cursor != t.checkpoint
}

// Saved notes that Postgres has the cursor, and what Unsaved has just returned.
func (t *Table) Saved(rows []catalog.Lane) {
	t.checkpoint = t.cursor
	for _, row := range rows {
		t.streams[row.Stream].lanes[row.Shard].saved = row
	}
}

// HaveNewGroups reports whether any of the lanes has groups other than those saved. A group is saved
// before more is appended, or a refill would go on without it.
func HaveNewGroups(lanes []*Lane) bool {
	return slices.ContainsFunc(lanes, func(l *Lane) bool { return !slices.Equal(l.Groups, l.saved.Groups) })
}
