package store

import (
	"context"
	"sync"
	"time"

	"github.com/tailpost/tailpost/internal/consumer/handler"
	"github.com/tailpost/tailpost/internal/support/lineage"
)

const (
	// successorWait is how long a transaction puts off its commit for a successor to join, holding its locks.
	successorWait = 10 * time.Millisecond
	// predecessorWait is how long a successor waits for that commit, which a deferred trigger can make slow.
	predecessorWait = 100 * time.Millisecond
)

// A Handover saves a round trip. The Apply of one event, the predecessor, sends its COMMIT together with the BEGIN and
// the claim of another, the successor. Then it hands that transaction over, with its connection and its room in the pool.
//
// Neither waits long for the other, and neither is charged with the other's failure.
type Handover struct {
	// Neither channel has a buffer, so that both sides agree on what has passed between them.
	successors   chan successor
	transactions chan *handler.Transaction
	// over is closed as soon as either side is no longer waiting for the other.
	over      chan struct{}
	closeOnce sync.Once
}

// A successor is what a predecessor needs to begin another event's transaction.
type successor struct {
	pool    *handler.Pool
	cause   *lineage.Cause
	opening handler.Opening
}

func newHandover() *Handover {
	return &Handover{
		successors:   make(chan successor),
		transactions: make(chan *handler.Transaction),
		over:         make(chan struct{}),
	}
}

// Close lets both sides go on alone. It may be called any number of times.
func (h *Handover) Close() { h.closeOnce.Do(func() { close(h.over) }) }

// applyInChain is Apply for one item whose work has a Predecessor or an Offer.
func (p *Postgres) applyInChain(ctx context.Context, items []Item, work Work) []Result {
	t := transaction{store: p, items: items, work: work}
	if work.Predecessor != nil {
		t.tx = work.Predecessor.join(ctx, successor{pool: p.pool, cause: items[0].Cause, opening: p.opening(items)})
		if t.tx == nil {
			// It must not begin by itself, since its worker may still be committing.
			return forAll(items, Result{Status: NotRun})
		}
		t.verdicts = parseVerdicts(t.tx.Answer())
	} else {
		if err := p.pool.Enter(ctx); err != nil {
			return forAll(items, Result{Status: NotRun})
		}
		if err := t.begin(ctx); err != nil {
			p.pool.Leave()
			return forAll(items, interruptedBy(err))
		}
	}

	t.makeCalls(ctx)
	ending := t.end(ctx)
	if !t.hasHandedOver {
		p.pool.Leave()
	}
	return t.itemResults(ending)
}

// join returns the successor's transaction. That is nil unless the predecessor has soon committed, and begun it.
func (h *Handover) join(ctx context.Context, joining successor) *handler.Transaction {
	defer h.Close()
	select {
	case h.successors <- joining:
	case <-h.over:
		return nil
	}
	select {
	case tx := <-h.transactions:
		return tx
	case <-h.over:
	case <-ctx.Done():
	case <-time.After(predecessorWait):
	}
	return nil
}

// commitAndHandOver commits, and begins the transaction of a successor if one joins in time.
func (t *transaction) commitAndHandOver(ctx context.Context) error {
	h := newHandover()
	defer h.Close()
	t.work.Offer(h)
	joined, hasJoined := h.awaitSuccessor()
	if !hasJoined {
		h.Close()
		return t.tx.Commit(ctx)
	}

	next, err := joined.pool.CommitAndBegin(ctx, t.tx, joined.cause, joined.opening)
	if next == nil {
		return err
	}
	select {
	case h.transactions <- next:
		t.hasHandedOver = true
	case <-h.over:
		next.RollBack(ctx) // The successor has stopped waiting, so its claim must not stand.
	}
	return nil
}

func (h *Handover) awaitSuccessor() (_ successor, hasJoined bool) {
	select {
	case joined := <-h.successors:
		return joined, true
	case <-h.over:
	case <-time.After(successorWait):
	}
	return successor{}, false
}
