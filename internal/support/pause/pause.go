// Package pause waits between tries.
package pause

import (
	"context"
	"log/slog"
	"math/rand/v2"
	"time"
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
	return longer, func() { stop(); cancel() }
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

// Backoff is the wait after so many failures in a row: from 10 ms, doubling up to a second.
func Backoff(failures int) time.Duration {
	return Jitter(min(5*time.Millisecond<<min(failures, 8), time.Second))
}

// An Outage paces and logs a loop that keeps failing: one line at the start, one each minute and
// one at the end, however often it tries.
type Outage struct {
	Log *slog.Logger
	// What completes "cannot …".
	What string

	failures      int
	last          error
	began, logged time.Time
}

// Failed notes a failure, and returns how long to wait before the next try.
func (o *Outage) Failed(err error) time.Duration {
	o.last = err
	if o.failures++; o.failures == 1 {
		o.began = time.Now()
	}
	if time.Since(o.logged) > time.Minute {
		o.logged = time.Now()
		o.Log.Warn("cannot "+o.What+"; retrying", "error", err)
	}
	return Backoff(o.failures)
}

// Ongoing reports whether the last try failed.
func (o *Outage) Ongoing() bool { return o.failures > 0 }

// String says what is wrong, and is empty if nothing is.
func (o *Outage) String() string {
	if !o.Ongoing() {
		return ""
	}
	return "cannot " + o.What + ": " + o.last.Error()
}

// Over notes a success.
func (o *Outage) Over() {
	if o.failures > 0 && !o.logged.Before(o.began) {
		o.Log.Info("able to "+o.What+" again", "after", time.Since(o.began).Round(time.Millisecond))
	}
	o.failures = 0
}

// Repeat runs step until ctx ends: at once while it says there is more to do, else every period.
// Each step has the given time to finish.
func (o *Outage) Repeat(ctx context.Context, period, timeout time.Duration, step func(context.Context) (more bool, err error)) {
	for wait := time.Duration(0); For(ctx, wait); {
		bounded, cancel := context.WithTimeout(ctx, timeout)
		more, err := step(bounded)
		cancel()
		switch {
		case ctx.Err() != nil:
		case err != nil:
			wait = max(o.Failed(err), period)
		case more:
			wait = 0
		default:
			o.Over()
			wait = OnBeat(period)
		}
	}
}
