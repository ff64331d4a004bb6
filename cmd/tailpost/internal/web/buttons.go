package web

import (
	"context"
	"errors"
	"fmt"

	"github.com/tailpost/tailpost/internal/ops/action"
)

// A button does what one of the commands does, to whatever a filter picks.
type button struct {
	Label       string
	Consequence string
	// Destroys means that it cannot be undone.
	Destroys bool

	// noun is what it changes. The formats question and done each have a place for a count of those.
	noun     string
	question string
	done     string
	plan     func(ctx context.Context, picked selection, limit shown) (change, error)
	// examples returns the oldest events that it would change. It is nil for a button that changes a group.
	examples func(ctx context.Context, picked selection) ([]example, error)
}

func (b button) isAboutGroup() bool { return b.examples == nil }

// buttons is by the name that an address gives as its "action".
var buttons = map[string]button{
	"retry": {
		Label:       "Retry",
		Consequence: "A running consumer tries each event once more. If it fails again, it stays a dead letter.",
		noun:        "dead letter",
		question:    "Retry %s?",
		done:        "%s will be retried.",
		plan:        planRetry,
		examples:    exampleLetters,
	},
	"discard": {
		Label:       "Discard",
		Consequence: "Each dead letter is deleted permanently, and never tried again. Events that wait behind it go ahead.",
		Destroys:    true,
		noun:        "dead letter",
		question:    "Discard %s?",
		done:        "%s discarded.",
		plan:        planDiscard,
		examples:    exampleLetters,
	},
	"hurry": {
		Label:       "Try now",
		Consequence: "A failure still uses up one of the event's attempts.",
		noun:        "parked event",
		question:    "Try %s now?",
		done:        "%s will be tried now.",
		plan:        planHurry,
		examples:    exampleWaiters,
	},
	"pause": {
		Label:       "Pause",
		Consequence: "The group's events wait in the stream. If the stream fills up, its other groups have to wait too.",
		noun:        "group",
		question:    "Pause %s?",
		done:        "%s paused.",
		plan:        planPause,
	},
	"resume": {
		Label:       "Resume",
		Consequence: "The group continues where it stopped.",
		noun:        "group",
		question:    "Resume %s?",
		done:        "%s resumed.",
		plan:        planResume,
	},
}

// A change is what a button would do now.
type change struct {
	// size counts what it would change.
	size int64
	// overtaken counts the letters that it may apply after newer events of their keys.
	overtaken int64
	// retrying counts the letters that it would delete although their retry may be running.
	retrying int64
	// members is what its form posts back, as parseShown reads it.
	members string
	// apply returns how many it has changed.
	apply func(context.Context) (int64, error)
}

func changeOf[T action.Member](plan action.Plan[T], limit shown) change {
	plan = plan.Only(func(member T) bool { return limit.allows(member) })
	return change{size: plan.Size(), members: formatShown(plan.Members()), apply: plan.Apply}
}

func planRetry(ctx context.Context, picked selection, limit shown) (change, error) {
	plan, err := picked.admin.PlanRetry(ctx, picked.filter)
	if err != nil {
		return change{}, err
	}
	planned := changeOf(plan, limit)
	planned.overtaken = action.CountOvertaken(plan)
	return planned, nil
}

func planDiscard(ctx context.Context, picked selection, limit shown) (change, error) {
	plan, err := picked.admin.PlanDiscard(ctx, picked.filter)
	if err != nil {
		return change{}, err
	}
	causes, err := picked.admin.Causes(ctx, picked.filter)
	if err != nil {
		return change{}, err
	}
	planned := changeOf(plan, limit)
	for _, cause := range causes {
		planned.retrying += cause.Retrying
	}
	return planned, nil
}

func planHurry(ctx context.Context, picked selection, limit shown) (change, error) {
	plan, err := picked.admin.PlanHurry(ctx, picked.filter)
	if errors.Is(err, action.ErrNotParked) {
		return change{}, nil
	}
	if err != nil {
		return change{}, err
	}
	return changeOf(plan, limit), nil
}

func planPause(ctx context.Context, picked selection, _ shown) (change, error) {
	return planSetPaused(ctx, picked, true)
}

func planResume(ctx context.Context, picked selection, _ shown) (change, error) {
	return planSetPaused(ctx, picked, false)
}

func planSetPaused(ctx context.Context, picked selection, paused bool) (change, error) {
	current, err := picked.admin.Status(ctx)
	if err != nil {
		return change{}, err
	}
	stream := current.Stream(picked.filter.Stream)
	if stream == nil || stream.Group(picked.filter.Group) == nil {
		return change{}, mistake(fmt.Sprintf("The stream %q has no group %q.", picked.filter.Stream, picked.filter.Group))
	}
	apply := func(ctx context.Context) (int64, error) {
		err := picked.admin.Pause(ctx, picked.filter.Stream, picked.filter.Group, paused)
		if err != nil && !errors.Is(err, action.ErrOnlyStored) {
			return 0, err
		}
		return 1, err
	}
	return change{size: 1, apply: apply}, nil
}

func exampleLetters(ctx context.Context, picked selection) ([]example, error) {
	letters, err := listLetters(ctx, picked, maxExamples)
	var examples []example
	for _, letter := range letters {
		examples = append(examples, example{Ref: letter.Ref, Key: letter.Key, Error: letter.Error})
	}
	return examples, err
}

// exampleWaiters leaves out the keys that a dead letter holds, since those have no next try.
func exampleWaiters(ctx context.Context, picked selection) ([]example, error) {
	waiters, err := listParked(ctx, picked, pageSize)
	var examples []example
	for _, waiter := range waiters {
		if !waiter.Held {
			examples = append(examples, example{Ref: waiter.Ref, Key: waiter.Key, Error: waiter.Error})
		}
	}
	return firstOf(examples, maxExamples), err
}
