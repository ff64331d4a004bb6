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

type sourceRef struct {
	Source string `json:"source"`
}

func sourceCommand() *cli.Command {
	return &cli.Command{
		Name: "source", Usage: "give a database a namespace, or deal with one that was copied, merged or retired",
		Commands: []*cli.Command{
			{
				Name: "namespace", Usage: "put all of this database's keys and channels in Redis under NAME:", ArgsUsage: "[NAME]",
				Description: "Set it before the first event; it cannot be changed afterwards. Give consumers the same Namespace.\nWithout a name, it prints the present one.",
				Action:      operate(0, 1, setNamespace),
			},
			{
				Name: "renew", Usage: "give a copy of a database an identity of its own", Flags: []cli.Flag{yesFlag()},
				Action: operate(0, 0, renewSource),
			},
			{
				Name: "retire", Usage: "forget another database that used to feed the same streams, or to serve their groups",
				ArgsUsage:   "SOURCE_ID",
				Description: "Exits 1, naming them, if it was not given other databases that may remember it; it is safe to run again.",
				Flags:       []cli.Flag{dryRunFlag(), yesFlag()},
				Action:      operate(1, 1, retireSource),
			},
			{
				Name: "rescan", Usage: "publish outbox rows that were copied in from another database",
				Action: operate(0, 0, func(ctx context.Context, c *call, a action.Admin) error {
					if err := batchlog.Rescan(ctx, a.DB); err != nil {
						return err
					}
					return show(c, struct{}{}, func(struct{}) { c.say("The relay will take in every row that it has never sequenced.") })
				}),
			},
		},
	}
}

func renewSource(ctx context.Context, c *call, a action.Admin) error {
	old, err := a.SourceID(ctx)
	if err != nil {
		return err
	}
	const question = "This database will become a new source. Its relay will send every event above each stream's floor again."
	if err := c.confirm(ctx, question); err != nil {
		return err
	}
	source, err := a.RenewSource(ctx)
	if err != nil {
		return err
	}
	return show(c, sourceRef{source}, func(s sourceRef) {
		c.say("This database is now source %s, and takes %s for another. If that one is gone or has another Redis, run `%s`.",
			s.Source, old, shell.Line("tailpost source retire", old))
	})
}

func retireSource(ctx context.Context, c *call, a action.Admin) error {
	plan, err := a.PlanRetirement(ctx, c.Args().First())
	if err != nil {
		return err
	}
	plan.DryRun = c.Bool("dry-run")
	what := fmt.Sprintf("%q, a source of %d stream(s) and the database of %d group(s)", plan.Source, len(plan.Streams), plan.Groups)
	var result string
	switch {
	case len(plan.Streams) == 0 && plan.Groups == 0:
		result = fmt.Sprintf("Nothing here knows of %q: it has been retired already, or the id is mistyped.", plan.Source)
	case plan.DryRun:
		result = fmt.Sprintf("This would forget %s.", what)
	default:
		const question = "This forgets %s. No command will ask for it again, so what it has stored stays there. " +
			"If its relay runs again, it will send its events again."
		if err := c.confirm(ctx, question, what); err != nil {
			return err
		}
		if err := a.Retire(ctx, plan); err != nil {
			return fmt.Errorf("%w. Run it again to finish", err)
		}
		result = fmt.Sprintf("Retired source %s.", plan.Source)
	}
	if err := show(c, plan, func(action.Retirement) { c.say("%s", result) }); err != nil {
		return err
	}
	return c.tellGaps(plan.Gaps)
}

type namespaceRef struct {
	Namespace wire.Namespace `json:"namespace"`
}

func setNamespace(ctx context.Context, c *call, a action.Admin) error {
	ref := namespaceRef{a.Redis.Namespace}
	if c.NArg() > 0 {
		ref.Namespace = wire.Namespace(strings.TrimSuffix(c.Args().First(), ":"))
		if err := a.SetNamespace(ctx, ref.Namespace); err != nil {
			return err
		}
	}
	return show(c, ref, func(r namespaceRef) {
		c.say("The namespace is %q, so the stream \"orders\" is the Redis key %q.", r.Namespace, r.Namespace.Key("orders"))
	})
}
