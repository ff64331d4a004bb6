package main

import (
	"context"
	"fmt"
	"math"

	"github.com/urfave/cli/v3"

	"github.com/tailpost/tailpost/internal/ops/action"
)

func dropStreamsCommand() *cli.Command {
	return &cli.Command{
		Name: "drop", Usage: "remove streams with their events, keys, groups and settings", ArgsUsage: "NAME...",
		Description: "In a name, * stands for any text: quote it, as in 'order-*'. A stream comes back only if someone writes to it\n" +
			"again, so stop its producers first. It refuses unless it is given every source and consumer database that they have.",
		Flags: []cli.Flag{dryRunFlag(), yesFlag()}, Action: operate(1, math.MaxInt, dropStreams),
	}
}

func dropStreams(ctx context.Context, c *call, a action.Admin) error {
	plan, err := inSteps(c, "counting", func(progress func(float64)) (action.Drop, error) {
		return a.PlanDrop(ctx, c.Args().Slice(), progress)
	})
	if err != nil {
		return err
	}
	const mostNamed = 20
	what := fmt.Sprintf("%d stream(s), %q", len(plan.Streams), plan.Streams[:min(len(plan.Streams), mostNamed)])
	if len(plan.Streams) > mostNamed {
		what += " and more (--dry-run --json lists them all)"
	}
	what += fmt.Sprintf(", with %d event(s) in Postgres", plan.Events)
	plan.DryRun = c.Bool("dry-run")
	if plan.DryRun {
		return show(c, plan, func(action.Drop) { c.say("This would drop %s.", what) })
	}

	if err := c.confirm(ctx, "This drops %s, delivered or not, and their groups, dead letters and parked events.", what); err != nil {
		return err
	}
	// A person takes a while to answer, and has agreed only to what was counted.
	if !c.Bool("yes") {
		err := c.doInSteps("counting again", func(progress func(float64)) error { return a.CheckDrop(ctx, plan, progress) })
		if err != nil {
			return err
		}
	}
	err = c.doInSteps("dropping", func(progress func(float64)) error { return a.Drop(ctx, plan, progress) })
	if err != nil {
		return fmt.Errorf("%w. Run it again to finish", err)
	}
	return show(c, plan, func(d action.Drop) { c.say("Dropped %d stream(s).", len(d.Streams)) })
}
