package main

import (
	"context"
	"errors"
	"slices"

	"github.com/urfave/cli/v3"

	"github.com/tailpost/tailpost/internal/ops/action"
	"github.com/tailpost/tailpost/internal/ops/status"
)

// stores is an Admin for what groups have stored: their dead letters and parked events.
type stores struct {
	action.Admin
	// partial means that some may be out of its reach.
	partial bool
}

// none says that a list is empty, without claiming more than is known.
func (s stores) none(sentence string) string {
	if s.partial {
		return sentence + " in the places that were reached."
	}
	return sentence + "."
}

// onStores is operate for a command on dead letters or parked events. The command does what it can in the places
// within reach. If there are others, it then names them and exits with 1.
func onStores(least, most int, do func(context.Context, *call, stores) error) cli.ActionFunc {
	return operate(least, most, func(ctx context.Context, c *call, a action.Admin) error {
		reach, err := a.Reach(ctx, status.ScopeOf(letterFilter(c)))
		if err != nil {
			return err
		}
		gaps := reach.StoreGaps()
		a = a.Within(reach)

		err = do(ctx, c, stores{Admin: a, partial: len(gaps) > 0})
		if c.String("stream") != "" || c.String("group") != "" {
			if current, err := a.Status(ctx); err == nil {
				tellIfMistyped(c, current)
			}
		}
		trouble := c.tellGaps(gaps)
		if trouble != nil && (errors.Is(err, errNoLetter) || errors.Is(err, action.ErrNotParked)) {
			c.tell("Nothing matches in the places that were reached.")
			return trouble
		}
		if err != nil {
			return err
		}
		return trouble
	})
}

// tellIfMistyped keeps a filter that matches nothing from passing for good news.
func tellIfMistyped(c *call, s status.Status) {
	if name := c.String("stream"); name != "" && s.Stream(name) == nil {
		c.tell("There is no stream %q: see `tailpost stream list`.", name)
	}
	group := c.String("group")
	hasGroup := func(stream *status.Stream) bool { return stream.Group(group) != nil }
	if group != "" && !slices.ContainsFunc(s.Streams, hasGroup) {
		c.tell("There is no group %q: see `tailpost group list`.", group)
	}
}
