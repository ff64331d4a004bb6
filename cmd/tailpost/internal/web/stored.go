package web

import (
	"context"

	"github.com/tailpost/tailpost/internal/consumer/store"
	"github.com/tailpost/tailpost/internal/consumer/store/deadletter"
	"github.com/tailpost/tailpost/internal/ops/action"
	"github.com/tailpost/tailpost/internal/ops/status"
	"github.com/tailpost/tailpost/internal/wire"
)

// A selection is what an address picks among the dead letters and parked events.
type selection struct {
	// admin has only the databases that answered.
	admin  action.Admin
	filter deadletter.Filter
	// unreached names the places in which there may be more.
	unreached []string
}

func (v visit) selection(ctx context.Context) (selection, error) {
	for _, name := range []string{"stream", "group", "key", "id", "cause"} {
		if !isText(v.query.Get(name), wire.MaxKey) {
			return selection{}, mistake("Nothing has such a " + name + ".")
		}
	}
	filter := deadletter.Filter{
		Stream:   v.query.Get("stream"),
		Group:    v.query.Get("group"),
		Key:      v.query.Get("key"),
		EventIDs: v.query["id"],
	}
	if v.query.Has("in-order") {
		filter.Overtaken = new(false)
	}

	reach, err := v.admin.Reach(ctx, status.ScopeOf(filter))
	if err != nil {
		return selection{}, err
	}
	admin := v.admin.Within(reach)
	filter, err = admin.WithCause(ctx, filter, v.query.Get("cause"))
	if err != nil {
		return selection{}, err
	}
	return selection{admin: admin, filter: filter, unreached: status.Describe(reach.StoreGaps())}, nil
}

// A storedList has what is within reach, and names what is not.
type storedList[T any] struct {
	part[T]
	Unreached []string
	// Cause, unless empty, is the one to which the list is narrowed.
	Cause string
}

func listStored[T any](ctx context.Context, v visit, list func(selection) ([]T, error)) (storedList[T], error) {
	selected, err := v.selection(ctx)
	if err != nil {
		return storedList[T]{}, err
	}
	all, err := list(selected)
	if err != nil {
		return storedList[T]{}, err
	}
	return storedList[T]{
		part:      partOf(all, v.pageNumber()),
		Unreached: selected.unreached,
		Cause:     selected.filter.Cause,
	}, nil
}

func (d *dashboard) parked(ctx context.Context, v visit) (storedList[store.Waiter], error) {
	return listStored(ctx, v, func(s selection) ([]store.Waiter, error) {
		return s.admin.Parked(ctx, s.filter, v.itemsNeeded())
	})
}

func (d *dashboard) causes(ctx context.Context, v visit) (storedList[deadletter.Cause], error) {
	return listStored(ctx, v, func(s selection) ([]deadletter.Cause, error) {
		return s.admin.Causes(ctx, s.filter)
	})
}

func (d *dashboard) letters(ctx context.Context, v visit) (storedList[deadletter.Letter], error) {
	return listStored(ctx, v, func(s selection) ([]deadletter.Letter, error) {
		return s.admin.ListLetters(ctx, s.filter, v.itemsNeeded())
	})
}
