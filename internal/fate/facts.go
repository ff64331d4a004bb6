package fate

import (
	"slices"
	"time"

	"github.com/tailpost/tailpost/internal/consumer/group"
	"github.com/tailpost/tailpost/internal/wire"
)

// Facts are all that is known of one event and one group.
type Facts struct {
	Group string

	// These are from the producer's database.
	Event      Event
	Stream     Stream
	Lane       wire.Lane
	RelayWorks bool

	// These are from Redis, at one moment. They are zero if RedisErr is set, or the event has not been sequenced.
	Shard    Shard
	Reader   Reader
	Entry    Entry
	RedisErr error
}

// A Place is where the producer's database has an event.
type Place uint8

// The places, in the order in which an event passes through them.
const (
	Missing Place = iota
	Delayed
	Written
	Sequenced
)

// An Event is a row of the outbox, or a delayed event.
type Event struct {
	Place  Place
	Stream string
	// KeyHash is the group.KeyHash of its key, and Route its wire.Route. A producer may not learn the key itself.
	KeyHash string
	Route   int64
	// OnlyGroup, unless empty, is the one group of the kit that it is for.
	OnlyGroup                         string
	DeliverAt, WrittenAt, SequencedAt time.Time
	// Position has only its ID until the event has been sequenced.
	Position wire.Position
}

// A Stream is a stream's part of the catalog.
type Stream struct {
	Name string
	// Settings has only the modes and OnFull.
	Settings wire.Settings
	// DroppedUntil, unless zero, is when OnFull last stopped being "trim".
	DroppedUntil time.Time
	// Cleaned is the position of the last event that clean-up has deleted.
	Cleaned wire.Position
	// Lanes is empty until a relay has recorded the stream.
	Lanes []wire.Lane
	// Groups are those that have been recorded or declared. WithDatabase has those that were seen to have one.
	Groups, WithDatabase []string
	Controls             map[string]wire.Control
	Beginnings           map[string]Beginning
	// FormerStarts has the latest start of each group whose start has been moved back.
	FormerStarts map[string]time.Time
}

// A Beginning is where in the log a group began.
type Beginning struct {
	After wire.Beginning
	// Assumed means that the group is older than this record, so it may have got the earlier events.
	Assumed bool
	// Doubt is a position beyond which the group has missed no event that After lets through.
	Doubt wire.Position
}

func (b Beginning) excludes(event Event) bool { return b.After.Excludes(event.Position, event.Route) }

// PublishesOnly reports whether a row of the outbox goes to Pub/Sub, and not to the stream.
func (s Stream) PublishesOnly(event Event) bool {
	return !s.Settings.ModeOf(event.Position.ID).Appends()
}

// MayHaveDropped reports whether the stream may have trimmed the event before every group had it.
func (s Stream) MayHaveDropped(event Event) bool {
	return s.Settings.Drops() || event.WrittenAt.Before(s.DroppedUntil)
}

// A Shard is what one Redis key says of this source.
type Shard struct {
	// Marker is how far the source has appended, if HasMarker.
	Marker    wire.Position
	HasMarker bool
	// Floor is a position up to which a relay has trimmed the key.
	Floor wire.Position
	// Marks are oldest first.
	Marks []Mark
	// Checked is an entry before which the relay's last check found nothing needed, and nothing removed unread.
	Checked wire.EntryID
	// AnotherMayDrop means that some other source does not count what it removes.
	AnotherMayDrop bool
	// Groups are those that Redis has.
	Groups []string
}

// A Mark says that the events up to a position have no entry after this one.
type Mark struct {
	Entry    wire.EntryID
	Position wire.Position
}

// stretchAround returns the entries among which that of the event at a position must be.
func (s Shard) stretchAround(position wire.Position) wire.Stretch {
	if !s.Floor.Before(position) {
		return wire.Stretch{}
	}
	stretch := wire.WholeStream
	for _, mark := range s.Marks {
		if !mark.Position.Before(position) {
			stretch.Through = mark.Entry
			break
		}
		stretch.After = mark.Entry
	}
	return stretch
}

// HasPassed reports whether a group has acknowledged every entry of the events up to a position.
//
// A group also reads past entries that another program has removed. So if any of them may be gone, the relay must
// have checked since, because it would then have sent them again.
func (s Shard) HasPassed(reader Reader, position wire.Position, mayBeGone bool) bool {
	if !reader.Exists || reader.IsStopped || !s.HasMarker || s.Marker.Before(position) {
		return false
	}
	if !s.Floor.Before(position) {
		return true
	}
	last := s.stretchAround(position).Through
	isChecked := last.Compare(s.Checked) < 0
	return last.Compare(reader.Needed) < 0 && (isChecked || !mayBeGone)
}

// A Reader is a group on one Redis key.
type Reader struct {
	Exists bool
	// Needed is the oldest entry that it has yet to acknowledge. No entry need have that id.
	Needed wire.EntryID
	// IsIdle means that it has acknowledged every entry. MayLackEntries means that another program has removed some that
	// it may not have read, and that no relay has noticed yet. They are set only if no event was asked about.
	IsIdle, MayLackEntries bool
	// SeemsPlain means that it has started, and has no trace of the kit.
	SeemsPlain bool
	Control    wire.Control
	// IsStopped means that its database has gone back, and that it waits for an operator. It is then past entries that
	// the database lacks, so its place in the stream proves nothing.
	IsStopped bool
	Record    Record
}

// A Record says how far a group's record can be trusted: see group/record.go.
type Record struct {
	IsWhole bool
	// From is the oldest entry that the group needed when the record was opened.
	From wire.EntryID
	// Since, unless zero, means that it may lack the events that were written earlier.
	Since time.Time
	// LatestStart is the latest time before which the group has been told to skip events.
	LatestStart time.Time
}

// A Standing says where an entry is for a group.
type Standing uint8

const (
	// Gone means that the key has no entry of the event, or none yet.
	Gone Standing = iota
	// NotDelivered means that the group has yet to read it.
	NotDelivered
	// Pending means that the group has read it, and has not acknowledged it.
	Pending
	// Delivered means that it is behind the group, and not pending.
	Delivered
)

// An Entry is what Redis has of one event for one group.
type Entry struct {
	ID       wire.EntryID
	Standing Standing
	// IsSought means that the search for it has not ended, so it may be there although it stands as Gone.
	IsSought bool
	// IsRepeat means that it was sent again. The kit acknowledges such an entry unseen if the group began after it.
	IsRepeat bool
	Consumer string
	Tries    wire.Tries
	// Mention is the record's. ReusedMention is that of a different event that came with the same id.
	Mention, ReusedMention group.Mention
	// HeldBy is the dead letter that holds the event's key. It is read only for a parked event.
	HeldBy string
}

// IsAppended reports whether the event has been added to the stream as Redis now has it.
func (f Facts) IsAppended() bool { return isAppended(f.Event, f.Lane, f.Shard) }

func isAppended(event Event, lane wire.Lane, shard Shard) bool {
	if event.Place != Sequenced {
		return false
	}
	if lane.Shards == 0 {
		// The relay has left the stream's keys, and has taken its markers along.
		return !lane.Floor.Before(event.Position)
	}
	return shard.HasMarker && !shard.Marker.Before(event.Position)
}

func (f Facts) isPlain() bool { return f.Stream.IsPlain(f.Group, f.Reader) }

// IsPlain reports whether a group's consumers are known not to be the kit's. That is not so of one that has not started.
func (s Stream) IsPlain(name string, reader Reader) bool {
	return reader.SeemsPlain && !slices.Contains(s.WithDatabase, name)
}

func (f Facts) control() wire.Control { return f.Stream.ControlOf(f.Group, f.Reader) }

// ControlOf returns the later of this source's order to a group and the one in Redis, which may be another source's.
func (s Stream) ControlOf(name string, reader Reader) wire.Control {
	if reader.Control.Revision > s.Controls[name].Revision {
		return reader.Control
	}
	return s.Controls[name]
}
