package wire

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestPackedEventDecodesAsItWasWritten(t *testing.T) {
	written := time.Date(2026, 3, 1, 14, 30, 0, 250e6, time.FixedZone("", 3600))
	p := Packed(Pack(nil, []byte("id"), nil, []byte("7"), written, []byte("\x00\xff"), []byte(`{"a": "b"}`)))
	var fields Fields
	for i, name := range []string{"event_id", "type", "key", "created_at", "payload", "headers"} {
		fields = append(fields, name, string(p.field(i)))
	}
	event, err := fields.Decode()
	require.NoError(t, err)
	require.Equal(t, Event{ID: "id", Key: "7", CreatedAt: written.UTC(), Payload: []byte("\x00\xff"), Headers: map[string]string{"a": "b"}}, event)
	require.Equal(t, event.Payload, p.Payload())
}

// Anyone may write to a stream, so any fields are either an event, unchanged, or foreign.
func FuzzEntry(f *testing.F) {
	const whole = "event_id|1|type||key|7|created_at|2026-03-01T14:30:00Z|payload|\xff"
	for _, seed := range []string{"", "v|{}", whole, whole + "|odd", whole + `|headers|{"a":"b"}`, whole + `|headers|{"a":1}`, whole + "|headers|null"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		fields := Fields(strings.Split(text, "|"))
		event, err := fields.Decode()
		if err != nil {
			require.ErrorIs(t, err, ErrForeign)
			require.Zero(t, event)
			return
		}
		for name, decoded := range map[string]string{"event_id": event.ID, "type": event.Type, "key": event.Key, "payload": string(event.Payload)} {
			value, found := fields.Get(name)
			require.True(t, found)
			require.Equal(t, value, decoded)
		}
	})
}
