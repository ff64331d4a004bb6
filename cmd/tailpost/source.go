package main

import (
	"context"
	"fmt"
	"strings"

	"github.com/urfave/cli/v3"

	"github.com/tailpost/tailpost/internal/ops/action"
	"github.com/tailpost/tailpost/internal/source/batchlog"
	"github.com/tailpost/tailpost/internal/support/shell"
	"github.com/tailpost/tailpost/internal/wire"
)

func sourceCommand() *cli.Command {
	return &cli.Command{
		Name:  "source",
		Usage: "give a database a namespace, or deal with one that was copied, merged or retired",
		Commands: []*cli.Command{
			{
				Name:      "namespace",
				Usage:     "give all of this database's Redis keys and channels the prefix NAME:",
				ArgsUsage: "[NAME]",
				Description: "A namespace lets several databases share one Redis without mixing their streams.\n" +
					"Set it before you write the first event, because it cannot be changed afterwards.\n" +
					"A consumer that uses another database needs the same name in Config.Namespace.\n\n" +
					"Without a NAME, the command prints the current namespace.",
				Action: operate(atMost(1), setNamespace),
			},
			{
				Name:   "renew",
				Usage:  "give a copy of a database a source id of its own",
				Flags:  []cli.Flag{yesFlag()},
				Action: operate(noArgs, renewSource),
			},
			{
				Name:      "retire",
				Usage:     "forget a database that no longer writes to these streams, or no longer serves their groups",
				ArgsUsage: "SOURCE_ID",
				Description: "Other databases may also remember the retired one. If you have not given their URLs,\n" +
					"the command names them and exits with 1. It is safe to run again.",
				Flags:  []cli.Flag{dryRunFlag(), yesFlag()},
				Action: operate(exactly(1), retireSource),
			},
			{
				Name:   "rescan",
				Usage:  "publish outbox rows that were copied in from another database",
				Action: operate(noArgs, rescanSource),
			},
		},
	}
}

func setNamespace(ctx context.Context, c *call, a action.Admin) error {
	namespace := a.Redis.Namespace
	if c.NArg() > 0 {
		// The colon comes by itself, but people type it.
		namespace = wire.Namespace(strings.TrimSuffix(c.Args().First(), ":"))
		if err := a.SetNamespace(ctx, namespace); err != nil {
			return err
		}
	}
	type result struct {
		Namespace wire.Namespace `json:"namespace"`
	}
	return show(c, result{Namespace: namespace}, func() {
		c.say(`The namespace is %q, so the stream "orders" is the Redis key %q.`, namespace, namespace.Key("orders"))
	})
}

func renewSource(ctx context.Context, c *call, a action.Admin) error {
	oldID, err := a.SourceID(ctx)
	if err != nil {
		return err
	}
	err = c.confirm(ctx, "This database will become a new source. "+
		"Its relay will send again every event that has not been trimmed from its stream.")
	if err != nil {
		return err
	}
	newID, err := a.RenewSource(ctx)
	if err != nil {
		return err
	}
	type result struct {
		Source string `json:"source"`
	}
	return show(c, result{Source: newID}, func() {
		c.say("This database is now source %s, and treats %s as a different database. "+
			"If that one is gone or uses another Redis, run `%s`.", newID, oldID, shell.Line("tailpost source retire", oldID))
	})
}

func retireSource(ctx context.Context, c *call, a action.Admin) error {
	plan, err := a.PlanRetirement(ctx, c.Args().First())
	if err != nil {
		return err
	}
	plan.DryRun = c.Bool("dry-run")
	outcome, err := carryOutRetirement(ctx, c, a, plan)
	if err != nil {
		return err
	}
	if err := show(c, plan, func() { c.say("%s", outcome) }); err != nil {
		return err
	}
	return c.tellGaps(plan.Gaps)
}

// carryOutRetirement returns a sentence that says what it did.
func carryOutRetirement(ctx context.Context, c *call, a action.Admin, plan action.Retirement) (string, error) {
	if len(plan.Streams) == 0 && plan.Groups == 0 {
		return fmt.Sprintf("Nothing here knows of %q: it has been retired already, or the id is mistyped.", plan.Source), nil
	}
	what := fmt.Sprintf("%q, a source of %d stream(s) and the database of %d group(s)",
		plan.Source, len(plan.Streams), plan.Groups)
	if plan.DryRun {
		return fmt.Sprintf("This would forget %s.", what), nil
	}

	err := c.confirm(ctx, "This forgets %s. No command will ask for it again, so what it has stored stays there. "+
		"If its relay runs again, it will send its events again.", what)
	if err != nil {
		return "", err
	}
	if err := a.Retire(ctx, plan); err != nil {
		return "", fmt.Errorf("%w. Run it again to finish", err)
	}
	return fmt.Sprintf("Retired source %s.", plan.Source), nil
}

func rescanSource(ctx context.Context, c *call, a action.Admin) error {
	if err := batchlog.Rescan(ctx, a.DB); err != nil {
		return err
	}
	return show(c, struct{}{}, func() { c.say("The relay will publish every outbox row that it has missed.") })
}
