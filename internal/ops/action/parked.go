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

// ErrNotParked is the refusal of an event that no database within reach has parked.
var ErrNotParked = errors.New("is not parked")

// PlanHurry plans to have parked events tried now. It refuses an event id that is not the oldest of its key.
func (a Admin) PlanHurry(ctx context.Context, f deadletter.Filter) (ParkedPlan, error) {
	hurry := func(ctx context.Context, database store.Operator, heads []store.Head) (int64, error) {
		return database.Hurry(ctx, heads)
	}
	return a.planParked(ctx, f, hurry)
}

// PlanBury plans to make dead letters of parked events, as their last attempts would. It refuses an event id that is
// not the oldest of its key.
func (a Admin) PlanBury(ctx context.Context, f deadletter.Filter) (ParkedPlan, error) {
	bury := func(ctx context.Context, database store.Operator, heads []store.Head) (int64, error) {
		return database.Bury(ctx, heads, func(letters []deadletter.Letter) { a.announceBurial(ctx, letters) })
	}
	return a.planParked(ctx, f, bury)
}

// A parkedChange changes parked events in one database, and returns how many.
type parkedChange func(ctx context.Context, database store.Operator, heads []store.Head) (int64, error)

func (a Admin) planParked(ctx context.Context, f deadletter.Filter, change parkedChange) (ParkedPlan, error) {
	for _, id := range f.EventIDs {
		if err := a.checkIsHead(ctx, f, id); err != nil {
			return ParkedPlan{}, err
		}
	}
	var plan ParkedPlan
	for _, database := range a.Parking() {
		chosen, err := database.Choose(ctx, f)
		if err != nil {
			return ParkedPlan{}, err
		}
		apply := func(ctx context.Context, heads []store.Head) (int64, error) { return change(ctx, database, heads) }
		plan.steps = append(plan.steps, step[store.Head]{members: chosen, apply: apply})
	}
	return plan, nil
}

// checkIsHead fails unless the event is parked, and is its key's oldest in every group that the filter picks.
func (a Admin) checkIsHead(ctx context.Context, f deadletter.Filter, eventID string) error {
	isParked := false
	for _, database := range a.Parking() {
		heads, err := database.Ahead(ctx, eventID)
		if err != nil {
			return err
		}
		for _, head := range heads {
			if !picksQueue(f, head, eventID) {
				continue
			}
			if head.Held {
				return fmt.Errorf("in group %q, event %q waits for the dead letter %q: see `%s`",
					head.Group, eventID, head.EventID, shell.Line("tailpost dlq show", head.EventID))
			}
			if head.EventID != eventID {
				return fmt.Errorf("in group %q, event %q waits behind %q, which has to go first",
					head.Group, eventID, head.EventID)
			}
			isParked = true
		}
	}
	if !isParked {
		return a.explainNotParked(ctx, eventID)
	}
	return nil
}

// picksQueue reports whether the filter picks the event, judged by the head of its key. Filters are made for dead
// letters, so the event is presented as one.
func picksQueue(f deadletter.Filter, head store.Waiter, eventID string) bool {
	return f.Matches(deadletter.Letter{
		Ref:    deadletter.Ref{Stream: head.Stream, Group: head.Group, EventID: eventID},
		Key:    head.Key,
		Type:   head.Type,
		Error:  head.Error,
		DiedAt: head.Since,
	})
}

// explainNotParked points to the right command if the event is a dead letter.
func (a Admin) explainNotParked(ctx context.Context, eventID string) error {
	letters, err := a.ListLetters(ctx, deadletter.Filter{EventIDs: []string{eventID}}, 1)
	if err == nil && len(letters) > 0 {
		return fmt.Errorf("event %q is a dead letter: run `%s`, or `%s`",
			eventID, shell.Line("tailpost dlq retry", eventID), shell.Line("tailpost dlq discard", eventID))
	}
	return fmt.Errorf("event %q %w: see `%s`", eventID, ErrNotParked, shell.Line("tailpost trace", eventID))
}

// copyToRedis adds the letters to STREAM:dlq. It gives up at the first error, since the copies are only for tools
// that watch Redis.
func (a Admin) copyToRedis(ctx context.Context, letters []deadletter.Letter) {
	for _, letter := range letters {
		if err := deadletter.Copy(ctx, a.Redis, letter); err != nil {
			return
		}
	}
}
