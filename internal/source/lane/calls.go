package lane

import (
	"time"

	"github.com/tailpost/tailpost/internal/wire"
)

// A Call is one request to a server. Each type says which Reply answers it.
type Call interface{ isCall() }

// A Reply is the input that answers a Call. If the call has a list, the reply's list is in the same order.
type Reply interface {
	Input
	isReply()
}

// Each call embeds call, and each reply embeds reply.
type (
	call  struct{}
	reply struct{}
)

func (call) isCall()   {}
func (reply) isInput() {}
func (reply) isReply() {}

// Done answers a call that has no result.
type Done struct {
	reply
	Err error
}

// The calls to Postgres, and their replies.
type (
	// ReadSettings is answered by SettingsRead. It fails if the catalog has changed since this relay last saved it.
	ReadSettings struct{ call }

	// SettingsRead has the part of the catalog that changes under a working relay.
	SettingsRead struct {
		reply
		Settings wire.SettingsByStream
		// Retained is when the oldest batch was sequenced that a replay could still send whole.
		Retained time.Time
		Err      error
	}

	// Save records the checkpoint and the lanes that have changed, and is answered by Done. It fails if the catalog
	// has changed since this relay last saved it.
	Save struct {
		call
		Checkpoint wire.Position
		Lanes      []wire.Lane
	}

	// LowerFloor lowers a saved lane's floor as far as the requests need, and is answered by FloorLowered. It fails if
	// the catalog has changed since this relay last saved it.
	LowerFloor struct {
		call
		Lane     wire.Lane
		Requests []wire.Request
	}

	// FloorLowered has the floor that Postgres now has, and a gap for each request that it could not meet.
	FloorLowered struct {
		reply
		Floor wire.Position
		Gaps  []wire.Gap
		Err   error
	}

	// FindBatches looks batches up in the log, and is answered by BatchesFound. It fails unless the log has Anchor.
	FindBatches struct {
		call
		Anchor  wire.Position
		Batches []int64
	}

	// BatchesFound has a position, with its token, for each of the batches that the log has. They are in any order.
	BatchesFound struct {
		reply
		Positions []wire.Position
		Err       error
	}

	// FindEvents looks a stream's event ids up in the outbox, and is answered by EventsFound.
	FindEvents struct {
		call
		Stream   string
		EventIDs []string
	}

	// EventsFound has those of the ids that the outbox has, in any order.
	EventsFound struct {
		reply
		EventIDs []string
		Err      error
	}

	// ClaimPublishing claims the Pub/Sub messages up to a position for this relay, and is answered by Claimed.
	ClaimPublishing struct {
		call
		Through wire.Position
	}

	// Claimed says after which position the messages are this relay's. Earlier ones were claimed before.
	Claimed struct {
		reply
		After wire.Position
		Err   error
	}
)

// The calls to Redis, and their replies.
type (
	// Append adds events to keys, and is answered by Appended.
	Append struct {
		call
		Appends []wire.Append
	}

	// Appended has the outcome of each append.
	Appended struct {
		reply
		Outcomes []wire.Appended
	}

	// Publish sends Pub/Sub messages, and is answered by Done. Messages that cannot be sent are dropped.
	Publish struct {
		call
		Messages []Messages
	}

	// CheckAndTrim checks the markers of keys, restores their groups and trims them. It is answered by Checked.
	CheckAndTrim struct {
		call
		Checks []wire.Check
	}

	// Checked has the outcome of each check.
	Checked struct {
		reply
		Outcomes []wire.Checked
	}

	// ResetMarkers replaces or removes markers, and is answered by MarkersReset.
	ResetMarkers struct {
		call
		Resets []wire.Reset
	}

	// MarkersReset has an error or nil for each reset.
	MarkersReset struct {
		reply
		Errs []error
	}

	// FindMarkers looks for this source's markers in keys, and is answered by MarkersFound.
	FindMarkers struct {
		call
		Keys []string
	}

	// MarkersFound has, for each marker that was found, the reset that removes it unless it has moved since.
	MarkersFound struct {
		reply
		Withdrawals []wire.Reset
		Err         error
	}

	// ReadLayouts reads the shard counts that Redis announces, and is answered by LayoutsRead.
	ReadLayouts struct {
		call
		Streams []string
	}

	// LayoutsRead has the layout of each stream.
	LayoutsRead struct {
		reply
		Layouts []wire.Layout
	}

	// SurveyKeys asks who uses keys, and is answered by Surveyed.
	SurveyKeys struct {
		call
		Keys []string
	}

	// Surveyed has the survey of each key.
	Surveyed struct {
		reply
		Surveys []Survey
	}

	// Announce tells consumers a stream's shard count, provided that the layout is still the one seen. It is answered
	// by Announced.
	Announce struct {
		call
		Stream string
		Seen   wire.Layout
		Shards int
	}

	// Announced says whether the count was changed.
	Announced struct {
		reply
		Changed bool
		Err     error
	}

	// RemoveIfEmpty deletes those of the keys that have no entries, and is answered by Done.
	RemoveIfEmpty struct {
		call
		Keys []string
	}

	// ScanEntries lists the first entries of a stretch of a key, and is answered by Scanned.
	ScanEntries struct {
		call
		Key     string
		Stretch wire.Stretch
	}

	// Scanned has the entries, and what is left of the stretch.
	Scanned struct {
		reply
		Entries []Entry
		Rest    wire.Stretch
		Err     error
	}

	// DeleteEntries deletes entries, provided that the key's marker is still Marker. It is answered by Done.
	DeleteEntries struct {
		call
		Key     string
		Marker  wire.Marker
		Entries []Entry
	}
)

// Messages are the payloads for one Pub/Sub channel, in order.
type Messages struct {
	Channel  string
	Payloads [][]byte
}

// A Survey says who uses a key.
type Survey struct {
	Length int64
	Groups []SurveyedGroup
	// Sources are the ids of the databases that have a marker in the key.
	Sources []string
	Err     error
}

// A SurveyedGroup is a consumer group of a key.
type SurveyedGroup struct {
	Name string
	// HasWork reports whether it has entries to read or to acknowledge.
	HasWork bool
}

// An Entry is one of a key's. Its EventID is empty if it has none.
type Entry struct {
	ID      wire.EntryID
	EventID string
}
