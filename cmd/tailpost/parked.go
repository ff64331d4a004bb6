package main

import (
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/urfave/cli/v3"

	"github.com/tailpost/tailpost/cmd/tailpost/internal/render"
	"github.com/tailpost/tailpost/internal/consumer/store"
)

func parkedCommand() *cli.Command {
	return &cli.Command{
		Name:  "parked",
		Usage: "list, retry or give up on events that are waiting for their next attempt",
		Description: "When an event has to wait for a retry, its consumer moves it from the stream to its own database,\n" +
			"together with the later events of its key. Those events are parked.\n\n" +
			"If the consumer does not use the outbox's database, give --consumer-database-url.",
		Commands: []*cli.Command{
			{
				Name:   "list",
				Usage:  "list the first parked event of each key, oldest first",
				Flags:  append(filterFlags(), limitFlag()),
				Action: onStores(noArgs, listParked),
			},
			{
				Name:      "retry",
				Usage:     "retry parked events now; a failure still uses up an attempt",
				ArgsUsage: "[EVENT_ID...]",
				Flags: append(filterFlags(),
					&cli.BoolFlag{Name: "all", Usage: "select every key that has a retry scheduled"},
					dryRunFlag(),
				),
				Action: onStores(anyArgs, hurryParked),
			},
			{
				Name:      "bury",
				Usage:     "turn parked events into dead letters, as if their last attempt had failed",
				ArgsUsage: "[EVENT_ID...]",
				Flags: append(scopeFlags(),
					dryRunFlag(),
					yesFlag(),
					&cli.BoolFlag{Name: "all", Usage: "select the first event of every key that has a retry scheduled"},
				),
				Action: onStores(anyArgs, buryParked),
			},
		},
	}
}

func listParked(ctx context.Context, c *call, s stores) error {
	limit, err := countFlag(c, "limit", longestList)
	if err != nil {
		return err
	}
	reading := c.startProgress("reading")
	waiters, err := s.Parked(ctx, storedFilter(c), limit+1)
	reading.stop()
	if err != nil {
		return err
	}
	return showPage(c, waiters, limit, func(page []store.Waiter) {
		render.Waiters(os.Stdout, page, s.noneFound("No key waits"))
	})
}

type eventCount struct {
	Events int64 `json:"events"`
}

func newEventCount(events int64) eventCount { return eventCount{Events: events} }

func hurryParked(ctx context.Context, c *call, s stores) error {
	filter := storedFilter(c)
	if picksEverything(filter) && !c.Bool("all") {
		return errors.New("which parked events? Give event ids, a filter such as --group, or --all")
	}
	reading := c.startProgress("reading")
	plan, err := s.PlanHurry(ctx, filter)
	reading.stop()
	if err != nil {
		return err
	}
	return carryOut(ctx, c, plan, wording[eventCount]{
		wouldDo: "%d parked event(s) would be tried now.",
		done:    "%d parked event(s) will be tried now by a running consumer.",
		result:  newEventCount,
	})
}

func buryParked(ctx context.Context, c *call, s stores) error {
	hasIDs := c.NArg() > 0
	if hasIDs == c.Bool("all") {
		return errors.New("which parked events? Give either event ids or --all")
	}
	reading := c.startProgress("reading")
	plan, err := s.PlanBury(ctx, storedFilter(c))
	reading.stop()
	if err != nil {
		return err
	}

	words := wording[eventCount]{
		wouldDo: "%d event(s) would be buried.",
		done:    "Buried %d event(s): see `tailpost dlq list`.",
		result:  newEventCount,
	}
	// Someone who has named the events is not asked again.
	if !hasIDs && plan.Size() > 0 {
		words.warning = fmt.Sprintf("Burying turns %d parked event(s) into dead letters. "+
			"The later events of each key wait behind its dead letter, unless the group skips dead letters.", plan.Size())
	}
	return carryOut(ctx, c, plan, words)
}
