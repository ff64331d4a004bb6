package status

import (
	"context"
	"sync"
	"time"

	"github.com/tailpost/tailpost/internal/redisrun"
)

// A Watcher shares one recent Status among any number of viewers and scrapers.
type Watcher struct {
	Servers Servers
	// Patience is how long the servers have to answer.
	Patience time.Duration

	mu      sync.Mutex
	status  Status
	err     error
	expires time.Time
}

// Status returns a recent Status, which must not be changed.
func (w *Watcher) Status(ctx context.Context) (Status, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if time.Now().After(w.expires) {
		w.refresh(ctx)
	}
	return w.status, w.err
}

func (w *Watcher) refresh(ctx context.Context) {
	// The result is shared, so the viewer who happens to ask must not spoil it by leaving.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), w.Patience)
	defer cancel()
	began := time.Now()
	w.status, w.err = w.Servers.Status(ctx)

	// Keeping it for four times as long as it took has the servers work on it at most a fifth of the time.
	const shortestLife, longestLife = 500 * time.Millisecond, 10 * time.Second
	life := min(max(4*time.Since(began), shortestLife), longestLife)
	if w.err != nil || redisrun.Unreachable(w.status.failures.redis) {
		life = shortestLife // The time was spent waiting, not working.
	}
	w.expires = time.Now().Add(life)
}

// Expire has the next Status show what an operator has just done.
func (w *Watcher) Expire() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.expires = time.Time{}
}
