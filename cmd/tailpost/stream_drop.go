package main

import (
	"context"
	"fmt"

	"github.com/urfave/cli/v3"

	"github.com/tailpost/tailpost/internal/ops/action"
)

func dropStreamsCommand() *cli.Command {
	return &cli.Command{
		Name:      "drop",
		Usage:     "remove streams with their events, keys, groups and settings",
		ArgsUsage: "NAME...",
		Description: "Stop a stream's producers first, because writing an event creates the stream again.\n" +
			"In a name, * matches any text. Quote such a name, as in 'order-*'.\n\n" +
			"The command needs every database that the streams use, so give any others with\n" +
			"--source-database-url and --consumer-database-url.",
		Flags:  []cli.Flag{dryRunFlag(), yesFlag()},
		Action: operate(atLeast(1), dropStreams),
	}
}

func dropStreams(ctx context.Context, c *call, a action.Admin) error {
	counting := c.startProgress("counting")
	plan, err := a.PlanDrop(ctx, c.Args().Slice(), counting.set)
	counting.stop()
	if err != nil {
		return err
	}
	c.tellLeftAlone(plan.LeftAlone)
	if c.Bool("dry-run") {
		plan.DryRun = true
		return show(c, plan, func() { c.say("This would drop %s.", describeStreamDrop(plan)) })
	}

	err = c.confirm(ctx, "This drops %s, delivered or not, and their groups.", describeStreamDrop(plan))
	if err != nil {
		return err
	}
	// A person takes a while to answer, and has agreed only to what was counted.
	if !c.Bool("yes") {
		recounting := c.startProgress("counting again")
		plan, err = a.RecheckDrop(ctx, plan, recounting.set)
		recounting.stop()
		if err != nil {
			return err
		}
	}

	dropping := c.startProgress("dropping")
	err = a.Drop(ctx, plan, dropping.set)
	dropping.stop()
	if err != nil {
		return fmt.Errorf("%w. Run it again to finish", err)
	}
	return show(c, plan, func() { c.say("Dropped %d stream(s).", len(plan.Streams)) })
}

func describeStreamDrop(plan action.Drop) string {
	const mostNamed = 20
	names := fmt.Sprintf("%q", plan.Streams)
	if len(plan.Streams) > mostNamed {
		names = fmt.Sprintf("%q and more (--dry-run --json lists them all)", plan.Streams[:mostNamed])
	}
	return fmt.Sprintf("%d stream(s), %s, with %d dead letter(s), %d parked event(s) and %d event(s) in Postgres",
		len(plan.Streams), names, plan.DeadLetters, plan.Parked, plan.Events)
}

// tellLeftAlone names the first few things that a drop will not delete.
func (c *call) tellLeftAlone(notes []string) {
	const mostNamed = 8
	for _, note := range notes[:min(len(notes), mostNamed)] {
		c.tell("This leaves alone %s.", note)
	}
	if len(notes) > mostNamed {
		c.tell("It leaves alone %d more: --dry-run --json lists them all.", len(notes)-mostNamed)
	}
}
