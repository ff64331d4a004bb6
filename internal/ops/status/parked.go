package status

import (
	"context"
	"slices"

	"github.com/tailpost/tailpost/internal/consumer/store"
	"github.com/tailpost/tailpost/internal/consumer/store/deadletter"
)

// Parked returns up to limit of the events for which keys wait, oldest first.
func (s Servers) Parked(ctx context.Context, f deadletter.Filter, limit int) ([]store.Waiter, error) {
	waiters := []store.Waiter{}
	for _, operator := range s.Parking() {
		some, err := operator.List(ctx, f, limit)
		if err != nil {
			return nil, err
		}
		waiters = append(waiters, some...)
	}
	slices.SortStableFunc(waiters, func(a, b store.Waiter) int { return a.Since.Compare(b.Since) })
	return waiters[:min(len(waiters), limit)], nil
}
