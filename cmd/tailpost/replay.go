package main

import (
	"context"
	"errors"
	"strings"
	"time"

	"github.com/urfave/cli/v3"

	"github.com/tailpost/tailpost/internal/ops/action"
)

func replayCommand() *cli.Command {
	return &cli.Command{
		Name: "replay", Usage: "send a stream's retained events again", ArgsUsage: "STREAM",
		Description: "A replay always runs up to the present, so that each key's events stay in order. To rebuild a\n" +
			"projection or feed a new consumer, name a new --group, and start its consumers afterwards.\n" +
			"It refuses unless it is given every source of the stream, and they have retained all that is asked for.",
		Flags: []cli.Flag{
			&cli.StringFlag{Name: "since", Usage: "start from this `TIME`, like 2h or '2026-03-01 14:30' (default: the oldest event in Postgres)"},
			&cli.StringFlag{Name: "group", Usage: "create the group `NAME` at the first replayed event"},
			dryRunFlag(), yesFlag(),
		},
		Action: operate(1, 1, replay),
	}
}

func replay(ctx context.Context, c *call, a action.Admin) error {
	var since time.Time
	if given, err := flagValue(c, "since", parseMoment(-1)); err != nil {
		return err
	} else if given != nil {
		since = *given
	}
	plan, err := slowly(c, "counting", func() (action.Replay, error) { return a.PlanReplay(ctx, c.Args().First(), since, c.String("group")) })
	if err != nil {
		return err
	}
	if plan.Events == 0 {
		return errors.New("the outbox holds no event of that stream from that time on: try an earlier --since")
	}

	if len(plan.Groups) > 0 {
		c.tell("These groups will be given them again: %s. Consumers built on the kit skip what they have applied; "+
			"any other consumer sees each event a second time.", strings.Join(plan.Groups, ", "))
	}
	if plan.NewGroup != "" {
		c.tell("The new group %q will start with the first of them, and apply them all.", plan.NewGroup)
	}
	const summary = "%d event(s) of stream %q, from %s on, %s. New events wait behind them."
	from := plan.From.Local().Format(time.DateTime)
	if c.Bool("dry-run") {
		return show(c, plan, func(p action.Replay) { c.say(summary, p.Events, p.Stream, from, "would be sent again") })
	}
	if err := c.confirm(ctx, summary, plan.Events, plan.Stream, from, "will be sent again"); err != nil {
		return err
	}
	if err := a.Replay(ctx, plan); err != nil {
		return err
	}
	return show(c, plan, func(action.Replay) {
		c.say("The relay is sending them. `tailpost status --watch` shows the backlog fall.")
	})
}
