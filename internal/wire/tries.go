package wire

import (
	"encoding/json"
	"time"
)

// Tries is the history of an unfinished event. It is kept beside the event, so that it outlives
// the process that had it.
type Tries struct {
	Failures int `json:"failures,omitzero"`
	// Strikes counts the tries that found a service unavailable. They are no failures.
	Strikes int       `json:"strikes,omitzero"`
	Error   string    `json:"error,omitzero"`
	Due     time.Time `json:"due,omitzero"`
	// Running is set while a handler has the event, so a successor that finds it set knows that
	// the process died then.
	Running RunMode `json:"running,omitzero"`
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
