package main

import (
	"context"
	"errors"
	"fmt"
	"math"
	"os"
	"reflect"
	"slices"

	"github.com/urfave/cli/v3"

	"github.com/tailpost/tailpost/cmd/tailpost/internal/render"
	"github.com/tailpost/tailpost/internal/consumer/store/deadletter"
	"github.com/tailpost/tailpost/internal/ops/action"
)

func filterFlags(more ...cli.Flag) []cli.Flag {
	return append([]cli.Flag{
		&cli.StringFlag{Name: "stream", Usage: "only of the stream `NAME`"},
		&cli.StringFlag{Name: "group", Usage: "only of the group `NAME`"},
		&cli.StringFlag{Name: "key", Usage: "only with this `KEY`"},
		&cli.StringFlag{Name: "type", Usage: "only of this `TYPE`"},
		&cli.StringFlag{Name: "error", Usage: "only if the error contains `TEXT`"},
	}, more...)
}

func limitFlag() cli.Flag {
	return &cli.StringFlag{Name: "limit", Value: "100", Usage: "list at most `N`"}
}

func letterFlags(more ...cli.Flag) []cli.Flag {
	cause := &cli.StringFlag{Name: "cause", Usage: "only with the cause that has this `ID` in the summary"}
	overtaken := &cli.BoolFlag{Name: "overtaken", Usage: "only those that newer events of their key may have overtaken"}
	inOrder := &cli.BoolFlag{Name: "in-order", Usage: "only those that cannot have been overtaken"}
	return slices.Concat(filterFlags(cause, overtaken, inOrder), timeFlags("that died"), more)
}

func dlqCommand() *cli.Command {
	all := func() cli.Flag { return &cli.BoolFlag{Name: "all", Usage: "every dead letter"} }
	return &cli.Command{
		Name: "dlq", Usage: "look at, retry or discard dead letters",
		Description: "Dead letters are in the consumer's database. If that is not the outbox's, give --consumer-database-url.",
		Commands: []*cli.Command{
			{Name: "summary", Usage: "count dead letters by cause", Flags: letterFlags(), Action: onLetters(0, 0, sumLetters)},
			{
				Name: "list", Usage: "list dead letters, oldest first", ArgsUsage: "[EVENT_ID...]",
				Flags: letterFlags(limitFlag()), Action: onLetters(0, math.MaxInt, listLetters),
			},
			{Name: "show", Usage: "show a dead letter whole", ArgsUsage: "EVENT_ID", Flags: letterFlags(), Action: onLetters(1, 1, showLetters)},
			{
				Name: "retry", Usage: "have their own group try dead letters once more", ArgsUsage: "[EVENT_ID...]",
				Flags: letterFlags(all(), dryRunFlag(), yesFlag()), Action: onLetters(0, math.MaxInt, retryLetters),
			},
			{
				Name: "discard", Usage: "delete dead letters for good", ArgsUsage: "[EVENT_ID...]",
				Flags: letterFlags(all(), dryRunFlag(), yesFlag()), Action: onLetters(0, math.MaxInt, discardLetters),
			},
		},
	}
}

func letterFilter(c *call) deadletter.Filter {
	f := deadletter.Filter{Stream: c.String("stream"), Group: c.String("group"), Key: c.String("key"), Type: c.String("type"), Error: c.String("error")}
	if c.NArg() > 0 {
		f.EventIDs = c.Args().Slice()
	}
	return f
}

func onLetters(least, most int, do func(context.Context, *call, stores, deadletter.Filter) error) cli.ActionFunc {
	return onStores(least, most, func(ctx context.Context, c *call, a stores) error {
		f := letterFilter(c)
		if c.Bool("overtaken") && c.Bool("in-order") {
			return errors.New("no dead letter is both --overtaken and --in-order: give one of them")
		}
		if c.Bool("overtaken") || c.Bool("in-order") {
			f.Overtaken = new(c.Bool("overtaken"))
		}
		var err error
		f.Since, f.Until, err = timeRange(c)
		if err != nil {
			return err
		}
		f, err = a.WithCause(ctx, f, c.String("cause"))
		if err != nil {
			return err
		}
		return do(ctx, c, a, f)
	})
}

var errNoLetter = errors.New("no dead letter matches: see `tailpost dlq list`")

func sumLetters(ctx context.Context, c *call, a stores, f deadletter.Filter) error {
	causes, err := slowly(c, "counting", func() ([]deadletter.Cause, error) { return a.Causes(ctx, f) })
	if err != nil {
		return err
	}
	return show(c, causes, func(causes []deadletter.Cause) { render.Causes(os.Stdout, causes, a.none("No dead letters")) })
}

func listLetters(ctx context.Context, c *call, a stores, f deadletter.Filter) error {
	most, err := limit(c, "limit", 1_000_000)
	if err != nil {
		return err
	}
	letters, err := a.ListLetters(ctx, f, most+1)
	if err != nil {
		return err
	}
	if len(letters) > most {
		letters = letters[:most]
		defer c.tell("There are more: raise --limit, or narrow the list.")
	}
	return show(c, letters, func(letters []deadletter.Letter) { render.Letters(os.Stdout, letters, a.none("No dead letters")) })
}

func showLetters(ctx context.Context, c *call, a stores, f deadletter.Filter) error {
	var whole []render.Letter
	for _, store := range a.Letters() {
		letters, err := store.List(ctx, f, 100)
		if err != nil {
			return err
		}
		for _, l := range letters {
			fields, err := store.Fields(ctx, l.Ref)
			if err != nil {
				return err
			}
			whole = append(whole, render.Letter{Letter: l, Entry: render.NewEntry("", l.EntryID, fields)})
		}
	}
	if len(whole) == 0 {
		return errNoLetter
	}
	return show(c, whole, func(whole []render.Letter) { render.WholeLetters(os.Stdout, whole) })
}

type letterCount struct {
	Letters int64 `json:"letters"`
}

func retryLetters(ctx context.Context, c *call, a stores, f deadletter.Filter) error {
	plan, err := planLetters(ctx, c, f, a.PlanRetry)
	if err != nil {
		return err
	}
	words := wording{
		wouldDo: "%d dead letter(s) would be retried.",
		done:    "%d dead letter(s) will be retried by a running consumer. One that fails again stays listed.",
	}
	if overtaken := action.CountOvertaken(plan); overtaken > 0 {
		words.warning = fmt.Sprintf("%d of %d dead letter(s) may have been overtaken: newer events of the same key "+
			"may have been applied already, and a retry could undo them. See them with `tailpost dlq list --overtaken`, "+
			"and discard those that are out of date, or leave them out with --in-order.", overtaken, plan.Size())
	}
	return carryOut(ctx, c, plan, words, countOfLetters)
}

func discardLetters(ctx context.Context, c *call, a stores, f deadletter.Filter) error {
	plan, err := planLetters(ctx, c, f, a.PlanDiscard)
	if err != nil {
		return err
	}
	words := wording{
		warning: fmt.Sprintf("Discarding deletes %d dead letter(s), which are then never applied. "+
			"A key that one holds goes on without it.", plan.Size()),
		wouldDo: "%d dead letter(s) would be deleted.",
		done:    "Discarded %d dead letter(s).",
	}
	return carryOut(ctx, c, plan, words, countOfLetters)
}

func countOfLetters(n int64) letterCount { return letterCount{Letters: n} }

type letterPlanner func(context.Context, deadletter.Filter) (action.LetterPlan, error)

// planLetters refuses a filter that names no letters, or matches none.
func planLetters(ctx context.Context, c *call, f deadletter.Filter, planner letterPlanner) (action.LetterPlan, error) {
	if reflect.ValueOf(f).IsZero() && !c.Bool("all") {
		return action.LetterPlan{}, errors.New("which dead letters? Give event ids, a filter such as --group, or --all")
	}
	plan, err := slowly(c, "reading", func() (action.LetterPlan, error) { return planner(ctx, f) })
	if err != nil {
		return plan, err
	}
	if plan.Size() == 0 {
		return plan, errNoLetter
	}
	return plan, nil
}
