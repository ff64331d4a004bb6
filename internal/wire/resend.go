package wire

import (
	"encoding/json"
	"fmt"
)

// A Request asks a source to send a group's events again, because the group's database has lost their effects.
type Request struct {
	Group string `json:"group"`
	// After is the position up to which the group needs nothing. If it is empty, the group needs all that it ever got.
	After Marker `json:"after"`
	// Precaution means that Redis has lost the group's place, and that its database is not known to have gone back.
	Precaution bool `json:"precaution"`
	// AcceptsGap asks for whatever is left, even if some of the events have been cleaned up.
	AcceptsGap bool `json:"accepts_gap"`
}

// Requests are those that wait for one source on one key, as Redis stores them. The text is empty if there are none.
type Requests string

// List decodes the requests. Text that Tailpost did not write has none.
func (r Requests) List() []Request {
	var requests []Request
	if err := json.Unmarshal([]byte(r), &requests); err != nil {
		return nil
	}
	return requests
}

// A Gap tells a group that a source cannot send all that it has asked for.
type Gap struct {
	Group string
	// Cause is a sentence for people.
	Cause string
}

// AnyPosition decodes m, provided that it is well formed. A position means the same place in the log in every era.
func (m Marker) AnyPosition() (Position, bool) {
	var era Era
	_, err := fmt.Sscanf(string(m), "at:%d.%d:", &era.Shards, &era.Replays)
	if err != nil {
		return Position{}, false
	}
	return m.Position(era)
}
