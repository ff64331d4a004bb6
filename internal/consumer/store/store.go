// Package store is what a group remembers: the ids that it has processed, the events that it has
// parked, and its dead letters. It runs handlers under that record.
package store

import (
	"context"
	"slices"
	"time"

	"github.com/tailpost/tailpost/internal/consumer/group"
	"github.com/tailpost/tailpost/internal/consumer/handler"
	"github.com/tailpost/tailpost/internal/consumer/schedule"
	"github.com/tailpost/tailpost/internal/consumer/store/deadletter"
	"github.com/tailpost/tailpost/internal/pg"
	"github.com/tailpost/tailpost/internal/wire"
)

// A Scope is one group of one stream.
type Scope struct {
	Stream, Group string
	// Timeout is how long a handler may take, and Statement one of the kit's own statements.
	Timeout, Statement time.Duration
	// Remember is how long an id is kept at least.
	Remember time.Duration
	// SkipDeadLetters lets a key's later events go ahead of its dead letter.
	SkipDeadLetters bool
	// Unordered means that events of one key are handled in any order.
	Unordered bool
}

// holdsKeys reports whether the group's keys wait for their dead letters.
func (s Scope) holdsKeys() bool { return !s.SkipDeadLetters && !s.Unordered }

// holds reports whether the item's key would wait for it as a dead letter.
func (s Scope) holds(item Item) bool { return s.holdsKeys() && item.Key != "" }

// mayBeOvertaken reports whether the item has a place in some key's order, and would lose it as a dead letter.
func (s Scope) mayBeOvertaken(item Item) bool {
	if s.Unordered || s.holds(item) {
		return false
	}
	return item.Decoded.Key != "" || item.Unreadable
}

// An Item is an event with what decoding it has shown. The items of one call are in one place,
// and their ids differ.
type Item struct {
	schedule.Event
	Decoded wire.Event
	// Unreadable means that decoding failed, so that its key is unknown.
	Unreadable bool
}

// Work is what a transaction is for.
type Work struct {
	// Call handles the items with these indexes, which have been claimed.
	Call func(tx handler.Tx, fresh []int) handler.Result
	// Each has it called for one item at a time. The transaction may then end before the last.
	Each bool
}

// A Store is in Postgres or, with a weaker promise, in Redis. What it calls Done or Duplicate is durable.
type Store interface {
	// Look says which items are Duplicate and which key Waits, and claims none. The rest are NotRun.
	Look(ctx context.Context, items []Item) ([]schedule.Kind, error)
	// Apply claims the items, and does the work for those that are new.
	Apply(ctx context.Context, items []Item, work Work) []schedule.Outcome
	// Note records the tries of items that are not in the stream. A letter's last withdraws its retry.
	Note(ctx context.Context, items []Item, last bool) error
	Park(ctx context.Context, items []Item) ([]schedule.Kind, error)
	Bury(ctx context.Context, item Item) (schedule.Kind, error)
	// Load returns the parked events that are due, and the letters that are to be retried. Calls
	// must not overlap.
	Load(ctx context.Context, load schedule.Load, share Share) ([]schedule.Event, error)
	Census(ctx context.Context) (group.Census, error)
	// Control stores the control unless a later one is stored, and returns the later.
	Control(ctx context.Context, seen wire.Control) (wire.Control, error)
}

// Interrupted is the outcome of a store's own error, for which no event is at fault.
func Interrupted(err error) schedule.Outcome {
	const lockNotAvailable = "55P03"
	o := schedule.Outcome{Kind: schedule.Outage, Error: err.Error()}
	if pg.SQLState(err) == lockNotAvailable {
		o.Kind = schedule.Busy
	} else if pg.IsConflict(err) {
		o.Kind = schedule.Conflict
	}
	return o
}

func all(items []Item, o schedule.Outcome) []schedule.Outcome {
	return slices.Repeat([]schedule.Outcome{o}, len(items))
}

// Letter is the item as a dead letter.
func (s Scope) Letter(item Item) deadletter.Letter {
	l := deadletter.Letter{
		Ref: deadletter.Ref{Stream: s.Stream, Group: s.Group, EventID: item.Decoded.ID},
		Key: wire.MakeStorable(item.Decoded.Key, wire.MaxKey), Type: wire.MakeStorable(item.Decoded.Type, wire.MaxName),
		EntryID: item.Row.EntryName, Error: item.Tries.Error, Attempts: item.Tries.Failures, Running: item.Tries.Running, Fields: item.Fields,
		MayBeOvertaken: s.mayBeOvertaken(item),
	}
	if item.Place == schedule.Dead {
		l.EventID = item.Row.ID // an entry that could not be decoded was buried under its name
	}
	return l
}

// column picks one value of each item, for an array parameter.
func column[T any](items []Item, of func(*Item) T) []T {
	values := make([]T, len(items))
	for i := range items {
		values[i] = of(&items[i])
	}
	return values
}
