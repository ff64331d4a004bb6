package status

import (
	"context"
	"slices"

	"github.com/tailpost/tailpost/internal/consumer/store"
	"github.com/tailpost/tailpost/internal/consumer/store/deadletter"
)

func (a Servers) Parking() (operators []store.Operator) {
	for _, db := range a.databases() {
		operators = append(operators, store.Operator{DB: db})
	}
	return operators
}

// Parked returns up to limit of the events for which keys wait, oldest first.
func (a Servers) Parked(ctx context.Context, f deadletter.Filter, limit int) ([]store.Waiter, error) {
	all := []store.Waiter{}
	for _, o := range a.Parking() {
		some, err := o.List(ctx, f, limit)
		if err != nil {
			return nil, err
		}
		all = append(all, some...)
	}
	slices.SortStableFunc(all, func(a, b store.Waiter) int { return a.Since.Compare(b.Since) })
	return all[:min(len(all), limit)], nil
}
