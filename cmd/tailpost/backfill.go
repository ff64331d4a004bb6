package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/urfave/cli/v3"

	"github.com/tailpost/tailpost/internal/ops/action"
	"github.com/tailpost/tailpost/internal/support/shell"
)

// defaultBackfillType tells a backfill's events from those that say what has happened.
const defaultBackfillType = "snapshot"

func backfillCommand() *cli.Command {
	return &cli.Command{
		Name:      "backfill",
		Usage:     "write an event for each existing row of a table",
		ArgsUsage: "STREAM",
		Description: "Use it to give a new consumer the data that existed before it did. Use the same stream and key as\n" +
			"your service uses for the row, so that each event is in order with the row's live events.\n\n" +
			"The table stays in use meanwhile. The command slows down when a group falls behind.\n" +
			"If it is interrupted, run the same command again to continue where it stopped.\n\n" +
			"  tailpost backfill orders --table orders --key id --group search",
		Flags: []cli.Flag{
			&cli.StringFlag{Name: "table", Usage: "the `TABLE` to read, which must have a primary key"},
			&cli.StringFlag{Name: "key", Usage: "the `COLUMN` or SQL expression that gives each event its key"},
			&cli.StringFlag{Name: "type", Value: defaultBackfillType, Usage: "the events' `TYPE`"},
			&cli.StringFlag{Name: "payload", Usage: "an `SQL` expression for the payload (default: the row as JSON)"},
			&cli.StringFlag{Name: "headers", Usage: "an `SQL` expression for the headers, like jsonb_build_object('tenant', tenant)"},
			&cli.StringFlag{Name: "where", Usage: "read only the rows that match this `SQL` condition"},
			&cli.StringFlag{
				Name:  "group",
				Usage: "address the events to this `GROUP`; other groups skip them if they use consumerkit or push",
			},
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
		Headers: strings.TrimSpace(c.String("headers")),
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
		c.tell("Continuing the run that began at %s and has written %d event(s). To start again, add --restart.",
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
		c.say("Wrote %d event(s). To wait until they have been applied, run `%s`.", written, suggestWait(plan))
	})
}

// suggestWait returns the command line that waits for the groups that get a backfill's events.
func suggestWait(plan action.Backfill) string {
	line := "tailpost wait" + shell.Flag("stream", plan.Stream)
	if plan.Group != "" {
		line += shell.Flag("group", plan.Group)
	}
	return line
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
		c.tell("Every group of the stream will be given the events: %s. A group with no handler for their type will "+
			"stop at them. To reach only one group, give --group.", cmp.Or(others, "it has none yet"))
	} else if others != "" {
		c.tell("The stream's other groups skip the events if they use consumerkit or `tailpost push`: %s.", others)
	}
	if plan.Group != "" && plainOthers != "" {
		c.tell("Warning: other clients seem to read these groups, and will get the events: %s.", plainOthers)
	}
	if plan.Publishes {
		c.tell("Warning: the stream also publishes to Pub/Sub, so its subscribers will get the events.")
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
	for _, name := range slices.Sorted(maps.Keys(sample.Headers)) {
		c.say("  header   %s: %s", name, sample.Headers[name])
	}
}
