package admin

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"slices"

	"github.com/tailpost/tailpost/internal/consumer/store/deadletter"
	"github.com/tailpost/tailpost/internal/window"
	"github.com/tailpost/tailpost/internal/wire"
)

// ScopeOf returns the scope in which a filter can match.
func ScopeOf(f deadletter.Filter) Scope {
	scope := Scope{Group: f.Group}
	if f.Stream != "" {
		scope.Streams = []string{f.Stream}
	}
	return scope
}

// ListLetters returns up to limit dead letters, oldest first.
func (a Admin) ListLetters(ctx context.Context, f deadletter.Filter, limit int) ([]deadletter.Letter, error) {
	letters := []deadletter.Letter{}
	for _, store := range a.Letters() {
		some, err := store.List(ctx, f, limit)
		if err != nil {
			return nil, err
		}
		letters = append(letters, some...)
	}
	slices.SortStableFunc(letters, func(a, b deadletter.Letter) int { return a.DiedAt.Compare(b.DiedAt) })
	return letters[:min(len(letters), limit)], nil
}

// Causes sums the letters up, with the most common cause first.
func (a Admin) Causes(ctx context.Context, f deadletter.Filter) ([]deadletter.Cause, error) {
	causes := []deadletter.Cause{}
	for _, store := range a.Letters() {
		some, err := store.Causes(ctx, f)
		if err != nil {
			return nil, err
		}
		for _, c := range some {
			c.ID = fmt.Sprintf("%.4x", sha256.Sum256([]byte(c.Cause)))
			causes = append(causes, c)
		}
	}
	slices.SortFunc(causes, func(a, b deadletter.Cause) int {
		return cmp.Or(cmp.Compare(b.Letters, a.Letters), cmp.Compare(a.Stream, b.Stream), cmp.Compare(a.Group, b.Group), cmp.Compare(a.Cause, b.Cause))
	})
	return causes, nil
}

// WithCause narrows a filter to a cause, given by its id or its text.
func (a Admin) WithCause(ctx context.Context, f deadletter.Filter, cause string) (deadletter.Filter, error) {
	if cause == "" {
		return f, nil
	}
	causes, err := a.Causes(ctx, f)
	if f.Cause = cause; err == nil {
		if i := slices.IndexFunc(causes, func(c deadletter.Cause) bool { return c.ID == cause }); i >= 0 {
			f.Cause = causes[i].Cause
		}
	}
	return f, err
}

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

// DeadPayload returns the start of the payload of an event that only its dead letter still has, or nil.
func (a Admin) DeadPayload(ctx context.Context, t Trace) []byte {
	for _, g := range t.Groups {
		for _, store := range a.Letters() {
			if g.State != Dead {
				break
			} else if fields, err := store.Fields(ctx, deadletter.Ref{Stream: t.Stream, Group: g.Name, EventID: t.EventID}); err == nil {
				payload, _ := fields.Get("payload")
				return []byte(payload[:min(len(payload), 64<<10)])
			}
		}
	}
	return nil
}
