package action

import (
	"context"
	"fmt"

	"github.com/tailpost/tailpost/internal/consumer/group"
	"github.com/tailpost/tailpost/internal/consumer/store/deadletter"
	"github.com/tailpost/tailpost/internal/window"
	"github.com/tailpost/tailpost/internal/wire"
)

// A LetterPlan is a change to dead letters.
type LetterPlan = Plan[deadletter.Choice]

// CountOvertaken counts the plan's letters that may have been overtaken.
func CountOvertaken(p LetterPlan) int64 {
	overtaken := p.Only(func(letter deadletter.Choice) bool { return letter.MayBeOvertaken })
	return overtaken.Size()
}

// PlanRetry plans to ask each letter's group for one more attempt. A key's letters are tried oldest first.
func (a Admin) PlanRetry(ctx context.Context, f deadletter.Filter) (LetterPlan, error) {
	var plan LetterPlan
	for _, store := range a.Letters() {
		chosen, err := store.Choose(ctx, f)
		if err != nil {
			return LetterPlan{}, err
		}
		retry := a.amendingRecords(store.Retry, group.Revived)
		plan.steps = append(plan.steps, step[deadletter.Choice]{members: chosen, apply: retry})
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
				return 0, fmt.Errorf("the dead letters were kept, because their copies in Redis must be deleted first: %w. "+
					"Discard them again when Redis works", err)
			}
			return a.amendingRecords(store.Delete, group.Discarded)(ctx, letters)
		}
		plan.steps = append(plan.steps, step[deadletter.Choice]{members: chosen, apply: discard})
	}
	return plan, nil
}

// deleteCopies deletes the letters' copies from STREAM:dlq, where they are announced to tools that watch Redis.
func (a Admin) deleteCopies(ctx context.Context, letters []deadletter.Choice) error {
	originalsOf := map[string]map[copyOrigin]bool{}
	for _, letter := range letters {
		if originalsOf[letter.Stream] == nil {
			originalsOf[letter.Stream] = map[copyOrigin]bool{}
		}
		originalsOf[letter.Stream][copyOrigin{group: letter.Group, entryID: letter.EntryID}] = true
	}

	for stream, isChosen := range originalsOf {
		copiesKey := wire.DeadStream(stream)
		err := window.ScanAll(ctx, a.Redis, copiesKey, window.Match{}, func(page []window.Found) error {
			var chosen []window.Found
			for _, found := range page {
				if isChosen[copyOrigin{group: found.Group, entryID: found.DeadEntry}] {
					chosen = append(chosen, found)
				}
			}
			return a.deleteFoundCopies(ctx, copiesKey, chosen)
		})
		if err != nil {
			return fmt.Errorf("delete the copies in %q: %w", copiesKey, err)
		}
	}
	return nil
}

// A copyOrigin says which of a stream's dead letters a copy was made from.
type copyOrigin struct {
	group   string
	entryID string
}

func (a Admin) deleteFoundCopies(ctx context.Context, copiesKey string, copies []window.Found) error {
	// No relay feeds this key, so the window needs no source.
	_, err := window.New(a.Redis, "").Delete(ctx, copiesKey, "", copies)
	return err
}
