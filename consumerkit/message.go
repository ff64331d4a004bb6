package consumerkit

import (
	"time"

	"github.com/tailpost/tailpost/internal/consumer/execute"
	"github.com/tailpost/tailpost/internal/consumer/handler"
	"github.com/tailpost/tailpost/internal/wire"
)

// A Message is one event as a handler sees it.
type Message struct {
	// ID is the same on every delivery, which makes it an idempotency key for outside services.
	ID string
	// Stream is the name that producers use, whichever shard the event came through.
	Stream    string
	Key, Type string
	Payload   []byte
	Headers   map[string]string
	CreatedAt time.Time
	// Attempt counts from 1. It stands still during an outage.
	Attempt int

	fields wire.Fields
}

// Fields returns the stream entry as Redis held it.
func (m Message) Fields() map[string]string { return m.fields.Map() }

func messageOf(d execute.Delivery) Message {
	return Message{
		ID:        d.ID,
		Stream:    d.Stream,
		Key:       d.Key,
		Type:      d.Type,
		Payload:   d.Payload,
		Headers:   d.Headers,
		CreatedAt: d.CreatedAt,
		Attempt:   d.Attempt,
		fields:    d.Fields,
	}
}

func (m Message) event() wire.Event {
	return wire.Event{ID: m.ID, Type: m.Type, Key: m.Key, CreatedAt: m.CreatedAt, Payload: m.Payload, Headers: m.Headers}
}

// Permanent marks an error that no retry can cure, so the event is a dead letter at once.
// Permanent(nil) is nil.
func Permanent(err error) error { return handler.Permanent(err) }

// RetryAfter fails the attempt with err, and asks for the next one after delay in place of the
// Backoff. Like any failure it counts towards MaxAttempts, unless its type is in an outage.
func RetryAfter(delay time.Duration, err error) error { return handler.RetryAfter(delay, err) }

// Unavailable marks an error as that of something which the handler needs, and which is down. The event
// uses no attempt and keeps its place. A plain error has the same effect once three keys fail, so this
// is for a handler that knows at once. Unavailable(RetryAfter(d, err)) makes every key wait for d.
// Unavailable(nil) is nil.
func Unavailable(err error) error { return handler.Unavailable(err) }
