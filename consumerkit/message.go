package consumerkit

import (
	"cmp"
	"errors"
	"fmt"
	"strconv"
	"time"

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
	// Attempt counts from 1.
	Attempt int

	fields wire.Fields
}

// Fields returns the stream entry as Redis held it.
func (m Message) Fields() map[string]string { return m.fields.Map() }

// entryName tells an entry from all others of its stream. Two shards can use the same entry id.
func entryName(id wire.EntryID, shard, shards int) string {
	if shards > 1 {
		return id.String() + "@" + strconv.Itoa(shard)
	}
	return id.String()
}

// decode reads an entry. If it cannot, the message has the entry's name for an id, and no key.
func (c *Consumer) decode(name string, fields wire.Fields) (Message, error) {
	event, err := fields.Decode()
	m := Message{ID: event.ID, Key: event.Key, Type: event.Type, Payload: event.Payload, Headers: event.Headers, CreatedAt: event.CreatedAt}
	if err != nil && c.cfg.Decode == nil {
		err = fmt.Errorf("%w; set Config.Decode to read such entries", err)
	} else if err != nil {
		err = guard(func() (err error) {
			m, err = c.cfg.Decode(fields.Map())
			return err
		})
	}
	if err = cmp.Or(err, wire.CheckText("event id", m.ID, wire.MaxName)); err != nil {
		m, err = Message{}, Permanent(fmt.Errorf("decode: %w", err))
	}
	m.ID, m.Stream, m.fields = cmp.Or(m.ID, name), c.cfg.Stream, fields
	if m.CreatedAt.IsZero() {
		m.CreatedAt = wire.ParseEntryID(name).Time().UTC()
	}
	return m, err
}

// Permanent marks an error that no retry can cure, so the event is a dead letter at once.
// Permanent(nil) is nil.
func Permanent(err error) error {
	if err == nil {
		return nil
	}
	return permanentError{err}
}

type permanentError struct{ error }

func (e permanentError) Unwrap() error { return e.error }

// RetryAfter fails the attempt with err, and asks for the next one after delay in place of the
// Backoff. It counts towards MaxAttempts like any failure.
func RetryAfter(delay time.Duration, err error) error {
	return delayError{cmp.Or(err, errors.New("the handler asked for a later attempt")), delay}
}

type delayError struct {
	error
	delay time.Duration
}

func (e delayError) Unwrap() error { return e.error }
