package execute

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/tailpost/tailpost/internal/consumer/schedule"
	"github.com/tailpost/tailpost/internal/consumer/store"
)

// A combiner makes one statement of the same one for several jobs: those that came while the last was running.
type combiner struct {
	mu      sync.Mutex
	waiting []request
	running bool
}

type request struct {
	item   store.Item
	answer chan schedule.Outcome
}

// A statement has an outcome for each item.
type statement func(context.Context, []store.Item) []schedule.Outcome

// do must always be given the same statement, and a limit on how long that may take.
func (c *combiner) do(ctx context.Context, item store.Item, limit time.Duration, run statement) schedule.Outcome {
	r := request{item, make(chan schedule.Outcome, 1)}
	c.mu.Lock()
	if c.waiting = append(c.waiting, r); !c.running {
		c.running = true
		go c.serve(context.WithoutCancel(ctx), limit, run)
	}
	c.mu.Unlock()
	select {
	case outcome := <-r.answer:
		return outcome
	case <-ctx.Done():
		return schedule.Outcome{}
	}
}

func (c *combiner) serve(ctx context.Context, limit time.Duration, run statement) {
	for requests := c.take(); len(requests) > 0; requests = c.take() {
		items := make([]store.Item, len(requests))
		for i, r := range requests {
			items[i] = r.item
		}
		bounded, cancel := context.WithTimeout(ctx, limit)
		for i, outcome := range run(bounded, items) {
			requests[i].answer <- outcome
		}
		cancel()
	}
}

// take leaves an id that comes twice for the next statement.
func (c *combiner) take() (taken []request) {
	c.mu.Lock()
	defer c.mu.Unlock()
	seen := map[string]bool{}
	c.waiting = slices.DeleteFunc(c.waiting, func(r request) bool {
		if seen[r.item.Decoded.ID] {
			return false
		}
		seen[r.item.Decoded.ID], taken = true, append(taken, r)
		return true
	})
	c.running = len(taken) > 0
	return taken
}
