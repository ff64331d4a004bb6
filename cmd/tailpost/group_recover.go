package main

import (
	"context"
	"fmt"

	"github.com/urfave/cli/v3"

	"github.com/tailpost/tailpost/internal/ops/action"
	"github.com/tailpost/tailpost/internal/ops/status"
	"github.com/tailpost/tailpost/internal/wire"
)

const (
	repeatFlag    = "repeat"
	acceptGapFlag = "accept-gap"
)

func recoverGroupCommand() *cli.Command {
	return &cli.Command{
		Name:      "recover",
		Usage:     "restart a group that stopped because its database went back in time",
		ArgsUsage: "STREAM GROUP",
		Description: "After a failover or a restore, a group's database may have lost the effects of some events.\n" +
			"The group normally applies those events again automatically. If that is not safe, it stops and\n" +
			"waits for this command.\n\n" +
			"Without --repeat or --accept-gap, the command only explains why the group has stopped, and exits\n" +
			"with 1. If the group has not stopped, it exits with 0.",
		Flags: []cli.Flag{
			&cli.BoolFlag{Name: repeatFlag, Usage: "handle the lost events again, even if calls or events repeat"},
			&cli.BoolFlag{Name: acceptGapFlag, Usage: "continue without the lost events that can no longer be sent"},
			dryRunFlag(),
			yesFlag(),
		},
		Action: operate(exactly(2), recoverGroup),
	}
}

func recoverGroup(ctx context.Context, c *call, a action.Admin) error {
	if c.Bool(repeatFlag) && c.Bool(acceptGapFlag) {
		return fmt.Errorf("give --%s or --%s, not both", repeatFlag, acceptGapFlag)
	}
	ref := groupArguments(c)
	plan, err := a.PlanRecovery(ctx, ref.Stream, ref.Group)
	if err != nil {
		return err
	}
	if plan.Stopped == "" {
		return show(c, plan, func() { c.say("Group %q of stream %q is not stopped.", plan.Group, plan.Stream) })
	}

	c.tell("Group %q of stream %q is stopped. %s", plan.Group, plan.Stream, plan.Detail)
	neededFlag := repeatFlag
	if plan.Stopped == status.StopGap {
		neededFlag = acceptGapFlag
	}
	if !c.Bool(neededFlag) {
		return explainStop(c, plan, neededFlag)
	}
	if c.Bool("dry-run") {
		plan.DryRun = true
		return show(c, plan, func() { c.say("Nothing was done. Without --dry-run: %s", describeRecovery(plan)) })
	}

	if err := c.confirm(ctx, "%s", describeRecovery(plan)); err != nil {
		return err
	}
	if err := a.Recover(ctx, plan); err != nil {
		return err
	}
	return show(c, plan, func() { c.say("Group %q of stream %q goes on.", plan.Group, plan.Stream) })
}

// explainStop returns errTrouble, since the group stays stopped.
func explainStop(c *call, plan action.GroupRecovery, neededFlag string) error {
	plan.DryRun = true
	err := show(c, plan, func() {
		c.say("Nothing was done. With --%s: %s", neededFlag, describeRecovery(plan))
	})
	if err != nil {
		return err
	}
	return errTrouble
}

func describeRecovery(plan action.GroupRecovery) string {
	var consequence string
	switch plan.Stopped {
	case status.StopGap:
		consequence = "will apply the events that are left, and never those that are missing"
	case wire.StopClone:
		consequence = "will continue with the database whose consumers are running now"
	case wire.StopCalls, wire.StopUnderived:
		consequence = "will handle the lost events again, and whatever they did outside its database happens twice"
	default:
		consequence = fmt.Sprintf("will go on, and may repeat or miss events. This version of tailpost does not know "+
			"the reason %q: to see what would happen, run the version that the group's consumers use", plan.Stopped)
	}
	return fmt.Sprintf("Group %q %s.", plan.Group, consequence)
}
