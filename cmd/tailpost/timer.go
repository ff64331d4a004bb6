package main

import (
	"context"
	"os"

	"github.com/urfave/cli/v3"

	"github.com/tailpost/tailpost/cmd/tailpost/internal/render"
	"github.com/tailpost/tailpost/internal/ops/action"
	"github.com/tailpost/tailpost/internal/ops/status"
)

func timerCommand() *cli.Command {
	return &cli.Command{
		Name:        "timer",
		Usage:       "list or cancel delayed events that have a name",
		Description: "A timer is stored in the database where it was set. These commands look only in --database-url.",
		Commands: []*cli.Command{
			{
				Name:  "list",
				Usage: "list the timers that have not fired, by stream and name",
				Flags: []cli.Flag{
					&cli.StringFlag{Name: "stream", Usage: "only the timers of the stream `NAME`"},
					&cli.StringFlag{Name: "prefix", Usage: "only the timers whose name begins with `TEXT`"},
					limitFlag(),
				},
				Action: run(noArgs, listTimers),
			},
			{
				Name:      "cancel",
				Usage:     "cancel a timer, and exit with 1 if it is not pending",
				ArgsUsage: "STREAM NAME",
				Action:    run(exactly(2), cancelTimer),
			},
		},
	}
}

func listTimers(ctx context.Context, c *call) error {
	limit, err := countFlag(c, "limit", longestList)
	if err != nil {
		return err
	}
	db, err := c.openCheckedDatabase(ctx)
	if err != nil {
		return err
	}
	filter := status.TimerFilter{Stream: c.String("stream"), Prefix: c.String("prefix"), Limit: limit + 1}
	reading := c.startProgress("reading")
	timers, err := status.Servers{DB: db}.Timers(ctx, filter)
	reading.stop()
	if err != nil {
		return err
	}
	return showPage(c, timers, limit, func(page []status.Timer) { render.Timers(os.Stdout, page) })
}

type cancelledTimer struct {
	Cancelled bool `json:"cancelled"`
}

func cancelTimer(ctx context.Context, c *call) error {
	db, err := c.openCheckedDatabase(ctx)
	if err != nil {
		return err
	}
	stream := c.Args().Get(0)
	name := c.Args().Get(1)
	admin := action.Admin{Servers: status.Servers{DB: db}}
	inTime, err := admin.CancelTimer(ctx, stream, name)
	if err != nil {
		return err
	}

	err = show(c, cancelledTimer{Cancelled: inTime}, func() {
		if inTime {
			c.say("Cancelled timer %q of stream %q.", name, stream)
		} else {
			c.say("Stream %q has no pending timer %q in this database. It may have fired: see `tailpost timer list`.",
				stream, name)
		}
	})
	if err != nil {
		return err
	}
	return troubleIf(!inTime)
}
