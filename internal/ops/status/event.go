package status

import (
	"slices"
	"time"

	"github.com/tailpost/tailpost/internal/wire"
)

// Stage is how far an event has got.
type Stage string

// The stages of an event. Summary says what each means.
const (
	Unknown   Stage = "unknown"
	Delayed   Stage = "delayed"
	Written   Stage = "written"
	Sequenced Stage = "sequenced"
	Published Stage = "published"
	InStream  Stage = "in_stream"
	Trimmed   Stage = "trimmed"
	Expired   Stage = "expired"
)

// MaxTracedPayload is how many bytes of its payload a Trace has.
const MaxTracedPayload = 64 << 10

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
	// Payload is cut off at MaxTracedPayload.
	Payload []byte `json:"-"`

	// position is the event's place in the log, once it has been sequenced.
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
	// Attempts counts those that have failed.
	Attempts int    `json:"attempts"`
	Error    string `json:"error"`
	// At is when it was applied or died or, while it is pending or parked, when it is next tried.
	At time.Time `json:"at,omitzero"`
	// Behind is the event for which a parked one waits, unless it is its key's oldest.
	Behind string `json:"behind,omitzero"`
	// MayBeOvertaken means that it is a dead letter whose key went on without it.
	MayBeOvertaken bool `json:"may_be_overtaken,omitzero"`
	// HeldEvents counts the events that wait for it, if it is a dead letter.
	HeldEvents int64 `json:"held_events,omitzero"`
}

// setGroup replaces whatever was known of the group.
func (t *Trace) setGroup(g GroupTrace) {
	t.Groups = slices.DeleteFunc(t.Groups, func(old GroupTrace) bool { return old.Name == g.Name })
	t.Groups = append(t.Groups, g)
}

// Troubled reports whether the event is missing, stuck or dead.
func (t Trace) Troubled() bool {
	if t.Stage == Unknown || t.Stuck != "" {
		return true
	}
	return slices.ContainsFunc(t.Groups, func(g GroupTrace) bool { return g.State == Dead || g.State == Discarded })
}

var stageSummaries = map[Stage]string{
	Delayed:   "waiting for its time",
	Written:   "committed, and waiting for the relay",
	Sequenced: "sequenced, and waiting in Postgres",
	Published: "sent to Pub/Sub only",
	InStream:  "in the stream",
	Trimmed:   "sent, and since trimmed from the stream",
	Expired:   "not in this outbox any more",
	Unknown:   "not found: its transaction is open or rolled back, it was cancelled, or it is past the retention",
}

// Summary is the stage in words.
func (t Trace) Summary() string {
	if t.Unknown.Has(StageName) {
		return "sequenced; whether it is in the stream is unknown"
	}
	return stageSummaries[t.Stage]
}

// AppendedAt is the time in the entry's id.
func (t Trace) AppendedAt() time.Time { return wire.ParseEntryID(t.EntryID).Time() }
