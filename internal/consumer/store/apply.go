package store

import (
	"context"
	"time"

	"github.com/tailpost/tailpost/internal/consumer/handler"
)

const (
	// shareFor is how long a transaction goes on taking calls. It bounds how long their locks are held.
	shareFor = 100 * time.Millisecond
	// unsharedEvents is how many events get a transaction each after a call has altered its transaction.
	// To try sharing again sooner would waste many calls, if the handler does that only now and then.
	unsharedEvents = 1000
)

// Apply implements Store.
func (p *Postgres) Apply(ctx context.Context, items []Item, work Work) []Result {
	if work.Predecessor != nil || work.Offer != nil {
		return p.applyInChain(ctx, items, work)
	}
	if err := p.pool.Enter(ctx); err != nil {
		return forAll(items, Result{Status: NotRun})
	}
	defer p.pool.Leave()

	if work.OneAtATime && p.unshared.Load() > 0 {
		return p.applySeparately(ctx, items, work)
	}
	results, mustSeparate := p.applyTogether(ctx, items, work)
	if mustSeparate {
		return p.applySeparately(ctx, items, work)
	}
	return results
}

// applySeparately gives each item a transaction of its own, until one is left unfinished or the time is up.
func (p *Postgres) applySeparately(ctx context.Context, items []Item, work Work) []Result {
	results := forAll(items, Result{Status: NotRun})
	began := time.Now()
	for i := range items {
		p.unshared.Add(-1)
		// The work knows the item by its index among all of them.
		callOne := func(tx handler.Tx, _ []int) handler.Result { return work.Call(tx, []int{i}) }
		one, _ := p.applyTogether(ctx, items[i:i+1], Work{Call: callOne})
		results[i] = one[0]
		if !results[i].Finishes() || time.Since(began) > shareFor || ctx.Err() != nil {
			break
		}
	}
	return results
}

// applyTogether applies the items in one transaction.
//
// If a call alters a transaction that it shares, as by setting a role, all of it is rolled back: not even the earlier
// calls' deferred triggers may see the change. There are no results then, and mustSeparate is true.
// The same happens if an event is written whose cause is unknown, as by a deferred trigger.
func (p *Postgres) applyTogether(ctx context.Context, items []Item, work Work) (results []Result, mustSeparate bool) {
	t := transaction{store: p, items: items, work: work}
	if err := t.begin(ctx); err != nil {
		return forAll(items, interruptedBy(err)), false
	}
	t.makeCalls(ctx)

	if t.tx.IsAltered() {
		p.unshared.Store(unsharedEvents)
		if t.isShared() && !t.lastCall.Abandoned {
			t.discard(ctx)
			return nil, true
		}
	}
	ending := t.end(ctx)
	if t.tx.RefusedSharing() {
		p.unshared.Store(unsharedEvents)
		return nil, true
	}
	return t.itemResults(ending), false
}
