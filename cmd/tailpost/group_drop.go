package main

import (
	"context"
	"fmt"
	"strings"

	"github.com/urfave/cli/v3"

	"github.com/tailpost/tailpost/internal/ops/action"
)

func dropGroupCommand() *cli.Command {
	return &cli.Command{
		Name:      "drop",
		Usage:     "remove a group that you no longer use, so that the stream stops keeping entries for it",
		ArgsUsage: "STREAM GROUP",
		Description: "The command needs every database that writes to the stream, so give any others with\n" +
			"--source-database-url. With --purge, it also needs the group's own databases, and refuses to run\n" +
			"while one of the group's consumers is running.",
		Flags: []cli.Flag{
			&cli.BoolFlag{
				Name:  "purge",
				Usage: "also delete the group's processed ids, dead letters and parked events, even if it was dropped earlier",
			},
			dryRunFlag(),
			yesFlag(),
		},
		Action: operate(exactly(2), dropGroup),
	}
}

func dropGroup(ctx context.Context, c *call, a action.Admin) error {
	ref := groupArguments(c)
	counting := c.startProgress("counting")
	plan, err := a.PlanGroupDrop(ctx, ref.Stream, ref.Group, c.Bool("purge"))
	counting.stop()
	if err != nil {
		return err
	}
	if plan.Consumers > 0 {
		c.tell("%d consumer(s) were running in the last 30 seconds. Any that is still running will create the group again.",
			plan.Consumers)
	}
	c.tellLeftAlone(plan.LeftAlone)
	if c.Bool("dry-run") {
		plan.DryRun = true
		return show(c, plan, func() { c.say("Nothing was done. Without --dry-run: %s", describeGroupDrop(plan)) })
	}

	if err := c.confirm(ctx, "%s", describeGroupDrop(plan)); err != nil {
		return err
	}
	// A person takes a while to answer, and has agreed only to what was counted.
	if !c.Bool("yes") {
		recounting := c.startProgress("counting again")
		plan, err = a.RecheckGroupDrop(ctx, plan)
		recounting.stop()
		if err != nil {
			return err
		}
	}

	dropping := c.startProgress("dropping")
	err = a.DropGroup(ctx, plan)
	dropping.stop()
	if err != nil {
		return fmt.Errorf("%w. Run it again to finish", err)
	}
	return show(c, plan, func() { c.say("Dropped group %q of stream %q.", plan.Group, plan.Stream) })
}

func describeGroupDrop(plan action.GroupDrop) string {
	text := fmt.Sprintf("Group %q will never get the %d event(s) that it has yet to acknowledge, nor later ones.",
		plan.Group, plan.Unacknowledged)
	if plan.Purge {
		text += fmt.Sprintf(" Its %d processed id(s), dead letter(s) and parked event(s) will be deleted, "+
			"so a new group with this name would apply the same events again.", plan.Stored)
	}
	if len(plan.KeptIn) > 0 {
		text += fmt.Sprintf(" What it has stored in database %s stays there, and commands keep asking for that "+
			"database: to delete it, add --purge.", strings.Join(plan.KeptIn, " and "))
	}
	if plan.Unplaced {
		text += " It is unknown whether it has a database, and after this no command will ask for one: " +
			"if it has, give --consumer-database-url."
	}
	return text
}
