package main

import (
	"context"
	"errors"
	"fmt"
	"math"
	"os"
	"reflect"

	"github.com/urfave/cli/v3"

	"github.com/tailpost/tailpost/cmd/tailpost/internal/render"
	"github.com/tailpost/tailpost/internal/consumer/store"
	"github.com/tailpost/tailpost/internal/ops/action"
)

func parkedCommand() *cli.Command {
	return &cli.Command{
		Name: "parked", Usage: "look at, hurry or give up events that wait for another try",
		Description: "Parked events are in the consumer's database. If that is not the outbox's, give --consumer-database-url.",
		Commands: []*cli.Command{
			{
				Name: "list", Usage: "list the event at the head of each key that waits, oldest first",
				Flags: filterFlags(limitFlag()), Action: onStores(0, 0, listParked),
			},
			{
				Name: "retry", Usage: "try parked events now; a failure uses an attempt as ever", ArgsUsage: "[EVENT_ID...]",
				Flags:  filterFlags(&cli.BoolFlag{Name: "all", Usage: "every key that has a due time"}, dryRunFlag()),
				Action: onStores(0, math.MaxInt, hurryParked),
			},
			{
				Name: "bury", Usage: "make dead letters of parked events, as their last attempts would", ArgsUsage: "[EVENT_ID...]",
				Flags: append(filterFlags()[:2], dryRunFlag(), yesFlag(),
					&cli.BoolFlag{Name: "all", Usage: "the event at the head of every key that has a due time"}),
				Action: onStores(0, math.MaxInt, buryParked),
			},
		},
	}
}

type eventCount struct {
	Events int64 `json:"events"`
}

func listParked(ctx context.Context, c *call, a stores) error {
	most, err := limit(c, "limit", 1_000_000)
	if err != nil {
		return err
	}
	waiters, err := slowly(c, "reading", func() ([]store.Waiter, error) { return a.Parked(ctx, letterFilter(c), most+1) })
	if err != nil {
		return err
	}
	if len(waiters) > most {
		waiters = waiters[:most]
		defer c.tell("There are more: raise --limit, or narrow the list.")
	}
	return show(c, waiters, func(waiters []store.Waiter) { render.Waiters(os.Stdout, waiters, a.none("No key waits")) })
}

func hurryParked(ctx context.Context, c *call, a stores) error {
	filter := letterFilter(c)
	if reflect.ValueOf(filter).IsZero() && !c.Bool("all") {
		return errors.New("which parked events? Give event ids, a filter such as --group, or --all")
	}
	plan, err := slowly(c, "reading", func() (action.ParkedPlan, error) { return a.PlanHurry(ctx, filter) })
	if err != nil {
		return err
	}
	words := wording{
		wouldDo: "%d parked event(s) would be tried now.",
		done:    "%d parked event(s) will be tried now by a running consumer.",
	}
	return carryOut(ctx, c, plan, words, countOfEvents)
}

func buryParked(ctx context.Context, c *call, a stores) error {
	if c.Bool("all") == (c.NArg() > 0) {
		return errors.New("which parked events? Give either event ids or --all")
	}
	plan, err := slowly(c, "reading", func() (action.ParkedPlan, error) { return a.PlanBury(ctx, letterFilter(c)) })
	if err != nil {
		return err
	}
	words := wording{wouldDo: "%d event(s) would be buried.", done: "Buried %d event(s): see `tailpost dlq list`."}
	if c.Bool("all") && plan.Size() > 0 {
		words.warning = fmt.Sprintf("Burying makes dead letters of %d parked event(s). "+
			"The later events of each key wait behind its letter, unless the group skips dead letters.", plan.Size())
	}
	return carryOut(ctx, c, plan, words, countOfEvents)
}

func countOfEvents(n int64) eventCount { return eventCount{Events: n} }
