package main

import (
	"context"
	"errors"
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
		Name:  "status",
		Usage: "show the relay, streams and groups, and what is wrong",
		Description: "Each problem is shown with its fix. The command exits with 1 if there is a problem, for example if:\n\n" +
			"  - no relay is working, or Redis does not answer;\n" +
			"  - a stream is held, which means that the relay cannot add events to it;\n" +
			"  - a group has dead letters, is in an outage, has stopped, or has a consumer that cannot work.",
		Flags: []cli.Flag{
			&cli.BoolFlag{Name: "watch", Aliases: []string{"w"}, Usage: "refresh every second"},
			&cli.BoolFlag{
				Name:  "all",
				Usage: "list every stream, not just the 100 that most need attention (--json always lists all)",
			},
		},
		Action: orEveryDatabase(operate(noArgs, runStatus), fleetStatus),
	}
}

func runStatus(ctx context.Context, c *call, a action.Admin) error {
	return showOrWatch(ctx, c, func() error { return showStatus(ctx, c, a) })
}

// showOrWatch calls showOnce, and under --watch calls it again every second.
func showOrWatch(ctx context.Context, c *call, showOnce func() error) error {
	if !c.Bool("watch") {
		return showOnce()
	}
	// A watch goes on through errors, until it is stopped.
	for ctx.Err() == nil {
		err := showOnce()
		if err != nil && !errors.Is(err, errTrouble) && ctx.Err() == nil {
			c.tell("%v", err)
		}
		pause.For(ctx, time.Second)
	}
	return nil
}

func clearIfWatching(c *call) {
	const clearScreen = "\x1b[H\x1b[2J"
	if c.Bool("watch") && isTerminal(os.Stdout) {
		fmt.Print(clearScreen)
	}
}

func readStatus(ctx context.Context, c *call, a action.Admin) (status.Status, error) {
	asking := c.startProgress("asking Postgres and Redis")
	defer asking.stop()
	return a.Status(ctx)
}

func showStatus(ctx context.Context, c *call, a action.Admin) error {
	current, err := readStatus(ctx, c, a)
	if err != nil {
		return err
	}
	err = show(c, current, func() {
		clearIfWatching(c)
		if c.Bool("all") {
			render.Status(os.Stdout, current)
		} else {
			render.Status(os.Stdout, current.Capped())
		}
	})
	if err != nil {
		return err
	}
	return troubleIf(len(current.Problems) > 0)
}

func traceCommand() *cli.Command {
	return &cli.Command{
		Name:      "trace",
		Usage:     "follow one event from the outbox to each group",
		ArgsUsage: "EVENT_ID",
		Description: "The command exits with 1 if the event is not found, is stuck, is a dead letter or was discarded.\n" +
			"It also exits with 1 if a database does not answer.",
		Action: operate(exactly(1), traceEvent),
	}
}

func traceEvent(ctx context.Context, c *call, a action.Admin) error {
	searching := c.startProgress("searching")
	answering, gaps := a.Answering(ctx)
	trace, err := answering.TraceInAnySource(ctx, c.Args().First())
	searching.stop()
	if err != nil {
		return err
	}
	if err := show(c, trace, func() { render.Trace(os.Stdout, trace) }); err != nil {
		return err
	}
	looksLikeEntryID := wire.ParseEntryID(trace.EventID).String() == trace.EventID
	if trace.Stage == status.Unknown && looksLikeEntryID {
		c.tell("That looks like the id of a Redis entry. Give the entry's event_id field.")
	}
	if len(gaps) > 0 {
		return c.tellGaps(gaps)
	}
	return troubleIf(trace.Troubled())
}

func doctorCommand() *cli.Command {
	return &cli.Command{
		Name:        "doctor",
		Usage:       "check the setup, and say how to fix each problem",
		Description: "The command exits with 1 if it finds a problem. Warnings do not count as problems.",
		// It does not use operate, because a database that does not answer is one of its findings.
		Action: orEveryDatabase(run(noArgs, runDoctor), fleetDoctor),
	}
}

func runDoctor(ctx context.Context, c *call) error {
	a, err := c.openAdmin(ctx)
	if err != nil {
		return err
	}
	checking := c.startProgress("checking")
	findings := a.Doctor(ctx)
	checking.stop()
	if err := show(c, findings, func() { render.Findings(os.Stdout, findings) }); err != nil {
		return err
	}
	isProblem := func(finding status.Finding) bool { return finding.Level == status.Problem }
	return troubleIf(slices.ContainsFunc(findings, isProblem))
}

func tailCommand() *cli.Command {
	return &cli.Command{
		Name:      "tail",
		Usage:     "print a stream's events as they arrive, without joining a group",
		ArgsUsage: "STREAM",
		Flags: []cli.Flag{
			&cli.StringFlag{Name: "last", Aliases: []string{"n"}, Value: "10", Usage: "begin with the last `N` entries"},
			&cli.BoolFlag{Name: "no-follow", Usage: "exit after the last entries, and do not wait for new ones"},
		},
		Action: operate(exactly(1), tailStream),
	}
}

func tailStream(ctx context.Context, c *call, a action.Admin) error {
	last, err := countFlag(c, "last", 100_000)
	if err != nil {
		return err
	}
	stream := c.Args().First()
	follow := !c.Bool("no-follow")
	c.tellIfNewStream(ctx, a.DB, stream)
	return a.Tail(ctx, stream, last, follow, func(arrived status.Entry) error {
		entry := render.NewEntry(arrived.Key, arrived.ID.String(), arrived.Fields)
		return show(c, entry, func() { fmt.Println(entry.Line()) })
	})
}
