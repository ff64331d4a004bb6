package status

import (
	"slices"
	"time"

	"github.com/tailpost/tailpost/internal/wire"
)

// Stage is how far an event has got.
type Stage string

// The stages of an event.
const (
	Unknown   Stage = "unknown"
	Delayed   Stage = "delayed"
	Written   Stage = "written"
	Sequenced Stage = "sequenced"
	Published Stage = "published" // to Pub/Sub alone
	InStream  Stage = "in_stream"
	Trimmed   Stage = "trimmed"
	Expired   Stage = "expired" // from the outbox; only consumers remember it
)

// A Trace follows one event.
type Trace struct {
	EventID string `json:"event_id"`
	Stage   Stage  `json:"stage"`
	// Stuck says why the event is not moving, if that is known.
	Stuck       string       `json:"stuck"`
	Stream      string       `json:"stream"`
	Key         string       `json:"key"`
	Type        string       `json:"type"`
	DeliverAt   time.Time    `json:"deliver_at,omitzero"`
	WrittenAt   time.Time    `json:"written_at,omitzero"`
	SequencedAt time.Time    `json:"sequenced_at,omitzero"`
	RedisKey    string       `json:"redis_key"`
	EntryID     string       `json:"entry_id"`
	Groups      []GroupTrace `json:"groups"`
	// CorrelationID and CausationID are from its headers.
	CorrelationID string `json:"correlation_id"`
	CausationID   string `json:"causation_id"`
	// Unknown has "stage" if the event may have got further than Stage says.
	Unknown Figures `json:"unknown"`
	// Payload is its first 64 KiB.
	Payload []byte `json:"-"`

	position wire.Position
}

// Progress is what one group has made of an event.
type Progress string

// The kinds of Progress.
const (
	Unread  Progress = "unread"
	Pending Progress = "pending"
	// Acknowledged is all that can be said of a group whose ids are not in a known database.
	Acknowledged Progress = "acknowledged"
	Applied      Progress = "applied"
	Parked       Progress = "parked"
	Dead         Progress = "dead"
	Discarded    Progress = "discarded"
	// Unaccounted means that the stream has dropped the entry, whether or not the group had it.
	Unaccounted Progress = "unaccounted"
	// Skipped means that it was written before the group's start time.
	Skipped Progress = "skipped"
	// Unseen means that Redis cannot be asked.
	Unseen Progress = "unknown"
)

// A GroupTrace is one group's part of a Trace.
type GroupTrace struct {
	Name     string   `json:"name"`
	State    Progress `json:"state"`
	Consumer string   `json:"consumer"`
	Attempts int      `json:"attempts"` // that have failed
	Error    string   `json:"error"`
	// At is when it was applied or died or, while it is pending or parked, when it is next tried.
	At time.Time `json:"at,omitzero"`
	// Behind is the event for which a parked one waits, unless it is its key's oldest.
	Behind string `json:"behind,omitzero"`
	// MayBeOvertaken and HeldEvents are of a dead letter: whether its key went on without it, and how many wait for it.
	MayBeOvertaken bool  `json:"may_be_overtaken,omitzero"`
	HeldEvents     int64 `json:"held_events,omitzero"`
}

func (t *Trace) set(g GroupTrace) {
	t.Groups = append(slices.DeleteFunc(t.Groups, func(old GroupTrace) bool { return old.Name == g.Name }), g)
}

// Troubled reports whether the event is missing, stuck or dead.
func (t Trace) Troubled() bool {
	return t.Stage == Unknown || t.Stuck != "" || slices.ContainsFunc(t.Groups, func(g GroupTrace) bool { return g.State == Dead || g.State == Discarded })
}

// Summary is the stage in words.
func (t Trace) Summary() string {
	if t.Unknown.Has(StageName) {
		return "sequenced; whether it is in the stream is unknown"
	}
	return map[Stage]string{
		Delayed:   "waiting for its time",
		Written:   "committed, and waiting for the relay",
		Sequenced: "sequenced, and waiting in Postgres",
		Published: "sent to Pub/Sub only",
		InStream:  "in the stream",
		Trimmed:   "sent, and since trimmed from the stream",
		Expired:   "not in this outbox any more",
		Unknown:   "not found: its transaction is open or rolled back, it was cancelled, or it is past the retention",
	}[t.Stage]
}

// AppendedAt is the time in the entry's id.
func (t Trace) AppendedAt() time.Time { return wire.ParseEntryID(t.EntryID).Time() }
