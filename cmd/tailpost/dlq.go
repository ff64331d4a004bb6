package main

import (
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/urfave/cli/v3"

	"github.com/tailpost/tailpost/cmd/tailpost/internal/render"
	"github.com/tailpost/tailpost/internal/consumer/store/deadletter"
	"github.com/tailpost/tailpost/internal/ops/action"
)

var errNoLetter = errors.New("no dead letter matches: see `tailpost dlq list`")

func dlqCommand() *cli.Command {
	return &cli.Command{
		Name:  "dlq",
		Usage: "look at, retry or discard dead letters",
		Description: "A dead letter is an event that a group has stopped trying, because its handler kept failing or\n" +
			"returned a permanent error. It is kept until you retry or discard it.\n\n" +
			"Dead letters are stored in the consumer's database. If the consumer does not use the outbox's\n" +
			"database, give --consumer-database-url.",
		Commands: []*cli.Command{
			{
				Name:   "summary",
				Usage:  "count dead letters by cause",
				Flags:  letterFlags(),
				Action: onLetters(noArgs, sumLetters),
			},
			{
				Name:      "list",
				Usage:     "list dead letters, oldest first",
				ArgsUsage: "[EVENT_ID...]",
				Flags:     append(letterFlags(), limitFlag()),
				Action:    onLetters(anyArgs, listLetters),
			},
			{
				Name:      "show",
				Usage:     "show a dead letter in full",
				ArgsUsage: "EVENT_ID",
				Flags:     letterFlags(),
				Action:    onLetters(exactly(1), showLetters),
			},
			{
				Name:      "retry",
				Usage:     "give dead letters one more attempt, in the group where they failed",
				ArgsUsage: "[EVENT_ID...]",
				Flags:     letterChangeFlags(),
				Action:    onLetters(anyArgs, retryLetters),
			},
			{
				Name:      "discard",
				Usage:     "delete dead letters permanently, without applying them",
				ArgsUsage: "[EVENT_ID...]",
				Flags:     letterChangeFlags(),
				Action:    onLetters(anyArgs, discardLetters),
			},
		},
	}
}

// letterFlags are read by letterFilter.
func letterFlags() []cli.Flag {
	flags := append(filterFlags(),
		&cli.StringFlag{Name: "cause", Usage: "only those whose cause has this `ID` in dlq summary"},
		&cli.BoolFlag{Name: "overtaken", Usage: "only those whose key may have had newer events applied since"},
		&cli.BoolFlag{Name: "in-order", Usage: "only those whose key cannot have had newer events applied since"},
	)
	return append(flags, timeRangeFlags("that died")...)
}

func letterChangeFlags() []cli.Flag {
	return append(letterFlags(), &cli.BoolFlag{Name: "all", Usage: "select every dead letter"}, dryRunFlag(), yesFlag())
}

// onLetters is onStores for a command that takes a filter of dead letters.
func onLetters(args argCount, do func(context.Context, *call, stores, deadletter.Filter) error) cli.ActionFunc {
	return onStores(args, func(ctx context.Context, c *call, s stores) error {
		filter, err := letterFilter(ctx, c, s)
		if err != nil {
			return err
		}
		return do(ctx, c, s, filter)
	})
}

func letterFilter(ctx context.Context, c *call, s stores) (deadletter.Filter, error) {
	filter := storedFilter(c)
	switch {
	case c.Bool("overtaken") && c.Bool("in-order"):
		return deadletter.Filter{}, errors.New("no dead letter is both --overtaken and --in-order: give one of them")
	case c.Bool("overtaken"):
		filter.Overtaken = new(true)
	case c.Bool("in-order"):
		filter.Overtaken = new(false)
	}

	var err error
	filter.Since, filter.Until, err = timeRange(c)
	if err != nil {
		return deadletter.Filter{}, err
	}
	return s.WithCause(ctx, filter, c.String("cause"))
}

func sumLetters(ctx context.Context, c *call, s stores, filter deadletter.Filter) error {
	counting := c.startProgress("counting")
	causes, err := s.Causes(ctx, filter)
	counting.stop()
	if err != nil {
		return err
	}
	return show(c, causes, func() { render.Causes(os.Stdout, causes, s.noneFound("No dead letters")) })
}

func listLetters(ctx context.Context, c *call, s stores, filter deadletter.Filter) error {
	limit, err := countFlag(c, "limit", longestList)
	if err != nil {
		return err
	}
	letters, err := s.ListLetters(ctx, filter, limit+1)
	if err != nil {
		return err
	}
	return showPage(c, letters, limit, func(page []deadletter.Letter) {
		render.Letters(os.Stdout, page, s.noneFound("No dead letters"))
	})
}

// showLetters may show several, because one event can be a dead letter of several groups.
func showLetters(ctx context.Context, c *call, s stores, filter deadletter.Filter) error {
	const mostGroups = 100
	var whole []render.Letter
	for _, store := range s.Letters() {
		letters, err := store.List(ctx, filter, mostGroups)
		if err != nil {
			return err
		}
		for _, letter := range letters {
			fields, err := store.Fields(ctx, letter.Ref)
			if err != nil {
				return err
			}
			whole = append(whole, render.Letter{Letter: letter, Entry: render.NewEntry("", letter.EntryID, fields)})
		}
	}
	if len(whole) == 0 {
		return errNoLetter
	}
	return show(c, whole, func() { render.WholeLetters(os.Stdout, whole) })
}

type letterCount struct {
	Letters int64 `json:"letters"`
}

func newLetterCount(letters int64) letterCount { return letterCount{Letters: letters} }

func retryLetters(ctx context.Context, c *call, s stores, filter deadletter.Filter) error {
	plan, err := planLetters(ctx, c, filter, s.PlanRetry)
	if err != nil {
		return err
	}
	words := wording[letterCount]{
		wouldDo: "%d dead letter(s) would be retried.",
		done:    "%d dead letter(s) will be retried by a running consumer. Any that fail again stay dead letters.",
		result:  newLetterCount,
	}
	if overtaken := action.CountOvertaken(plan); overtaken > 0 {
		words.warning = fmt.Sprintf("%d of %d dead letter(s) may have been overtaken: newer events of the same key "+
			"may have been applied already, and a retry could undo them. See them with `tailpost dlq list --overtaken`, "+
			"and discard those that are out of date, or leave them out with --in-order.", overtaken, plan.Size())
	}
	return carryOut(ctx, c, plan, words)
}

func discardLetters(ctx context.Context, c *call, s stores, filter deadletter.Filter) error {
	plan, err := planLetters(ctx, c, filter, s.PlanDiscard)
	if err != nil {
		return err
	}
	return carryOut(ctx, c, plan, wording[letterCount]{
		warning: fmt.Sprintf("Discarding deletes %d dead letter(s), which are then never applied. "+
			"Any events that wait behind them will go ahead.", plan.Size()),
		wouldDo: "%d dead letter(s) would be deleted.",
		done:    "Discarded %d dead letter(s).",
		result:  newLetterCount,
	})
}

type letterPlanner func(context.Context, deadletter.Filter) (action.LetterPlan, error)

// planLetters refuses an empty filter without --all, and a filter that matches no letter.
func planLetters(ctx context.Context, c *call, f deadletter.Filter, planner letterPlanner) (action.LetterPlan, error) {
	if picksEverything(f) && !c.Bool("all") {
		return action.LetterPlan{}, errors.New("which dead letters? Give event ids, a filter such as --group, or --all")
	}
	reading := c.startProgress("reading")
	plan, err := planner(ctx, f)
	reading.stop()
	if err != nil {
		return action.LetterPlan{}, err
	}
	if plan.Size() == 0 {
		return action.LetterPlan{}, errNoLetter
	}
	return plan, nil
}
