package wire

import (
	"fmt"
	"time"
)

// A Control is what an operator has told a group. The zero value is what a group has until then.
type Control struct {
	// Revision rises with each change. Redis can lose a control or go back, so the highest counts.
	Revision int64
	Paused   bool
	// Start, unless zero, has the group skip the events that were written earlier.
	Start time.Time
}

// ControlKey names the Redis key that stores the control of a group that reads key.
func ControlKey(key, group string) string { return GroupKey(key, "control", group) }

// Encode returns "REVISION:PAUSED:START", with the start in microseconds.
func (c Control) Encode() string {
	return fmt.Sprintf("%d:%t:%d", c.Revision, c.Paused, c.Start.UnixMicro())
}

// ParseControl reads what Encode wrote. For any other text it returns the zero Control.
func ParseControl(text string) Control {
	if text == "" {
		return Control{}
	}
	var control Control
	var startMicros int64
	_, err := fmt.Sscanf(text, "%d:%t:%d", &control.Revision, &control.Paused, &startMicros)
	if err != nil {
		return Control{}
	}
	control.Start = time.UnixMicro(startMicros).UTC()
	return control
}
