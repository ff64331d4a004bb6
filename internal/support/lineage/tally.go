package lineage

import (
	"context"
	"sync/atomic"
)

// A Tally counts how often a subscription's handler has written an event that a rerun would give another id.
// That is any event of a batch, one whose id the user gave, and one that was written in another transaction.
type Tally struct{ underivable atomic.Int64 }

// NoteUnderivable counts one such write.
func (t *Tally) NoteUnderivable() { t.underivable.Add(1) }

// Underivable returns the count.
func (t *Tally) Underivable() int64 { return t.underivable.Load() }

type lentKey struct{}

// WatchWrite runs a statement that writes events. If ctx is a handler's, and the statement does not go through
// the transaction that the handler was lent, it notes an underivable write.
//
// Such events get no derived ids. They stay when the attempt fails, and the next attempt may write other events,
// which would be lost as their duplicates.
func WatchWrite(ctx context.Context, run func(context.Context) error) error {
	cause := From(ctx)
	if cause == nil {
		return run(ctx)
	}
	var isLent atomic.Bool
	err := run(context.WithValue(ctx, lentKey{}, &isLent))
	if !isLent.Load() {
		cause.Tally.NoteUnderivable()
	}
	return err
}

// NoteLent tells WatchWrite that the statement with this context goes through a handler's transaction.
func NoteLent(ctx context.Context) {
	if isLent, ok := ctx.Value(lentKey{}).(*atomic.Bool); ok {
		isLent.Store(true)
	}
}
