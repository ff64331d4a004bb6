package main

import (
	"context"
	"fmt"

	"github.com/tailpost/tailpost/internal/ops/action"
)

// wording is how a command speaks of its plan.
type wording struct {
	// warning, unless empty, is why it asks first.
	warning string
	// wouldDo and done each have a place for the count.
	wouldDo, done string
}

// carryOut applies the plan or, under --dry-run, only describes it. The result is what a count is in JSON.
func carryOut[T action.Member, R any](ctx context.Context, c *call, plan action.Plan[T], words wording, result func(int64) R) error {
	size := plan.Size()
	if c.Bool("dry-run") {
		if words.warning != "" {
			c.tell("%s", words.warning)
		}
		return show(c, result(size), func(R) { c.say(words.wouldDo, size) })
	}
	if words.warning != "" {
		if err := c.confirm(ctx, "%s", words.warning); err != nil {
			return err
		}
	}

	changed, err := slowly(c, "working", func() (int64, error) { return plan.Apply(ctx) })
	if err != nil {
		return fmt.Errorf("after %d of %d: %w", changed, size, err)
	}
	if changed < size {
		c.tell("%d of the %d had been dealt with meanwhile, by a consumer or another operator.", size-changed, size)
	}
	return show(c, result(changed), func(R) { c.say(words.done, changed) })
}
