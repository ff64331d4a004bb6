package action

import (
	"context"
	"fmt"
	"slices"

	"github.com/tailpost/tailpost/internal/consumer/store/deadletter"
	"github.com/tailpost/tailpost/internal/window"
	"github.com/tailpost/tailpost/internal/wire"
)

// A LetterPlan is a change to dead letters.
type LetterPlan = Plan[deadletter.Choice]

// CountOvertaken counts the plan's letters that may have been overtaken.
func CountOvertaken(p LetterPlan) int64 {
	return p.Only(func(c deadletter.Choice) bool { return c.MayBeOvertaken }).Size()
}

// PlanRetry plans to ask each letter's group for one more attempt. A key's letters are tried oldest first.
func (a Admin) PlanRetry(ctx context.Context, f deadletter.Filter) (LetterPlan, error) {
	var plan LetterPlan
	for _, store := range a.Letters() {
		chosen, err := store.Choose(ctx, f)
		if err != nil {
			return LetterPlan{}, err
		}
		plan.steps = append(plan.steps, step[deadletter.Choice]{members: chosen, apply: store.Retry})
	}
	return plan, nil
}

// PlanDiscard plans to delete the letters for good.
func (a Admin) PlanDiscard(ctx context.Context, f deadletter.Filter) (LetterPlan, error) {
	var plan LetterPlan
	for _, store := range a.Letters() {
		chosen, err := store.Choose(ctx, f)
		if err != nil {
			return LetterPlan{}, err
		}
		discard := func(ctx context.Context, letters []deadletter.Choice) (int64, error) {
			// The copies go first: once a letter has gone, nothing says which they are.
			if err := a.deleteCopies(ctx, letters); err != nil {
				return 0, err
			}
			return store.Delete(ctx, letters)
		}
		plan.steps = append(plan.steps, step[deadletter.Choice]{members: chosen, apply: discard})
	}
	return plan, nil
}

// Discard deletes the letters for good, and returns how many there were.
func (a Admin) Discard(ctx context.Context, f deadletter.Filter) (int64, error) {
	plan, err := a.PlanDiscard(ctx, f)
	if err != nil {
		return 0, err
	}
	return plan.Apply(ctx)
}

func (a Admin) deleteCopies(ctx context.Context, letters []deadletter.Choice) error {
	type original struct{ group, entryID string }
	byStream := map[string]map[original]bool{}
	for _, l := range letters {
		if byStream[l.Stream] == nil {
			byStream[l.Stream] = map[original]bool{}
		}
		byStream[l.Stream][original{group: l.Group, entryID: l.EntryID}] = true
	}
	for stream, originals := range byStream {
		key := wire.DeadStream(stream)
		isOfAnother := func(c window.Found) bool { return !originals[original{group: c.Group, entryID: c.DeadEntry}] }
		err := window.ScanAll(ctx, a.Redis, key, window.Match{}, func(found []window.Found) error {
			_, err := window.New(a.Redis, "").Delete(ctx, key, "", slices.DeleteFunc(found, isOfAnother))
			return err
		})
		if err != nil {
			return fmt.Errorf("delete the copies in %q: %w", key, err)
		}
	}
	return nil
}
