package wire

import (
	"encoding/json"
	"time"
)

// Tries is the history of an unfinished event. It is kept beside the event, so that it outlives
// the process that had it.
type Tries struct {
	Failures int `json:"failures,omitzero"`
	// Refundable counts the latest of those failures, which came with no sign that other events of the type succeed.
	// If the type turns out to be in an outage, they are taken back.
	Refundable int `json:"refundable,omitzero"`
	// Strikes counts the tries that used no attempt, and after which the event waited alone.
	Strikes int       `json:"strikes,omitzero"`
	Error   string    `json:"error,omitzero"`
	Due     time.Time `json:"due,omitzero"`
	// DueWasAsked means that the handler chose Due, so nothing may bring it forward.
	DueWasAsked bool `json:"due_was_asked,omitzero"`
	// OutageSince, unless zero, is the start of the outage for whose end the event was put to wait.
	// OutageType names the type of events that the outage is of.
	OutageSince time.Time `json:"outage_since,omitzero"`
	OutageType  string    `json:"outage_type,omitzero"`
	// Running is set while a handler has the event, so a successor that finds it set knows that
	// the process died then.
	Running RunMode `json:"running,omitzero"`
}

// WasTried reports whether a try of the event has gone wrong.
func (t Tries) WasTried() bool {
	return t.Failures > 0 || t.Strikes > 0 || t.Error != ""
}

// RunMode says what else ran beside an event's handler.
type RunMode string

// The kinds of RunMode.
const (
	WithOthers RunMode = "with others"
	Alone      RunMode = "alone"
)

// Encode returns the text that Redis keeps, which has only the start of the error.
func (t Tries) Encode() string {
	t.Error = MakeStorable(t.Error, 1<<10)
	encoded, _ := json.Marshal(t) //nolint:errchkjson // its times are never out of range
	return string(encoded)
}

// ParseTries reads what Encode wrote. Anything else counts as no history.
func ParseTries(text string) Tries {
	if text == "" {
		return Tries{}
	}
	var tries Tries
	_ = json.Unmarshal([]byte(text), &tries)
	return tries
}
