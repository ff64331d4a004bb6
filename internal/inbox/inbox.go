// Package inbox records which events a group has processed, and runs handlers under that record.
package inbox

import (
	"context"
	"time"

	"github.com/tailpost/tailpost/internal/deadletter"
)

// A Scope is one group of one stream.
type Scope struct {
	Stream, Group string
	// Timeout is how long a handler may take.
	Timeout time.Duration
	// Remember is how long an id is kept at least.
	Remember time.Duration
}

// A Claim asks for the right to handle events.
type Claim struct {
	IDs []string
	// Letter, if set, is the id of the dead letter that the one event is being retried from.
	Letter string
}

// A Handle is called with the claimed ids that nobody had processed, if there are any.
type Handle[Tx any] func(ctx context.Context, tx Tx, fresh []string) error

// An Inbox is in Postgres or, with a weaker promise, in Redis.
type Inbox interface {
	// Known returns those of the ids that have been processed.
	Known(ctx context.Context, ids []string) ([]string, error)
	// Bury records the event as processed and dead, unless it had been processed.
	Bury(ctx context.Context, l deadletter.Letter) (bool, error)
	Letters() deadletter.Store
}

// An Interruption is a failure that is not the event's fault, and so uses up no attempt.
type Interruption struct {
	Err error
	// Wait is how long to leave these events be. Zero means an outage: no other would fare better.
	Wait time.Duration
	// Excuses, unless zero, is how often it may recur for one event before it is that event's fault.
	Excuses int
}

func (i Interruption) Error() string { return i.Err.Error() }
func (i Interruption) Unwrap() error { return i.Err }

// serverTimeout bounds the kit's own statements.
const serverTimeout = 5 * time.Second
