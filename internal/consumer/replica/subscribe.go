package replica

import (
	"context"

	"github.com/tailpost/tailpost/internal/consumer/store"
	"github.com/tailpost/tailpost/internal/support/pause"
	"github.com/tailpost/tailpost/internal/wire"
)

// subscribe returns the subscription of each stream, and tries until it has them. It fails only if ctx ends.
// A replica without a database gets zero values. onLapse is called when their ticket turns out to have lapsed.
func (r *Replica) subscribe(
	ctx context.Context, namespace wire.Namespace, onLapse func(),
) ([]store.Subscription, error) {
	if r.DB == nil {
		return make([]store.Subscription, len(r.Streams)), nil
	}
	subscriber := store.Subscriber{Namespace: namespace, Group: r.Group, Statement: r.Statement, OnLapse: onLapse}
	subscriber.OnCopy = func(stream string) {
		const doing = "copying the processed ids that it shared with another namespace before the upgrade"
		r.setTrouble("it is " + doing)
		r.Log.Info("the group is "+doing, "stream", stream)
	}
	for _, stream := range r.Streams {
		subscriber.Streams = append(subscriber.Streams, stream.Name)
	}

	retrier := &pause.Retrier{Log: r.Log, What: "subscribe in Postgres"}
	for {
		subscriptions, err := store.Subscribe(ctx, r.DB, subscriber)
		if err == nil {
			return subscriptions, nil
		}
		if ctx.Err() != nil {
			return nil, ctx.Err()
		}
		wait := retrier.Failed(err)
		r.setTrouble(retrier.String())
		pause.For(ctx, wait)
	}
}
