package main

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/urfave/cli/v3"

	"github.com/tailpost/tailpost/internal/ops/action"
)

func replayCommand() *cli.Command {
	return &cli.Command{
		Name:      "replay",
		Usage:     "send a stream's past events again, from Postgres",
		ArgsUsage: "STREAM",
		Description: "Use it to rebuild a projection or to feed a new consumer: name a new group with --group, and start\n" +
			"its consumers afterwards. A replay always runs up to the present, so that each key's events stay in order.\n\n" +
			"The command needs every database that writes to the stream, so give any others with\n" +
			"--source-database-url. It refuses to run if one of them no longer has all the events that you ask for.",
		Flags: []cli.Flag{
			&cli.StringFlag{
				Name:  "since",
				Usage: "start from this `TIME`, like 2h or '2026-03-01 14:30' (default: the oldest event in Postgres)",
			},
			&cli.StringFlag{Name: "group", Usage: "create the group `NAME` at the first replayed event"},
			dryRunFlag(),
			yesFlag(),
		},
		Action: operate(exactly(1), replay),
	}
}

func replay(ctx context.Context, c *call, a action.Admin) error {
	since, err := flagOr(c, "since", parsePastTime, time.Time{})
	if err != nil {
		return err
	}
	counting := c.startProgress("counting")
	plan, err := a.PlanReplay(ctx, c.Args().First(), since, c.String("group"))
	counting.stop()
	if err != nil {
		return err
	}
	if plan.Events == 0 {
		return errors.New("the outbox holds no event of that stream from that time on: try an earlier --since")
	}

	if len(plan.Groups) > 0 {
		c.tell("These groups will be given them again: %s. Consumers that use consumerkit or push skip what they "+
			"have applied. Any other consumer sees each event a second time.", strings.Join(plan.Groups, ", "))
	}
	if plan.NewGroup != "" {
		c.tell("The new group %q will start with the first of them, and apply them all.", plan.NewGroup)
	}
	from := plan.From.Local().Format(time.DateTime + " MST")
	events := fmt.Sprintf("%d event(s) of stream %q, from %s on", plan.Events, plan.Stream, from)
	if c.Bool("dry-run") {
		return show(c, plan, func() { c.say("%s, would be sent again. New events wait behind them.", events) })
	}

	if err := c.confirm(ctx, "%s, will be sent again. New events wait behind them.", events); err != nil {
		return err
	}
	if err := a.Replay(ctx, plan); err != nil {
		return err
	}
	return show(c, plan, func() { c.say("The relay is sending them. `tailpost status --watch` shows the backlog fall.") })
}
