// Package store is what a group remembers: the ids that it has processed, the events that it has
// parked, and its dead letters. It runs handlers under that record.
//
// It reports what it found and what it did. What that means for an event's attempts is for its caller to decide.
package store

import (
	"context"
	"time"

	"github.com/tailpost/tailpost/internal/consumer/group"
	"github.com/tailpost/tailpost/internal/consumer/handler"
	"github.com/tailpost/tailpost/internal/consumer/store/deadletter"
	"github.com/tailpost/tailpost/internal/wire"
)

// A Store is in Postgres or, with a weaker promise, in Redis.
//
// The items of one call are all in the same Place, and their ids differ. What Postgres reports as Applied or Known
// is committed, and is durable after the next checkpoint.
type Store interface {
	Witness
	// Look returns the verdict that a claim of each item would get, and claims none.
	Look(ctx context.Context, items []Item) ([]Verdict, error)
	// Apply claims the items, and does the work for those that are New. It returns a result for each item.
	Apply(ctx context.Context, items []Item, work Work) []Result
	// SaveTries records the Tries of items that are Parked or Dead. If isLast is set, a dead letter's
	// retry has failed, and is no longer asked for.
	SaveTries(ctx context.Context, items []Item, isLast bool) error
	// Park claims the items, and parks those that are New.
	Park(ctx context.Context, items []Item) ([]Verdict, error)
	// Bury claims the item and, if it is New, makes it a dead letter.
	// One that is Reused is for the caller to bury again, UnderOwnID.
	Bury(ctx context.Context, item Item) (Verdict, error)
	// Load returns the parked events that are due, and the letters that are to be retried.
	// Calls must not overlap.
	Load(ctx context.Context, request LoadRequest) ([]DueEvent, error)
	// FailingKeys returns the few parked keys of each type that have failed last, whichever replica has them.
	FailingKeys(ctx context.Context) ([]FailingKey, error)
	// Census counts what the group has stored.
	Census(ctx context.Context) (group.Census, error)
	// Control stores the control unless a later one is stored, and returns the later of the two.
	Control(ctx context.Context, seen wire.Control) (wire.Control, error)
}

// Work is what Apply does for the items that it has claimed.
type Work struct {
	// Call handles the items that have these indexes.
	Call func(tx handler.Tx, indexes []int) handler.Result
	// OneAtATime asks for a call for each item, not one for all. The calls share a transaction,
	// which may end before the last item has had its turn.
	OneAtATime bool

	// These two are only for a single entry, whose commit need not be durable. Either may be nil.
	// Predecessor is the handover of another Apply, which is to begin this one's transaction.
	Predecessor *Handover
	// Offer may be called just before the commit. It must have the handover given to a successor, or closed.
	Offer func(*Handover)
}

// A Scope is one group of one stream, with its configuration.
type Scope struct {
	Namespace     wire.Namespace
	Stream, Group string
	// Timeout is how long a handler may take.
	Timeout time.Duration
	// Statement is how long one of the kit's own statements may take.
	Statement time.Duration
	// Remember is how long an id is kept at least.
	Remember time.Duration
	// SkipDeadLetters lets a key's later events go ahead of its dead letter.
	SkipDeadLetters bool
	// Unordered means that events of one key are handled in any order.
	Unordered bool
	// CallsOutside means that the handler has a first step. A crash must not lose the record of one.
	CallsOutside bool
}

// holdsKeys reports whether the group's keys wait for their dead letters.
func (s Scope) holdsKeys() bool { return !s.SkipDeadLetters && !s.Unordered }

// holdsKeyOf reports whether the item's key would wait for it as a dead letter.
func (s Scope) holdsKeyOf(item Item) bool { return s.holdsKeys() && item.Key != "" }

// mayBeOvertaken reports whether the item has a place in some key's order, and would lose it as a dead letter.
func (s Scope) mayBeOvertaken(item Item) bool {
	if s.Unordered || s.holdsKeyOf(item) {
		return false
	}
	return item.Decoded.Key != "" || item.Unreadable
}

// Letter returns the item as a dead letter.
func (s Scope) Letter(item Item) deadletter.Letter {
	eventID := item.Decoded.ID
	if item.Place == Dead {
		// An entry that could not be decoded was buried under the entry's name, and the letter keeps that id.
		eventID = item.Row.ID
	}
	return deadletter.Letter{
		Ref:            deadletter.Ref{Stream: s.Stream, Group: s.Group, EventID: eventID},
		Key:            storableKey(&item),
		Type:           storableType(&item),
		EntryID:        item.Row.EntryName,
		Error:          item.Tries.Error,
		Attempts:       item.Tries.Failures,
		Running:        item.Tries.Running,
		Fields:         item.Fields,
		MayBeOvertaken: s.mayBeOvertaken(item),
	}
}
