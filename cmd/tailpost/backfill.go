package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/urfave/cli/v3"

	"github.com/tailpost/tailpost/internal/ops/action"
)

// defaultBackfillType tells a backfill's events from those that say what has happened.
const defaultBackfillType = "snapshot"

func backfillCommand() *cli.Command {
	return &cli.Command{
		Name:      "backfill",
		Usage:     "write an event for each row that a table has already",
		ArgsUsage: "STREAM",
		Description: "Each event takes its place among the row's live events, so give it the same stream and key as those.\n" +
			"The table stays in use, and the command slows down when a group falls behind. If it is stopped,\n" +
			"the same command goes on from where it was.\n\n" +
			"  tailpost backfill orders --table orders --key id --group search",
		Flags: []cli.Flag{
			&cli.StringFlag{Name: "table", Usage: "the `TABLE` to read, which must have a primary key"},
			&cli.StringFlag{Name: "key", Usage: "the `COLUMN` that is each event's key, or an SQL expression"},
			&cli.StringFlag{Name: "type", Value: defaultBackfillType, Usage: "the events' `TYPE`"},
			&cli.StringFlag{Name: "payload", Usage: "an `SQL` expression for the payload (default: the row as JSON)"},
			&cli.StringFlag{Name: "where", Usage: "only the rows for which this `SQL` condition holds"},
			&cli.StringFlag{Name: "group", Usage: "have the kit's groups skip the events, but for this `GROUP`"},
			&cli.BoolFlag{Name: "restart", Usage: "start from the first row, even if an earlier run was stopped"},
			dryRunFlag(),
			yesFlag(),
		},
		Action: operate(exactly(1), backfill),
	}
}

type backfilled struct {
	Stream string `json:"stream"`
	Table  string `json:"table"`
	Group  string `json:"group"`
	Events int64  `json:"events"`
}

func backfill(ctx context.Context, c *call, a action.Admin) error {
	// An empty variable in a script would otherwise send the events to every group.
	if c.IsSet("group") && c.String("group") == "" {
		return errors.New("--group is empty: name a group, or leave the flag out to reach them all")
	}
	counting := c.startProgress("counting")
	plan, err := a.PlanBackfill(ctx, action.BackfillRequest{
		Stream:  c.Args().First(),
		Table:   strings.TrimSpace(c.String("table")),
		Key:     strings.TrimSpace(c.String("key")),
		Type:    c.String("type"),
		Payload: strings.TrimSpace(c.String("payload")),
		Where:   strings.TrimSpace(c.String("where")),
		Group:   c.String("group"),
		Restart: c.Bool("restart"),
	})
	counting.stop()
	if err != nil {
		return err
	}

	c.tellAudience(plan)
	if !plan.EarlierBegan.IsZero() {
		c.tell("This goes on with the run that began at %s, and has written %d event(s). To start again, add --restart.",
			plan.EarlierBegan.Local().Format(time.DateTime+" MST"), plan.Earlier)
	}
	events := fmt.Sprintf("%d event(s) from %s", plan.Rows, plan.Table)
	if c.Bool("dry-run") {
		return show(c, plan, func() {
			c.say("%s would be written to stream %q.", events, plan.Stream)
			c.saySample(plan.Sample)
		})
	}
	if plan.Group == "" {
		if err := c.confirm(ctx, "%s will be written to stream %q.", events, plan.Stream); err != nil {
			return err
		}
	}

	bar := newProgressBar(plan.Earlier, plan.Earlier+plan.Rows)
	written, err := a.Backfill(ctx, plan, bar.update)
	bar.clear()
	if err != nil {
		return err
	}
	result := backfilled{Stream: plan.Stream, Table: plan.Table, Group: plan.Group, Events: written}
	return show(c, result, func() {
		c.say("Wrote %d event(s). `tailpost wait --stream` tells when they have been applied.", written)
	})
}

// tellAudience says who will get the events.
func (c *call) tellAudience(plan action.Backfill) {
	withoutTarget := func(groups []string) string {
		isTarget := func(name string) bool { return name == plan.Group }
		return strings.Join(slices.DeleteFunc(slices.Clone(groups), isTarget), ", ")
	}
	others := withoutTarget(plan.Groups)
	plainOthers := withoutTarget(plan.PlainGroups)

	if plan.Group == "" {
		c.tell("Every group of the stream will be given the events: %s. One that has no route for their type will stop "+
			"at them. To reach only one, give --group.", cmp.Or(others, "it has none yet"))
	} else if others != "" {
		c.tell("The stream's other groups skip the events if they use the kit or `tailpost push`: %s.", others)
	}
	if plan.Group != "" && plainOthers != "" {
		c.tell("Warning: other clients seem to read these groups, and will get the events: %s.", plainOthers)
	}
	if plan.Publishes {
		c.tell("Warning: the stream also publishes, so its subscribers will get the events.")
	}
}

func (c *call) saySample(sample *action.SampleEvent) {
	if sample == nil {
		return
	}
	c.say("The first would be:")
	c.say("  key      %s", sample.Key)
	c.say("  type     %s", sample.Type)
	c.say("  payload  %.2000s", sample.Payload)
}
