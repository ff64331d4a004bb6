package status

import (
	"slices"
	"time"

	"github.com/tailpost/tailpost/internal/fate"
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
	// Timer is the name of a delayed event that has one.
	Timer string `json:"timer,omitzero"`
	// CorrelationID and CausationID are from its headers.
	CorrelationID string `json:"correlation_id"`
	CausationID   string `json:"causation_id"`
	// Unknown has "stage" if the event may have got further than Stage says.
	Unknown Figures `json:"unknown"`
	// Payload is cut off at MaxTracedPayload.
	Payload []byte `json:"-"`
}

// Progress is what one group has made of an event.
type Progress = fate.State

// The kinds of Progress. Package fate says what each means.
const (
	Waiting      = fate.Waiting
	Unread       = fate.Unread
	Running      = fate.Running
	Retrying     = fate.Retrying
	Parked       = fate.Parked
	Dead         = fate.Dead
	Discarded    = fate.Discarded
	Skipped      = fate.Skipped
	Applied      = fate.Applied
	Acknowledged = fate.Acknowledged
	Unseen       = fate.Unknown
)

// A GroupTrace is one group's part of a Trace.
type GroupTrace struct {
	Name  string   `json:"name"`
	State Progress `json:"state"`
	// Reason is a clause that says why it is waiting, skipped or unknown.
	Reason   string `json:"reason,omitzero"`
	Consumer string `json:"consumer"`
	// Attempts counts those that have failed.
	Attempts int    `json:"attempts"`
	Error    string `json:"error"`
	// At is when it was applied or died or, while it is retrying or parked, when it is next tried.
	At time.Time `json:"at,omitzero"`
	// Behind is the event for which a parked one waits, unless it is its key's oldest.
	Behind string `json:"behind,omitzero"`
	// Held means that Behind is a dead letter.
	Held bool `json:"held,omitzero"`
	// Paused means that it is on its way to a group that an operator has paused.
	Paused bool `json:"paused,omitzero"`
	// Stored means that it is a dead letter or a parked event in a store within reach.
	Stored bool `json:"stored,omitzero"`
	// MayBeOvertaken means that it is a dead letter whose key went on without it.
	MayBeOvertaken bool `json:"may_be_overtaken,omitzero"`
	// HeldEvents counts the events that wait for it, if it is a dead letter.
	HeldEvents int64 `json:"held_events,omitzero"`
}

func groupTraceOf(verdict fate.Verdict) GroupTrace {
	return GroupTrace{
		Name:     verdict.Group,
		State:    verdict.State,
		Reason:   verdict.Reason,
		Consumer: verdict.Consumer,
		Attempts: verdict.Tries.Failures,
		Error:    verdict.Tries.Error,
		At:       verdict.Tries.Due.UTC(),
		Behind:   verdict.HeldBy,
		Held:     verdict.HeldBy != "",
		Paused:   verdict.IsPaused,
	}
}

// AwaitsTry reports whether At is the time of the next try.
func (g GroupTrace) AwaitsTry() bool { return g.State.IsOnItsWay() && !g.At.IsZero() }

// IsDue reports whether that time has come.
func (g GroupTrace) IsDue() bool { return g.AwaitsTry() && g.At.Before(time.Now()) }

// setGroup replaces whatever was known of the event in a group.
func (t *Trace) setGroup(g GroupTrace) {
	isSame := func(old GroupTrace) bool { return old.Name == g.Name }
	index := slices.IndexFunc(t.Groups, isSame)
	if index < 0 {
		t.Groups = append(t.Groups, g)
		return
	}
	g.Paused = t.Groups[index].Paused && g.State.IsOnItsWay()
	t.Groups[index] = g
}

// Troubled reports whether the event is missing, stuck, dead or discarded, or whether its stage is unknown.
func (t Trace) Troubled() bool {
	if t.Stage == Unknown || t.Stuck != "" || t.Unknown.Has(StageName) {
		return true
	}
	isTroubled := func(g GroupTrace) bool { return g.State == Dead || g.State == Discarded }
	return slices.ContainsFunc(t.Groups, isTroubled)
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
	switch {
	case !t.Unknown.Has(StageName):
		return stageSummaries[t.Stage]
	case t.isInSource():
		return "sequenced; whether it is in the stream is unknown, because Redis could not be asked"
	default:
		return "unknown, because a source that may have it could not be asked"
	}
}

// AppendedAt is the time in the entry's id.
func (t Trace) AppendedAt() time.Time { return wire.ParseEntryID(t.EntryID).Time() }
