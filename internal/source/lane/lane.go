// Package lane makes the relay's decisions: where each Redis key goes on from, what to trim from it,
// and when to hold it. It has no I/O, clock or goroutine. The relay tells a Table what the servers
// have said, and asks it what to do next.
package lane

import (
	"time"

	"github.com/tailpost/tailpost/internal/source/catalog"
	"github.com/tailpost/tailpost/internal/window"
	"github.com/tailpost/tailpost/internal/wire"
)

// A State is where a lane is in the diagram of docs/how-it-works.md.
type State uint8

// The states.
const (
	// Joining has no key yet, and keeps its stream's place in the log.
	Joining State = iota
	// Publishing has no key, and needs none. Its floor follows the checkpoint.
	Publishing
	// Unchecked has had a surprise. Nothing is appended until Redis has confirmed its marker and groups.
	Unchecked
	// Clearing deletes the entries that a refill is about to repeat, so that none is read out of order.
	Clearing
	// CatchingUp reads the log by itself.
	CatchingUp
	// Level is on the main path.
	Level
	// Halted goes no further in this term.
	Halted
)

func (s State) String() string {
	return [...]string{"joining", "publishing", "unchecked", "clearing", "catching up", "level", "halted"}[s]
}

// A Lane is one Redis key of a stream or, while the stream has none, its place in the log.
type Lane struct {
	// Lane is the row for Postgres, whose Behind follows from the state.
	catalog.Lane
	saved  catalog.Lane
	stream *Stream
	key    string
	state  State

	// at is where the marker is believed to be, and marker is its text.
	at     wire.Position
	marker wire.Marker
	// cursor is a position up to which Redis has all of the lane's events. For a Level lane, the
	// table's cursor is one too. Invariant: Floor <= at <= cursor.
	cursor wire.Position
	// The lane has no event after Head and up to quietUntil, so a refill can skip that stretch.
	quietUntil wire.Position

	// What Redis last said: how many entries it has, how many more fit, and who is furthest behind.
	length, room int64
	slowest      string
	// wanted counts the events that did not fit, and appended those added since the last check.
	wanted, appended int64
	// again is what Clearing has yet to look through. Redis keeps all of it until it is told that it is cleared.
	again   window.Stretch
	cleared bool

	failures int
	retryAt  time.Time
	losses   losses
}

// Key is the lane's Redis key.
func (l *Lane) Key() string { return l.key }

// Marker is what the key's marker is believed to be.
func (l *Lane) Marker() wire.Marker { return l.marker }

// checked reports whether Redis has confirmed the marker since the last surprise.
func (l *Lane) checked() bool { return l.state == CatchingUp || l.state == Level }

// resumeAt puts the marker and the cursor at p.
func (l *Lane) resumeAt(p wire.Position) {
	l.cursor = wire.Position{}
	l.moveMarker(p)
}

func (l *Lane) moveMarker(p wire.Position) {
	l.at, l.marker, l.Head = p, p.Marker(l.Era()), wire.Later(l.Head, p)
	l.reach(p)
}

// reach notes that Redis has all of the lane's events up to p.
func (l *Lane) reach(p wire.Position) {
	if l.cursor = wire.Later(l.cursor, p); !l.cursor.Before(l.Head) {
		l.cursor = wire.Later(l.cursor, l.quietUntil)
	}
}
