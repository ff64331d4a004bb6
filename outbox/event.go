package outbox

import (
	"encoding/json"
	"fmt"
	"time"

	"github.com/google/uuid"

	"github.com/tailpost/tailpost/internal/wire"
)

// An Event is a message that tells other services what has happened. Only Stream is required.
type Event struct {
	// ID identifies the event. Each consumer group applies an id only once.
	//
	// If ID is empty, the event gets a new UUIDv7. In a handler's transaction it instead gets a UUID that is
	// derived from the event being handled, so a handler that runs again writes the same id.
	ID string
	// Stream is the name of the Redis stream that gets the event. You do not have to create the stream first.
	Stream string
	// Key says what the event is about, such as an order number. A consumer handles the events of one key in
	// order. Key may be empty.
	Key string
	// Type says what happened, such as "order.created".
	Type string
	// Payload is the event's body, of up to 8 MiB. It is delivered byte for byte.
	Payload []byte
	// Headers carry metadata, such as a tenant. Together they may take up to 64 KiB when encoded as JSON.
	Headers map[string]string
	// DeliverAt delays the event until that time, as measured by the database's clock. If it is zero or in the
	// past, the event is not delayed.
	DeliverAt time.Time
	// Timer gives a delayed event a name, so that you can replace it or cancel it with [CancelTimer]. If the
	// stream already has a pending event with this name, the new event replaces it. Timer requires DeliverAt.
	Timer string
}

// NewID returns a new UUIDv7. Use it when you need to know an event's id, for example to wait for the event.
//
// Do not use it in a consumer's handler. Leave the id empty there, so that the handler writes the same id if it
// runs again.
func NewID() string { return uuid.Must(uuid.NewV7()).String() }

// JSON returns an event whose payload is the JSON encoding of payload.
func JSON[T any](stream, key, eventType string, payload T) (Event, error) {
	encoded, err := json.Marshal(payload)
	if err != nil {
		return Event{}, fmt.Errorf("outbox: encode the payload of %q: %w", eventType, err)
	}
	return Event{Stream: stream, Key: key, Type: eventType, Payload: encoded}, nil
}

// Validate checks the event without writing it. It returns an error if [Write] would reject the event as invalid.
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
