package execute

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/tailpost/tailpost/internal/consumer/schedule"
	"github.com/tailpost/tailpost/internal/consumer/store"
)

// A combiner lets concurrent jobs share a statement. While one statement runs, the items of other jobs
// collect, and the next statement is for all of them. A job that is alone waits for no other.
type combiner struct {
	mu      sync.Mutex
	waiting []request
	// isServing means that a goroutine is in serve, and will see to whatever is waiting.
	isServing bool
}

type request struct {
	item   store.Item
	answer chan schedule.Outcome
}

// A statement is a call of the store that returns an outcome for each item.
type statement func(context.Context, []store.Item) []schedule.Outcome

// submit has the statement run for the item, and returns the item's outcome. That is NotRun if ctx ends first.
// All calls on one combiner must pass the same statement, and the same limit on how long it may take.
func (c *combiner) submit(ctx context.Context, item store.Item, limit time.Duration, run statement) schedule.Outcome {
	answer := make(chan schedule.Outcome, 1)
	c.mu.Lock()
	c.waiting = append(c.waiting, request{item: item, answer: answer})
	if !c.isServing {
		c.isServing = true
		// It serves other jobs too, so it must not end with this one.
		go c.serve(context.WithoutCancel(ctx), limit, run)
	}
	c.mu.Unlock()

	select {
	case outcome := <-answer:
		return outcome
	case <-ctx.Done():
		return schedule.Outcome{Kind: schedule.NotRun}
	}
}

// serve runs statements until no request is waiting.
func (c *combiner) serve(ctx context.Context, limit time.Duration, run statement) {
	for {
		requests := c.take()
		if len(requests) == 0 {
			return
		}
		items := make([]store.Item, len(requests))
		for i := range requests {
			items[i] = requests[i].item
		}
		statementCtx, cancel := context.WithTimeout(ctx, limit)
		outcomes := run(statementCtx, items)
		cancel()
		for i, outcome := range outcomes {
			requests[i].answer <- outcome
		}
	}
}

// take removes the requests for the next statement. If it returns none, serve must end.
// The store takes an id only once in a call, so a second request with the same id stays behind.
func (c *combiner) take() []request {
	c.mu.Lock()
	defer c.mu.Unlock()
	var taken []request
	idsTaken := map[string]bool{}
	c.waiting = slices.DeleteFunc(c.waiting, func(r request) bool {
		id := r.item.Decoded.ID
		if idsTaken[id] {
			return false
		}
		idsTaken[id] = true
		taken = append(taken, r)
		return true
	})
	c.isServing = len(taken) > 0
	return taken
}
