package wire

import (
	"errors"
	"math"
	"time"
)

// These are the orders that a relay gives to Redis, and their outcomes.

// Limit bounds a key's length.
type Limit struct {
	MaxLen int64
	// Drop makes room by discarding the oldest entries, acknowledged or not.
	Drop bool
}

// An Append adds events to a key whose marker is From, and moves the marker to To.
type Append struct {
	Key      string
	From, To Marker
	Limit    Limit
	Events   []PackedEvent
	// Repeats describes the first events, as far as the key has had them before. Stream is theirs.
	Stream  string
	Repeats []Repeat
}

// The ways in which a working Redis turns down an Append.
var (
	ErrMoved = errors.New("the marker is not where it was left")
	ErrFull  = errors.New("the stream is at its max-len")
)

// Appended is the outcome of an Append.
type Appended struct {
	Room int64
	Err  error
}

// A Check compares a key's marker with the expected one. If they agree, it restores the groups and trims the key.
type Check struct {
	Key    string
	Marker Marker
	// Groups are those recorded in Postgres. One that Redis has lost is created again.
	Groups []string
	// Beginnings has where each of them began on this key, if that has been recorded. The key keeps a copy.
	Beginnings map[string]Position
	// Stream, Shard and Shards say which lane the key is.
	Stream        string
	Shard, Shards int
	// Keep is how long acknowledged entries stay.
	Keep  time.Duration
	Limit Limit
	// Wanted is how many entries to make room for.
	Wanted int64
	// Since tells consumers that no event sequenced earlier can be sent again.
	Since time.Time
	// Controls, by group, are written unless Redis has later ones. A lane is checked before it is
	// refilled, so no entry is there before them.
	Controls map[string]Control
	// Appended counts the entries added since the last Check.
	Appended int64
	// Cleared means that the source's entries in the last Again have been deleted.
	Cleared bool
	// SparesNewGroups keeps the entries and the floor as they are if the key has a group that is not in Beginnings.
	SparesNewGroups bool
}

// Checked is the outcome of a Check. If Marker is not the expected one, nothing was done.
type Checked struct {
	Marker Marker // empty if there is none
	// Requests wait for the source. They are reported only with a Marker that is not the expected one.
	Requests Requests
	// Again, unless zero, means that someone else has removed entries which a group needed. The marker
	// has gone back, so the source's entries in this stretch will come again. Nothing was done.
	Again  Stretch
	Length int64
	// Floor is a position up to which the key has been trimmed. It may lag, and may be empty.
	Floor Marker
	// Groups now exist, and Slowest is the one that has acknowledged least.
	Groups  []string
	Slowest string
	// WentBack is a group whose pending entries were dropped, and which reads them again.
	WentBack string
	Err      error
}

// A Reset starts a key afresh from To, provided that its marker is still Seen. Without To, it
// removes the source's notes.
type Reset struct {
	Key      string
	Seen, To Marker
	// Answered are the requests that To and Gaps answer. If others wait by now, the key is not started afresh.
	Answered Requests
	Gaps     []Gap
}

// A Stretch is the entries after one id, and up to another.
type Stretch struct{ After, Through EntryID }

// WholeStream is every entry.
var WholeStream = Stretch{Through: EntryID{Millis: math.MaxUint64, Seq: math.MaxUint64}}

// Empty reports whether it can have no entry.
func (s Stretch) Empty() bool { return s.After.Compare(s.Through) >= 0 }

// A Layout is the shard count that Redis announces for a stream.
type Layout struct {
	// Announced is 0 if Redis has no count: the stream was never sharded, or Redis lost it.
	Announced int
	Err       error
}

// Shards is the count that consumers go by.
func (l Layout) Shards() int { return max(l.Announced, 1) }
