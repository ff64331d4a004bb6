// Package pause waits between tries.
package pause

import (
	"context"
	"math/rand/v2"
	"time"

	"github.com/tailpost/tailpost/internal/wire"
)

// For waits for d, and reports whether ctx is still live.
func For(ctx context.Context, d time.Duration) bool {
	if d > 0 {
		select {
		case <-ctx.Done():
		case <-time.After(d):
		}
	}
	return ctx.Err() == nil
}

// Outlive returns a context that ends the given time after ctx does.
func Outlive(ctx context.Context, grace time.Duration) (context.Context, context.CancelFunc) {
	longer, cancel := context.WithCancel(context.WithoutCancel(ctx))
	stop := context.AfterFunc(ctx, func() {
		For(longer, grace)
		cancel()
	})
	return longer, func() {
		stop()
		cancel()
	}
}

// OnBeat shortens a long wait, so that it ends when others do. Waking costs an idle process more
// than the work that it wakes for.
func OnBeat(d time.Duration) time.Duration {
	const beat = 50 * time.Millisecond
	if d < beat {
		return d
	}
	now := time.Now()
	return now.Add(d).Truncate(beat).Sub(now)
}

// Jitter lengthens d by up to a fifth, so that what failed together does not retry together.
func Jitter(d time.Duration) time.Duration { return d + rand.N(d/5+1) } //nolint:gosec // no secret

// Backoff is the wait after a server has failed so many times in a row, with jitter.
func Backoff(failures int) time.Duration {
	return Jitter(wire.ServerBackoff.After(failures))
}
