package main

import (
	"context"
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/urfave/cli/v3"

	"github.com/tailpost/tailpost/cmd/tailpost/internal/render"
	"github.com/tailpost/tailpost/internal/ops/action"
	"github.com/tailpost/tailpost/internal/ops/status"
	"github.com/tailpost/tailpost/internal/support/pause"
	"github.com/tailpost/tailpost/internal/wire"
)

func statusCommand() *cli.Command {
	return &cli.Command{
		Name: "status", Usage: "show the relay, streams and groups, and what is wrong",
		Description: "Exits 1 if no relay is working, Redis does not answer, a stream is held, or a group has dead letters,\nan outage or a consumer that cannot work.",
		Flags: []cli.Flag{
			&cli.BoolFlag{Name: "watch", Aliases: []string{"w"}, Usage: "repeat every second"},
			&cli.BoolFlag{Name: "all", Usage: "list every stream, not just the 100 that most need attention (JSON always does)"},
		},
		Action: operate(0, 0, func(ctx context.Context, c *call, a action.Admin) error {
			if !c.Bool("watch") {
				return showStatus(ctx, c, a)
			}
			for wait := time.Duration(0); pause.For(ctx, wait); wait = time.Second {
				if err := showStatus(ctx, c, a); err != nil && err != errTrouble && ctx.Err() == nil { //nolint:errorlint // never wrapped
					c.tell("%v", err)
				}
			}
			return nil
		}),
	}
}

func readStatus(ctx context.Context, c *call, a action.Admin) (status.Status, error) {
	return slowly(c, "asking Postgres and Redis", func() (status.Status, error) { return a.Status(ctx) })
}

func showStatus(ctx context.Context, c *call, a action.Admin) error {
	s, err := readStatus(ctx, c, a)
	if err == nil {
		err = show(c, s, func(s status.Status) {
			if c.Bool("watch") && isTerminal(os.Stdout) {
				fmt.Print("\x1b[H\x1b[2J")
			}
			if !c.Bool("all") {
				s = s.Capped()
			}
			render.Status(os.Stdout, s)
		})
	}
	if err != nil {
		return err
	}
	return troubleIf(len(s.Problems) > 0)
}

func traceCommand() *cli.Command {
	return &cli.Command{
		Name: "trace", Usage: "follow one event from the outbox to each group", ArgsUsage: "EVENT_ID",
		Description: "Exits 1 if the event is unknown, stuck or a dead letter.",
		Action: operate(1, 1, func(ctx context.Context, c *call, a action.Admin) error {
			t, err := slowly(c, "searching", func() (status.Trace, error) { return a.Trace(ctx, c.Args().First()) })
			if err == nil {
				err = show(c, t, func(t status.Trace) { render.Trace(os.Stdout, t) })
			}
			if err != nil {
				return err
			}
			if t.Stage == status.Unknown && wire.ParseEntryID(t.EventID).String() == t.EventID {
				c.tell("That looks like the id of a Redis entry. Give the entry's event_id field.")
			}
			return troubleIf(t.Troubled())
		}),
	}
}

func doctorCommand() *cli.Command {
	return &cli.Command{
		Name: "doctor", Usage: "check the setup, and give a cure for each fault",
		Description: "Exits 1 if it finds a problem. A warning does not count as one.",
		Action: run(0, 0, func(ctx context.Context, c *call) error {
			a, err := c.admin(ctx)
			if err != nil {
				return err
			}
			findings, _ := slowly(c, "checking", func() ([]status.Finding, error) { return a.Doctor(ctx), nil })
			if err := show(c, findings, func(f []status.Finding) { render.Findings(os.Stdout, f) }); err != nil {
				return err
			}
			return troubleIf(slices.ContainsFunc(findings, func(f status.Finding) bool { return f.Level == status.Problem }))
		}),
	}
}

func tailCommand() *cli.Command {
	return &cli.Command{
		Name: "tail", Usage: "print a stream's events as they arrive, without joining a group", ArgsUsage: "STREAM",
		Flags: []cli.Flag{
			&cli.StringFlag{Name: "last", Aliases: []string{"n"}, Value: "10", Usage: "begin with the last `N` entries"},
			&cli.BoolFlag{Name: "no-follow", Usage: "stop after those"},
		},
		Action: operate(1, 1, func(ctx context.Context, c *call, a action.Admin) error {
			last, err := limit(c, "last", 100_000)
			if err != nil {
				return err
			}
			c.tellIfNew(ctx, a.DB, c.Args().First())
			return a.Tail(ctx, c.Args().First(), last, !c.Bool("no-follow"), func(e status.Entry) error {
				return show(c, render.NewEntry(e.Key, e.ID.String(), e.Fields), func(e render.Entry) { fmt.Println(e.Line()) })
			})
		}),
	}
}

func limit(c *call, flag string, most int64) (int, error) {
	n, err := flagValue(c, flag, parseCount)
	if err != nil || n == nil {
		return 0, err
	}
	if *n > most {
		return 0, fmt.Errorf("--%s is %d: use at most %d", flag, *n, most)
	}
	return int(*n), nil
}
