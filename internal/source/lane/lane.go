package lane

import (
	"time"

	"github.com/tailpost/tailpost/internal/wire"
)

// A state is where a lane is in the diagram of docs/how-it-works.md.
type state uint8

const (
	// A joining lane has no key yet, and keeps its stream's place in the log.
	joining state = iota
	// A publishing lane has no key and needs none, since its stream only publishes. Its floor follows the checkpoint.
	publishing
	// An unchecked lane has had a surprise. Nothing is appended until Redis has confirmed its marker and groups.
	unchecked
	// A clearing lane deletes the entries that a refill is about to repeat, so that none is read out of order.
	clearing
	// A lane that is catchingUp reads the log by itself.
	catchingUp
	// A level lane is on the main path.
	level
	// A halted lane goes no further in this term.
	halted
)

// A lane is one Redis key of a stream or, while the stream has none, the stream's place in the log.
type lane struct {
	// Lane is the row for Postgres as it is now. Its Behind follows from the state.
	wire.Lane
	// saved is the row as Postgres has it.
	saved wire.Lane

	stream *stream
	key    string
	state  state
	// turn orders the lanes by when they entered their state, so that each gets its turn.
	turn uint64

	// markerAt is where the key's marker is believed to be, and marker is its text.
	markerAt wire.Position
	marker   wire.Marker
	// cursor is a position up to which Redis has all of the lane's events. For a level lane, the table's cursor is
	// one too. Invariant: Floor <= markerAt <= cursor.
	cursor wire.Position
	// The lane has no event after Head and up to quietUntil, so a refill can skip that stretch.
	quietUntil wire.Position

	// What Redis last said: how many entries the key has, how many more fit, and which group is furthest behind.
	length       int64
	room         int64
	slowestGroup string
	// hasUnstorableGroup means that the key has a group whose name Postgres cannot store, so it is never recorded.
	hasUnstorableGroup bool
	// roomWanted counts the events that did not fit.
	roomWanted int64
	// appendedSinceCheck lets Redis tell whether someone else has removed entries.
	appendedSinceCheck int64

	// toClear is what a clearing lane has yet to look through. Redis remembers the whole stretch until a check tells it
	// that it is cleared.
	toClear wire.Stretch
	cleared bool

	// failures counts those in a row, and retryAt is when the lane may go on.
	failures int
	retryAt  time.Time
	losses   losses
}

func (l *lane) hasKey() bool { return l.Shards > 0 }

// isChecked reports whether Redis has confirmed the marker since the last surprise.
func (l *lane) isChecked() bool { return l.state == catchingUp || l.state == level }

func (l *lane) isLevel() bool { return l.state == level }

// resumeAt puts the marker and the cursor at p, even if that moves them back.
func (l *lane) resumeAt(p wire.Position) {
	l.cursor = wire.Position{}
	l.moveMarker(p)
}

// moveMarker notes that the key's marker is at p.
func (l *lane) moveMarker(p wire.Position) {
	l.markerAt = p
	l.marker = p.Marker(l.Era())
	l.Head = wire.Later(l.Head, p)
	l.reach(p)
}

// reach notes that Redis has all of the lane's events up to p.
func (l *lane) reach(p wire.Position) {
	l.cursor = wire.Later(l.cursor, p)
	if !l.cursor.Before(l.Head) {
		l.cursor = wire.Later(l.cursor, l.quietUntil)
	}
}
