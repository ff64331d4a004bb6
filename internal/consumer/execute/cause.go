package execute

import "github.com/tailpost/tailpost/internal/support/lineage"

// UnderivableWrites counts how often the handler has written an event that a rerun would give another id.
// The count only grows, and includes a job by the time that Run returns.
func (x *Executor) UnderivableWrites() int64 { return x.tally.Underivable() }

func (x *Executor) subscription() lineage.Subscription {
	return lineage.Subscription{
		ID:        x.SubscriptionID,
		Namespace: x.Redis.Namespace,
		Stream:    x.Stream,
		Group:     x.Group,
		Propagate: x.Handler.Propagate,
		Tally:     &x.tally,
	}
}

// setCauses gives each item the cause of the call that will handle it.
func (r *run) setCauses() {
	subscription := r.subscription()
	if r.Handler.Batch != nil {
		cause := subscription.CauseOfBatch()
		for i := range r.items {
			r.items[i].Cause = cause
		}
		return
	}
	for i := range r.items {
		r.items[i].Cause = subscription.CauseOf(r.items[i].Decoded)
	}
}
