package main

import (
	"context"
	"fmt"

	"github.com/tailpost/tailpost/internal/ops/action"
)

// wording is how a command speaks of its plan. R is its result in JSON.
type wording[R any] struct {
	// warning says why the command asks first. If it is empty, the command does not ask.
	warning string
	// wouldDo is for a dry run, and done for a real one. Each has a %d for the count.
	wouldDo string
	done    string
	// result wraps the count for JSON.
	result func(count int64) R
}

// carryOut applies a plan for dead letters or parked events or, under --dry-run, only describes it.
func carryOut[T action.Member, R any](ctx context.Context, c *call, plan action.Plan[T], words wording[R]) error {
	planned := plan.Size()
	if c.Bool("dry-run") {
		if words.warning != "" {
			c.tell("%s", words.warning)
		}
		return show(c, words.result(planned), func() { c.say(words.wouldDo, planned) })
	}
	if words.warning != "" {
		if err := c.confirm(ctx, "%s", words.warning); err != nil {
			return err
		}
	}

	working := c.startProgress("working")
	changed, err := plan.Apply(ctx)
	working.stop()
	if err != nil {
		return fmt.Errorf("after %d of %d: %w", changed, planned, err)
	}
	if changed < planned {
		c.tell("%d of the %d had been dealt with meanwhile, by a consumer or another operator.", planned-changed, planned)
	}
	return show(c, words.result(changed), func() { c.say(words.done, changed) })
}
