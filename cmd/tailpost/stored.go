package main

import (
	"context"
	"errors"
	"reflect"
	"slices"

	"github.com/urfave/cli/v3"

	"github.com/tailpost/tailpost/internal/consumer/store/deadletter"
	"github.com/tailpost/tailpost/internal/ops/action"
	"github.com/tailpost/tailpost/internal/ops/status"
)

// This file has what the dlq and parked commands share.

// stores is an Admin for what groups have stored: their dead letters and parked events.
type stores struct {
	action.Admin
	// isPartial means that some stores are out of its reach.
	isPartial bool
}

// noneFound ends a sentence such as "No dead letters", without claiming more than is known.
func (s stores) noneFound(sentence string) string {
	if s.isPartial {
		return sentence + " in the databases that were reached."
	}
	return sentence + "."
}

// onStores is operate for a command on dead letters or parked events. The command does what it can in the places
// within reach. If there are others, it then names them and exits with 1.
func onStores(args argCount, do func(context.Context, *call, stores) error) cli.ActionFunc {
	return operate(args, func(ctx context.Context, c *call, a action.Admin) error {
		reach, err := a.Reach(ctx, status.ScopeOf(storedFilter(c)))
		if err != nil {
			return err
		}
		gaps := reach.StoreGaps()
		reached := stores{Admin: a.Within(reach), isPartial: len(gaps) > 0}

		err = do(ctx, c, reached)
		tellIfMistyped(ctx, c, reached.Admin)
		trouble := c.tellGaps(gaps)

		// What was not found may be in a place that was not reached, so "not found" would be a false answer.
		foundNothing := errors.Is(err, errNoLetter) || errors.Is(err, action.ErrNotParked)
		if foundNothing && reached.isPartial {
			c.tell("Nothing matches in the databases that were reached.")
			return trouble
		}
		if err != nil {
			return err
		}
		return trouble
	})
}

// tellIfMistyped says so if --stream or --group names nothing, so that an empty list does not pass for good news.
// It is only a hint, and stays silent if the status cannot be read.
func tellIfMistyped(ctx context.Context, c *call, a action.Admin) {
	streamName := c.String("stream")
	groupName := c.String("group")
	if streamName == "" && groupName == "" {
		return
	}
	current, err := a.Status(ctx)
	if err != nil {
		return
	}
	if streamName != "" && current.Stream(streamName) == nil {
		c.tell("There is no stream %q: see `tailpost stream list`.", streamName)
	}
	if groupName != "" && !anyStreamHasGroup(current, groupName) {
		c.tell("There is no group %q: see `tailpost group list`.", groupName)
	}
}

func anyStreamHasGroup(current status.Status, name string) bool {
	return slices.ContainsFunc(current.Streams, func(stream *status.Stream) bool { return stream.Group(name) != nil })
}

func scopeFlags() []cli.Flag {
	return []cli.Flag{
		&cli.StringFlag{Name: "stream", Usage: "only those of the stream `NAME`"},
		&cli.StringFlag{Name: "group", Usage: "only those of the group `NAME`"},
	}
}

// filterFlags are read by storedFilter.
func filterFlags() []cli.Flag {
	return append(scopeFlags(),
		&cli.StringFlag{Name: "key", Usage: "only those with this `KEY`"},
		&cli.StringFlag{Name: "type", Usage: "only those of this `TYPE`"},
		&cli.StringFlag{Name: "error", Usage: "only those whose error contains `TEXT`"},
	)
}

// storedFilter picks dead letters or parked events by the flags, and by the event ids in the arguments.
func storedFilter(c *call) deadletter.Filter {
	filter := deadletter.Filter{
		Stream: c.String("stream"),
		Group:  c.String("group"),
		Key:    c.String("key"),
		Type:   c.String("type"),
		Error:  c.String("error"),
	}
	if c.NArg() > 0 {
		filter.EventIDs = c.Args().Slice()
	}
	return filter
}

// picksEverything reports whether the filter is empty. A command that changes things then needs --all.
func picksEverything(filter deadletter.Filter) bool {
	return reflect.ValueOf(filter).IsZero()
}

// longestList is the most that --limit may be.
const longestList = 1_000_000

func limitFlag() cli.Flag {
	return &cli.StringFlag{Name: "limit", Value: "100", Usage: "list at most `N` rows"}
}

// showPage shows up to limit items. The caller has asked for one more, which tells whether the list goes on.
func showPage[T any](c *call, items []T, limit int, forPeople func(page []T)) error {
	page := items[:min(len(items), limit)]
	err := show(c, page, func() { forPeople(page) })
	if len(items) > limit {
		c.tell("There are more: raise --limit, or narrow the list.")
	}
	return err
}
