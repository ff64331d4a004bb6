package consumerkit

import (
	"time"

	"github.com/tailpost/tailpost/internal/consumer/execute"
	"github.com/tailpost/tailpost/internal/consumer/handler"
	"github.com/tailpost/tailpost/internal/support/audience"
	"github.com/tailpost/tailpost/internal/wire"
)

// A Message is one event as a handler sees it.
type Message struct {
	// ID is the event's id. It is the same on every delivery, so you can give it to an outside service as an
	// idempotency key.
	ID string
	// Stream is the name that the producer wrote to, even if the stream is sharded.
	Stream    string
	Key, Type string
	Payload   []byte
	Headers   map[string]string
	CreatedAt time.Time
	// Attempt is the number of this attempt, starting at 1. Failures during an outage do not increase it.
	Attempt int

	fields wire.Fields
}

// Fields returns the raw fields of the event's entry in the Redis stream.
func (m Message) Fields() map[string]string { return m.fields.Map() }

func messageOf(d execute.Delivery) Message {
	return Message{
		ID:        d.ID,
		Stream:    d.Stream,
		Key:       d.Key,
		Type:      d.Type,
		Payload:   d.Payload,
		Headers:   audience.Without(d.Headers),
		CreatedAt: d.CreatedAt,
		Attempt:   d.Attempt,
		fields:    d.Fields,
	}
}

func (m Message) event() wire.Event {
	return wire.Event{ID: m.ID, Type: m.Type, Key: m.Key, CreatedAt: m.CreatedAt, Payload: m.Payload, Headers: m.Headers}
}

// Permanent marks err as a failure that retrying cannot fix. If a handler returns such an error, the event becomes
// a dead letter immediately. Permanent(nil) returns nil.
func Permanent(err error) error { return handler.Permanent(err) }

// RetryAfter marks err with the time to wait before the next attempt, which replaces Config.Backoff for this
// failure. The failure counts towards Config.MaxAttempts like any other, unless the event's type is in an outage.
func RetryAfter(delay time.Duration, err error) error { return handler.RetryAfter(delay, err) }

// Unavailable marks err as an outage: a service that the handler needs is down, and the event is not at fault. The
// event keeps its place in the order, and does not use up an attempt. Unavailable(nil) returns nil.
//
// The consumer also detects an outage automatically, once plain errors have occurred on three keys. Use
// Unavailable when the handler can tell from the first failure. To make every key wait for a time d, return
// Unavailable(RetryAfter(d, err)).
func Unavailable(err error) error { return handler.Unavailable(err) }
