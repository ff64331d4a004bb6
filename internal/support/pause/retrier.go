package pause

import (
	"context"
	"log/slog"
	"time"

	"golang.org/x/time/rate"
)

// A Retrier paces and logs a loop that keeps failing. However often the loop tries, the log gets one
// line at the first failure, one each minute after that, and one when it works again.
type Retrier struct {
	Log *slog.Logger
	// What completes the sentence "cannot …".
	What string
	// Rest is how Repeat waits. The default is For.
	Rest Rest

	// failures counts those since the last success. The other fields describe them.
	failures int
	last     error
	began    time.Time
	logged   bool

	warnings *rate.Limiter
}

// A Rest waits for about the usual time, and reports whether ctx is still live.
type Rest func(ctx context.Context, usual time.Duration) bool

// Failed records a failure, and returns how long to wait before the next try.
func (r *Retrier) Failed(err error) time.Duration {
	if r.warnings == nil {
		r.warnings = rate.NewLimiter(rate.Every(time.Minute), 1)
	}
	if r.failures == 0 {
		r.began = time.Now()
	}
	r.failures++
	r.last = err
	if r.warnings.Allow() {
		r.logged = true
		r.Log.Warn("cannot "+r.What+"; retrying", "error", err)
	}
	return Backoff(r.failures)
}

// Ongoing reports whether the last try failed.
func (r *Retrier) Ongoing() bool { return r.failures > 0 }

// String says what is wrong, and is empty if nothing is.
func (r *Retrier) String() string {
	if !r.Ongoing() {
		return ""
	}
	return "cannot " + r.What + ": " + r.last.Error()
}

// Over records a success.
func (r *Retrier) Over() {
	if r.logged {
		r.Log.Info("able to "+r.What+" again", "after", time.Since(r.began).Round(time.Millisecond))
	}
	r.failures = 0
	r.logged = false
}

// Repeat runs step until ctx ends. It runs it again at once while step says that there is more to do,
// and otherwise after the period. Each step has the given time to finish.
func (r *Retrier) Repeat(ctx context.Context, period, timeout time.Duration, step func(context.Context) (more bool, err error)) {
	rest := r.Rest
	if rest == nil {
		rest = For
	}
	for isLive := rest(ctx, 0); isLive; {
		bounded, cancel := context.WithTimeout(ctx, timeout)
		more, err := step(bounded)
		cancel()
		switch {
		case ctx.Err() != nil:
			return
		case err != nil:
			isLive = rest(ctx, max(r.Failed(err), period))
		case !more:
			r.Over()
			isLive = rest(ctx, OnBeat(period))
		}
	}
}
