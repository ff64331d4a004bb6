package wire

import "slices"

// A Lane is one Redis key that a stream's events go to. A stream with no key, because it is
// between two shard counts or only publishes, has one lane with no Shards, which keeps its place.
type Lane struct {
	Stream        string
	Shard, Shards int
	// Replays counts the replays of the stream, so that a marker from before one is not believed after it.
	Replays int
	// Floor is where a refill starts: everything up to it has been acknowledged and trimmed.
	Floor Position
	// Head is the furthest position ever appended.
	Head Position
	// Behind is false if the lane has no event after Head and up to the checkpoint.
	Behind bool
	Groups []string
	Hold   Hold
}

// Key is the lane's Redis key.
func (l Lane) Key() string { return ShardKey(l.Stream, l.Shard, l.Shards) }

// Era is that of the lane's markers.
func (l Lane) Era() Era { return Era{Shards: l.Shards, Replays: l.Replays} }

// Equal reports whether saving l over m would change nothing.
func (l Lane) Equal(m Lane) bool {
	return l.Stream == m.Stream && l.Shard == m.Shard && l.Era() == m.Era() && l.Floor == m.Floor &&
		l.Head == m.Head && l.Behind == m.Behind && l.Hold == m.Hold && slices.Equal(l.Groups, m.Groups)
}

// A Hold says why a lane's events wait in Postgres. The zero value means that they do not.
type Hold struct {
	Kind HoldKind
	// Cause is for people: what is wrong, and what frees the stream.
	Cause string
}

// HoldKind is for programs.
type HoldKind string

// The kinds of hold.
const (
	HoldFull       HoldKind = "full"
	HoldNoMemory   HoldKind = "redis_memory"
	HoldBadKey     HoldKind = "bad_key"
	HoldRefused    HoldKind = "redis_error"
	HoldCloned     HoldKind = "cloned"
	HoldResharding HoldKind = "resharding"
	HoldDisagreed  HoldKind = "shards_disagree"
	HoldRemoved    HoldKind = "entries_removed"
	HoldUnread     HoldKind = "postgres_error"
)

// HoldKinds has them all.
var HoldKinds = []HoldKind{
	HoldFull, HoldNoMemory, HoldBadKey, HoldRefused, HoldCloned,
	HoldResharding, HoldDisagreed, HoldRemoved, HoldUnread,
}
