package outbox

import (
	"encoding/json"
	"fmt"
	"time"

	"github.com/google/uuid"

	"github.com/tailpost/tailpost/internal/wire"
)

// An Event is a fact to publish. Only Stream is required.
type Event struct {
	// ID is the event's identity: consumers apply each id once. Empty means a new UUIDv7 or, in a
	// handler's transaction, a UUID that is derived from the event being handled, and so is the same on a rerun.
	ID string
	// Stream names the Redis stream. It needs no declaration.
	Stream string
	// Key is the unit of order, such as an order number. Empty means none.
	Key string
	// Type says what happened, such as "order.created".
	Type string
	// Payload is delivered byte for byte, and may be up to 8 MiB.
	Payload []byte
	// Headers may be up to 64 KiB as JSON.
	Headers map[string]string
	// DeliverAt delays the event until then, by the database's clock. Zero or past means now.
	DeliverAt time.Time
	// Timer names a delayed event, and needs DeliverAt. The event replaces its stream's pending event of that name.
	Timer string
}

// NewID returns a UUIDv7, for a producer that needs to know its event's id.
// A handler should leave its events' ids empty, so that a rerun writes the same ones.
func NewID() string { return uuid.Must(uuid.NewV7()).String() }

// JSON returns an event whose payload is the JSON encoding of payload.
func JSON[T any](stream, key, eventType string, payload T) (Event, error) {
	encoded, err := json.Marshal(payload)
	if err != nil {
		return Event{}, fmt.Errorf("outbox: encode the payload of %q: %w", eventType, err)
	}
	return Event{Stream: stream, Key: key, Type: eventType, Payload: encoded}, nil
}

// Validate returns the reason, if any, for which Write would refuse e.
func (e Event) Validate() error {
	for _, err := range []error{
		wire.CheckStream(e.Stream),
		wire.CheckText("event id", e.ID, wire.MaxName),
		wire.CheckText("key", e.Key, wire.MaxKey),
		wire.CheckText("type", e.Type, wire.MaxName),
		wire.CheckText("timer", e.Timer, wire.MaxName),
		checkHeaders(e.Headers),
	} {
		if err != nil {
			return err
		}
	}
	if len(e.Payload) > wire.MaxPayload {
		return fmt.Errorf("payload is %d bytes: use at most 8 MiB, or store it elsewhere and send a reference", len(e.Payload))
	}
	if e.Timer != "" && e.DeliverAt.IsZero() {
		return fmt.Errorf("timer %q has no time: give the event a time of delivery", e.Timer)
	}
	if year := e.DeliverAt.UTC().Year(); year < 1 || year > 9999 {
		return fmt.Errorf("delivery time is in the year %d: use 1 to 9999", year)
	}
	return nil
}

func checkHeaders(headers map[string]string) error {
	for name, value := range headers {
		for _, text := range [...]string{name, value} {
			if err := wire.CheckText("header", text, wire.MaxHeaders); err != nil {
				return err
			}
		}
	}
	if size := headersSize(headers); size > wire.MaxHeaders {
		return fmt.Errorf("headers are %d bytes as JSON: use at most 64 KiB", size)
	}
	return nil
}

// headersSize counts as the table does, which measures jsonb's own rendering: {"a": "b", "c": "d"}.
func headersSize(headers map[string]string) (size int) {
	for name, value := range headers {
		size += len(`"": "", `) + len(name) + len(value)
		for _, c := range []byte(name + value) {
			switch {
			case c == '"', c == '\\', c == '\b', c == '\f', c == '\n', c == '\r', c == '\t':
				size++
			case c < ' ':
				size += len(`u0000`)
			}
		}
	}
	return size
}
