package pause

import (
	"context"
	"errors"
	"sync/atomic"
	"time"
)

// Transfer is the time that so many bytes get, on top of any timeout: twice what they take at 4 Mbit/s.
func Transfer(bytes int) time.Duration { return time.Duration(bytes) * time.Second / (256 << 10) }

// ErrSilent is the cause with which a Silence ends its context.
var ErrSilent = errors.New("the server has gone silent")

// A Silence bounds a reply whose size is not known, and that comes in parts.
type Silence struct {
	// First is the time for the first part, and Next for each after it.
	First, Next time.Duration
	// Busy, unless nil, may find out some other way that the server is still at work.
	Busy func(context.Context) bool
}

// Watch returns a context that ends if the server is silent for too long. Call heard for each part of
// the reply, and stop at its end.
func (s Silence) Watch(parent context.Context) (ctx context.Context, heard, stop func()) {
	ctx, cancel := context.WithCancelCause(parent)
	// Parts only set a flag, which is cheaper than resetting a timer for each.
	var heardSinceCheck atomic.Bool
	timer := time.AfterFunc(s.First, func() {
		for ctx.Err() == nil {
			wasHeard := heardSinceCheck.Swap(false)
			switch {
			case wasHeard:
				For(ctx, s.Next)
			case s.Busy != nil && s.Busy(ctx):
				For(ctx, s.First)
			case !heardSinceCheck.Load(): // a part may have come while Busy was asked
				cancel(ErrSilent)
			}
		}
	})
	heard = func() { heardSinceCheck.Store(true) }
	stop = func() {
		timer.Stop()
		cancel(nil)
	}
	return ctx, heard, stop
}
