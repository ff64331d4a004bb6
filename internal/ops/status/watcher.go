package status

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/tailpost/tailpost/internal/redisrun"
)

// A Watcher shares one recent Status among any number of viewers and scrapers.
type Watcher struct {
	Servers Servers
	// Patience is how long the servers have to answer.
	Patience time.Duration

	mu sync.Mutex
	// reading is the latest that has succeeded, and err is nil unless one has failed since.
	reading Reading
	err     error
	expires time.Time
	// lastTook is how long the latest refresh took.
	lastTook time.Duration
	// refreshing is closed when the refresh that is under way has ended. It is nil if there is none.
	refreshing chan struct{}
}

// A Reading is a Status, which must not be changed, with the time at which the servers were first asked for it.
type Reading struct {
	Status
	At time.Time
}

// Status returns a recent Status, which must not be changed.
func (w *Watcher) Status(ctx context.Context) (Status, error) {
	<-w.refreshIfExpired(ctx)
	reading, err := w.last()
	if err != nil {
		return Status{}, err
	}
	return reading.Status, nil
}

// Latest is Status for a viewer who would rather see an old one than none. If the servers fail, it returns their error
// with the last reading. If they take longer than the wait, it returns that reading as it is. The reading's time is
// zero if there has never been one.
func (w *Watcher) Latest(ctx context.Context, wait time.Duration) (Reading, error) {
	refreshed := w.refreshIfExpired(ctx)
	var waited <-chan time.Time
	reading, _ := w.last()
	if !reading.At.IsZero() {
		waited = time.After(wait)
	}
	select {
	case <-refreshed:
	case <-waited:
	}
	return w.last()
}

func (w *Watcher) last() (Reading, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.reading, w.err
}

// refreshIfExpired returns a channel that is closed once the last reading, or the last error, is recent.
func (w *Watcher) refreshIfExpired(ctx context.Context) <-chan struct{} {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.refreshing != nil {
		return w.refreshing
	}
	done := make(chan struct{})
	if time.Now().Before(w.expires) {
		close(done)
		return done
	}
	w.refreshing = done
	// The result is shared, so the viewer who happens to ask must not spoil it by leaving.
	go w.refresh(context.WithoutCancel(ctx), done)
	return done
}

func (w *Watcher) refresh(ctx context.Context, done chan struct{}) {
	defer close(done)
	ctx, cancel := context.WithTimeout(ctx, w.Patience)
	defer cancel()
	began := time.Now()
	current, err := w.Servers.Status(ctx)

	w.mu.Lock()
	defer w.mu.Unlock()
	if began.Before(w.reading.At) {
		return // Expire has let a later refresh overtake this one.
	}
	w.err = err
	if err == nil {
		w.reading = Reading{Status: current, At: began}
	}
	if w.refreshing == done {
		took := time.Since(began)
		// One slow refresh may have waited out an outage. It takes two to show that a Status is costly.
		w.expires = time.Now().Add(lifeOf(current, err, min(took, w.lastTook)))
		w.lastTook = took
		w.refreshing = nil
	}
}

// lifeOf returns how long to keep the result of a refresh. Four times its cost has the servers work on it at most a
// fifth of the time.
func lifeOf(s Status, err error, cost time.Duration) time.Duration {
	const shortest, longest = 500 * time.Millisecond, 10 * time.Second
	wasWaiting := err != nil || redisrun.Unreachable(s.failures.redis) || errors.Is(s.failures.stored, errOutOfReach)
	if wasWaiting {
		return shortest
	}
	return min(max(4*cost, shortest), longest)
}

// Expire has the next Status show what an operator has just done.
func (w *Watcher) Expire() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.expires = time.Time{}
	w.refreshing = nil // One that is under way may have read the servers too early.
}
