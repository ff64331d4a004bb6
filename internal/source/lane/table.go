package lane

import (
	"time"

	"github.com/tailpost/tailpost/internal/wire"
)

// Config is what a term starts from. Most of it is what Postgres has recorded.
type Config struct {
	Timings wire.Timings
	// ShellLine spells out a command that the cause of a hold suggests.
	ShellLine func(command string, args ...string) string

	// Checkpoint is how far the main path had read, and EndOfLog is where the log ends now.
	Checkpoint wire.Position
	EndOfLog   wire.Position
	// Lanes are in the order of their streams and shards.
	Lanes    []wire.Lane
	Settings wire.SettingsByStream
	// DeclaredGroups has the groups of streams that have no lane yet.
	DeclaredGroups map[string][]string
	// Controls has what operators have told groups, by stream and group.
	Controls map[string]map[string]wire.Control
}

// A Table is one relay's picture of all streams and lanes, for one term. It is not safe for concurrent use.
type Table struct {
	timings   wire.Timings
	shellLine func(command string, args ...string) string

	now    time.Time
	agenda agenda
	// plan gathers the news, the deliveries and the read for the next Plan.
	plan Plan

	settings wire.SettingsByStream
	// retained is when the oldest batch was sequenced that a replay could still send whole.
	retained       time.Time
	declaredGroups map[string][]string
	controls       map[string]map[string]wire.Control

	// cursor is how far the main path has read, and checkpoint is how much of that is saved.
	cursor     wire.Position
	checkpoint wire.Position
	// anchor was the end of the log when the term began.
	anchor wire.Position

	streams map[string]*stream
	byKey   map[string]*lane
	// moving has the names of the streams that are not on the keys that their settings ask for.
	moving map[string]bool
	// lagging has the lanes that are unchecked, clearing or catching up.
	lagging map[*lane]bool
	// turns counts the changes of state. See lane.turn.
	turns uint64

	// reading, unless nil, is the read that is under way.
	reading *read
	// readFromOldest alternates from one read to the next. See startRead.
	readFromOldest bool
	// mainPathWaits has the main path stand still, until the next Tick at most, during what may be a lane's last read.
	// Otherwise no lane would ever be level with a busy main path.
	mainPathWaits bool

	sweep       sweep
	refreshedAt time.Time

	memory Memory
	// outOfMemoryAt is when Redis last refused a call for lack of memory.
	outOfMemoryAt time.Time
}

// NewTable returns a table whose first plans check every lane. That is done before the main path moves, so that the
// log need not be read twice.
func NewTable(cfg Config) *Table {
	t := &Table{
		timings:        cfg.Timings,
		shellLine:      cfg.ShellLine,
		settings:       cfg.Settings,
		declaredGroups: cfg.DeclaredGroups,
		controls:       cfg.Controls,
		cursor:         cfg.Checkpoint,
		checkpoint:     cfg.Checkpoint,
		anchor:         cfg.EndOfLog,
		streams:        map[string]*stream{},
		byKey:          map[string]*lane{},
		moving:         map[string]bool{},
		lagging:        map[*lane]bool{},
	}
	for _, row := range cfg.Lanes {
		l := t.addLane(row)
		l.saved = row
		// The mode may have changed while no relay ran, and Redis may have lost what the groups had yet to read.
		leavesItsKeys := l.hasKey() && t.keysWanted(row.Stream) == 0
		if row.Behind || leavesItsKeys {
			l.stream.owed = t.cursor
		}
	}
	t.agenda.add(t.refreshSettings, t.visitAll)
	return t
}

// StreamCount is the number of streams.
func (t *Table) StreamCount() int { return len(t.streams) }

// addLane adds a lane, and its stream if that is new. A lane with a key starts unchecked.
func (t *Table) addLane(row wire.Lane) *lane {
	s := t.streams[row.Stream]
	if s == nil {
		s = &stream{name: row.Stream}
		t.streams[s.name] = s
	}
	l := &lane{Lane: row, stream: s, key: row.Key(), state: joining}
	s.lanes = append(s.lanes, l)

	switch {
	case l.hasKey():
		t.byKey[l.key] = l
		if !row.Behind {
			l.quietUntil = t.cursor
		}
		t.enter(l, unchecked)
		l.resumeAt(l.Head)
	case !row.Behind:
		t.enter(l, publishing)
	}
	return l
}

// enter is the only way from one state to another.
func (t *Table) enter(l *lane, next state) {
	if l.state == level && next != level {
		// From here on the lane keeps its own cursor.
		l.reach(t.cursor)
		l.quietUntil = l.cursor
	}
	l.state = next
	l.Behind = next != level && next != publishing
	t.turns++
	l.turn = t.turns

	if next == unchecked || next == clearing || next == catchingUp {
		t.lagging[l] = true
	} else {
		delete(t.lagging, l)
	}
}

// postpone has the lane checked again, later after each failure in a row.
func (t *Table) postpone(l *lane) {
	t.enter(l, unchecked)
	l.failures++
	l.retryAt = t.now.Add(wire.ServerBackoff.After(l.failures))
}

// rejoinIfCaughtUp puts a lane that has caught up back on the main path.
func (t *Table) rejoinIfCaughtUp(l *lane) {
	if l.state != catchingUp || l.stream.draining || l.cursor.Before(t.cursor) {
		return
	}
	if !l.cursor.Before(l.Head) {
		// A replay across a change of shards may end before the position at which the new lanes began.
		l.Head = l.markerAt
	}
	l.roomWanted = 0
	t.enter(l, level)
	t.release(l)
}

// goal is how far a lane that is behind may read. That is never past the main path, because only the main path's
// reads show that Postgres has not gone back to an earlier state.
func (t *Table) goal(l *lane) wire.Position {
	if l.stream.draining {
		return wire.Earlier(l.stream.end(), t.cursor)
	}
	return t.cursor
}

// limit is the bound on the length of the lane's key.
func (t *Table) limit(l *lane) wire.Limit {
	settings := t.settings.Of(l.Stream)
	limit := wire.Limit{MaxLen: settings.MaxLen, Drop: settings.Drops()}
	if l.losses.hasCeiling(t.now) {
		limit.MaxLen = min(limit.MaxLen, l.losses.ceiling)
	}
	return limit
}

// keysWanted is how many keys the stream's settings ask for: none if it only publishes.
func (t *Table) keysWanted(stream string) int { return t.settings.Of(stream).Keys() }

// furthestKnown is the furthest position that is known to be in the log.
func (t *Table) furthestKnown() wire.Position { return wire.Later(t.anchor, t.cursor) }
