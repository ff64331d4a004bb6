package action

import (
	"context"
	"errors"
	"fmt"

	"github.com/tailpost/tailpost/internal/consumer/store"
	"github.com/tailpost/tailpost/internal/consumer/store/deadletter"
	"github.com/tailpost/tailpost/internal/support/shell"
)

// A ParkedPlan is a change to parked events, each of which is its key's oldest.
type ParkedPlan = Plan[store.Head]

// PlanHurry plans to have parked events tried now. It refuses an id that cannot be.
func (a Admin) PlanHurry(ctx context.Context, f deadletter.Filter) (ParkedPlan, error) {
	return a.planParked(ctx, f, store.Operator.Hurry)
}

// PlanBury plans to make dead letters of parked events, as their last attempts would. It refuses an id that cannot be.
func (a Admin) PlanBury(ctx context.Context, f deadletter.Filter) (ParkedPlan, error) {
	return a.planParked(ctx, f, func(o store.Operator, ctx context.Context, heads []store.Head) (int64, error) {
		return o.Bury(ctx, heads, func(letters []deadletter.Letter) { a.announce(ctx, letters) })
	})
}

type parkedChange func(store.Operator, context.Context, []store.Head) (int64, error)

func (a Admin) planParked(ctx context.Context, f deadletter.Filter, change parkedChange) (ParkedPlan, error) {
	for _, id := range f.EventIDs {
		if err := a.checkIsHead(ctx, f, id); err != nil {
			return ParkedPlan{}, err
		}
	}
	var plan ParkedPlan
	for _, o := range a.Parking() {
		heads, err := o.Choose(ctx, f)
		if err != nil {
			return ParkedPlan{}, err
		}
		apply := func(ctx context.Context, heads []store.Head) (int64, error) { return change(o, ctx, heads) }
		plan.steps = append(plan.steps, step[store.Head]{members: heads, apply: apply})
	}
	return plan, nil
}

// ErrNotParked is the refusal of an event that no database within reach has parked.
var ErrNotParked = errors.New("is not parked")

// checkIsHead fails unless the event is parked, and is its key's oldest wherever the filter finds it.
func (a Admin) checkIsHead(ctx context.Context, f deadletter.Filter, eventID string) error {
	parked := false
	for _, o := range a.Parking() {
		ahead, err := o.Ahead(ctx, eventID)
		if err != nil {
			return err
		}
		for _, w := range ahead {
			ref := deadletter.Ref{Stream: w.Stream, Group: w.Group, EventID: eventID}
			if !f.Matches(deadletter.Letter{Ref: ref, Key: w.Key, Type: w.Type, Error: w.Error, DiedAt: w.Since}) {
				continue
			}
			if w.Held {
				return fmt.Errorf("in group %q, event %q waits for the dead letter %q: see `%s`",
					w.Group, eventID, w.EventID, shell.Line("tailpost dlq show", w.EventID))
			}
			if w.EventID != eventID {
				return fmt.Errorf("in group %q, event %q waits behind %q, which has to go first", w.Group, eventID, w.EventID)
			}
			parked = true
		}
	}
	if parked {
		return nil
	}

	letters, err := a.ListLetters(ctx, deadletter.Filter{EventIDs: []string{eventID}}, 1)
	if err == nil && len(letters) > 0 {
		return fmt.Errorf("event %q is a dead letter: run `%s`, or `%s`",
			eventID, shell.Line("tailpost dlq retry", eventID), shell.Line("tailpost dlq discard", eventID))
	}
	return fmt.Errorf("event %q %w: see `%s`", eventID, ErrNotParked, shell.Line("tailpost trace", eventID))
}

// announce gives up at the first error, since the copies are only for tools that watch Redis.
func (a Admin) announce(ctx context.Context, letters []deadletter.Letter) {
	for _, l := range letters {
		if err := deadletter.Copy(ctx, a.Redis, l); err != nil {
			return
		}
	}
}
