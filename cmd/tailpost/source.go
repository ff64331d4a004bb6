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
				Usage:     "put all of this database's keys and channels in Redis under NAME:",
				ArgsUsage: "[NAME]",
				Description: "Set it before the first event; it cannot be changed afterwards. " +
					"Give consumers the same Namespace.\nWithout a name, it prints the present one.",
				Action: operate(atMost(1), setNamespace),
			},
			{
				Name:   "renew",
				Usage:  "give a copy of a database an identity of its own",
				Flags:  []cli.Flag{yesFlag()},
				Action: operate(noArgs, renewSource),
			},
			{
				Name:      "retire",
				Usage:     "forget another database that used to feed the same streams, or to serve their groups",
				ArgsUsage: "SOURCE_ID",
				Description: "Exits 1, naming them, if it was not given other databases that may remember it; " +
					"it is safe to run again.",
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
		"Its relay will send every event above each stream's floor again.")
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
		c.say("This database is now source %s, and takes %s for another. "+
			"If that one is gone or has another Redis, run `%s`.", newID, oldID, shell.Line("tailpost source retire", oldID))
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
	return show(c, struct{}{}, func() { c.say("The relay will take in every row that it has never sequenced.") })
}
