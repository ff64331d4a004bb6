package web

import (
	"context"
	"slices"
	"time"

	"github.com/tailpost/tailpost/internal/consumer/group"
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
}

// selection adds the places in which there may be more to the visit's caveats.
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
	v.caveats.Gaps = append(v.caveats.Gaps, reach.StoreGaps()...)
	admin := v.admin.Within(reach)
	filter, err = admin.WithCause(ctx, filter, v.query.Get("cause"))
	if err != nil {
		return selection{}, err
	}
	return selection{admin: admin, filter: filter}, nil
}

// A storedList has what is within reach.
type storedList[T any] struct {
	part[T]
	// Findings say what keeps the listed groups from going on.
	Findings []status.Finding
	// Cause, unless empty, is the one to which the list is narrowed.
	Cause string
}

// storedLoader returns the loader of a list. groupOfItem names the group that has stored an item.
func storedLoader[T any](
	d *dashboard,
	list func(ctx context.Context, picked selection, limit int) ([]T, error),
	groupOfItem func(T) group.Name,
) loader[storedList[T]] {
	return inTurn(d, func(ctx context.Context, v visit) (storedList[T], error) {
		picked, err := v.selection(ctx)
		if err != nil {
			return storedList[T]{}, err
		}
		all, err := list(ctx, picked, v.itemsNeeded())
		if err != nil {
			return storedList[T]{}, err
		}
		listed := partOf(all, v.pageNumber())
		findings := hindrances(ctx, d, listed.Items, groupOfItem)
		return storedList[T]{part: listed, Findings: findings, Cause: picked.filter.Cause}, nil
	})
}

func listParked(ctx context.Context, picked selection, limit int) ([]store.Waiter, error) {
	return picked.admin.Parked(ctx, picked.filter, limit)
}

func listCauses(ctx context.Context, picked selection, _ int) ([]deadletter.Cause, error) {
	return picked.admin.Causes(ctx, picked.filter)
}

func listLetters(ctx context.Context, picked selection, limit int) ([]deadletter.Letter, error) {
	return picked.admin.ListLetters(ctx, picked.filter, limit)
}

func groupOf(ref deadletter.Ref) group.Name { return group.Name{Stream: ref.Stream, Group: ref.Group} }

func groupOfWaiter(w store.Waiter) group.Name { return groupOf(w.Ref) }

func groupOfLetter(l deadletter.Letter) group.Name { return groupOf(l.Ref) }

func groupOfCause(c deadletter.Cause) group.Name { return group.Name{Stream: c.Stream, Group: c.Group} }

// hindrances returns the findings that say why the items' groups try nothing, such as a pause. It leaves out those
// about the parked events and dead letters themselves, which the page lists anyway.
func hindrances[T any](ctx context.Context, d *dashboard, items []T, groupOfItem func(T) group.Name) []status.Finding {
	isListed := map[group.Name]bool{}
	for _, item := range items {
		isListed[groupOfItem(item)] = true
	}
	if len(isListed) == 0 {
		return nil
	}
	// If no new status can be read, the list is worth showing with what was last known.
	reading, _ := d.watcher.Latest(ctx, time.Second)
	if reading.At.IsZero() {
		return nil
	}

	current := d.forViewers(reading.Status)
	var found []status.Finding
	for _, finding := range slices.Concat(current.Problems, current.Notes) {
		isAboutItems := pageFor(finding) != ""
		if isListed[group.Name{Stream: finding.Stream, Group: finding.Group}] && !isAboutItems {
			found = append(found, finding)
		}
	}
	return firstOf(found, overviewFindings)
}
