package main

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/urfave/cli/v3"

	"github.com/tailpost/tailpost/cmd/tailpost/internal/render"
	"github.com/tailpost/tailpost/internal/ops/action"
	"github.com/tailpost/tailpost/internal/ops/status"
	"github.com/tailpost/tailpost/internal/support/pause"
)

type groupRef struct {
	Stream string `json:"stream"`
	Group  string `json:"group"`
}

func groupCommand() *cli.Command {
	return &cli.Command{
		Name: "group", Usage: "list, create, pause or drop consumer groups",
		Commands: []*cli.Command{
			{Name: "list", Usage: "list the groups of all streams, or of one", ArgsUsage: "[STREAM]", Action: operate(0, 1, listGroups)},
			{
				Name: "create", Usage: "keep a stream's entries for a group that is not deployed yet", ArgsUsage: "STREAM GROUP",
				Flags:  []cli.Flag{&cli.StringFlag{Name: "from", Usage: "skip the events written before `now|TIME`, also after a refill (default: skip none)"}, yesFlag()},
				Action: operate(2, 2, createGroup),
			},
			{
				Name: "pause", Usage: "stop a group from starting events; they wait in the stream", ArgsUsage: "STREAM GROUP",
				Description: "Takes effect within 2 s. Exits 1 if a running program would ignore it.",
				Action:      operate(2, 2, func(ctx context.Context, c *call, a action.Admin) error { return pauseGroup(ctx, c, a, true) }),
			},
			{
				Name: "resume", Usage: "let a paused group go on", ArgsUsage: "STREAM GROUP",
				Action: operate(2, 2, func(ctx context.Context, c *call, a action.Admin) error { return pauseGroup(ctx, c, a, false) }),
			},
			{
				Name: "drop", Usage: "stop keeping entries for a group that has been retired", ArgsUsage: "STREAM GROUP",
				Description: "It refuses unless it is given every source of the stream and, with --purge, the group's databases.",
				Flags: []cli.Flag{
					&cli.BoolFlag{Name: "purge", Usage: "also delete its processed ids, dead letters and parked events, even if it has been dropped already"},
					dryRunFlag(), yesFlag(),
				},
				Action: operate(2, 2, dropGroup),
			},
		},
	}
}

func listGroups(ctx context.Context, c *call, a action.Admin) error {
	all, err := readStatus(ctx, c, a)
	if err != nil {
		return err
	}
	if c.NArg() > 0 {
		s, err := streamIn(all, c.Args().First())
		if err != nil {
			return err
		}
		all.Streams = []*status.Stream{s}
	}
	type row struct {
		Stream string `json:"stream"`
		*status.Group
	}
	rows := []row{}
	for _, s := range all.Streams {
		for _, g := range s.Groups {
			rows = append(rows, row{s.Name, g})
		}
	}
	return show(c, rows, func([]row) { render.Groups(os.Stdout, all.Streams) })
}

func createGroup(ctx context.Context, c *call, a action.Admin) error {
	g := groupRef{c.Args().Get(0), c.Args().Get(1)}
	start, err := flagValue(c, "from", func(text string) (time.Time, error) {
		if strings.EqualFold(text, "now") {
			return a.Now(ctx)
		}
		return parseMoment(-1)(text)
	})
	if err != nil {
		return err
	}
	c.tellIfNew(ctx, a.DB, g.Stream)
	if start != nil {
		if err := confirmSkipping(ctx, c, a, g, *start); err != nil {
			return err
		}
	}
	if err := a.CreateGroup(ctx, g.Stream, g.Group, start); err != nil {
		return err
	}
	err = show(c, g, func(g groupRef) {
		c.say("Stream %q keeps its entries until group %q has acknowledged them.", g.Stream, g.Group)
		if start != nil {
			c.say("The kit skips the events written before %s. Other clients get them.", start.Format(time.RFC3339Nano))
		}
	})
	if err != nil || start == nil {
		return err
	}
	return tellIfIgnored(ctx, c, a)
}

// confirmSkipping asks before a new start makes a group that exists skip events.
func confirmSkipping(ctx context.Context, c *call, a action.Admin, ref groupRef, start time.Time) error {
	all, err := readStatus(ctx, c, a)
	if err != nil {
		return err
	}
	s := all.Stream(ref.Stream)
	if s == nil || s.Group(ref.Group) == nil {
		return nil
	}
	g := s.Group(ref.Group)
	unfinished := g.Lag + g.Pending + s.Backlog
	if unfinished == 0 || !g.Start.Before(start) {
		return nil
	}
	return c.confirm(ctx, "Group %q exists, and will skip those of its %d unfinished event(s) that were written earlier.", g.Name, unfinished)
}

func pauseGroup(ctx context.Context, c *call, a action.Admin, paused bool) error {
	s, g, err := findGroup(ctx, c, a)
	if err == nil {
		err = a.Pause(ctx, s.Name, g.Name, paused)
	}
	if err != nil {
		return err
	}
	if !paused {
		return show(c, groupRef{s.Name, g.Name}, func(g groupRef) { c.say("Resumed group %q of stream %q.", g.Group, g.Stream) })
	}
	err = show(c, groupRef{s.Name, g.Name}, func(g groupRef) {
		c.say("Paused group %q of stream %q. Its events wait, and a stream that fills up holds its other groups too.", g.Group, g.Stream)
	})
	return cmp.Or(err, tellIfIgnored(ctx, c, a))
}

// tellIfIgnored looks again for a while: a consumer that has just started or stopped has no report either.
func tellIfIgnored(ctx context.Context, c *call, a action.Admin) error {
	_, g, err := findGroup(ctx, c, a)
	for looks := 0; err == nil && g.NotInForce != "" && looks < 8 && pause.For(ctx, 500*time.Millisecond); looks++ {
		_, g, err = findGroup(ctx, c, a)
	}
	if err == nil && g.NotInForce != "" {
		c.tell("It is stored, but not in force: %s.", g.NotInForce)
		return errTrouble
	}
	return err
}

// findGroup looks up the command's two arguments.
func findGroup(ctx context.Context, c *call, a action.Admin) (*status.Stream, *status.Group, error) {
	s, err := findStream(ctx, c, a)
	if err != nil {
		return nil, nil, err
	}
	if g := s.Group(c.Args().Get(1)); g != nil {
		return s, g, nil
	}
	return nil, nil, fmt.Errorf("stream %q has no group %q: see `tailpost group list`", s.Name, c.Args().Get(1))
}

func dropGroup(ctx context.Context, c *call, a action.Admin) error {
	plan, err := slowly(c, "counting", func() (action.GroupDrop, error) {
		return a.PlanGroupDrop(ctx, c.Args().Get(0), c.Args().Get(1), c.Bool("purge"))
	})
	if err != nil {
		return err
	}
	if plan.Consumers > 0 {
		c.tell("%d consumer(s) were running in the last 30 seconds. One that still is will create the group again.", plan.Consumers)
	}
	loss := describeGroupDrop(plan)
	plan.DryRun = c.Bool("dry-run")
	if plan.DryRun {
		return show(c, plan, func(action.GroupDrop) { c.say("Nothing was done. Without --dry-run: %s", loss) })
	}

	if err := c.confirm(ctx, "%s", loss); err != nil {
		return err
	}
	if err := c.doInSteps("dropping", func(func(float64)) error { return a.DropGroup(ctx, plan) }); err != nil {
		return fmt.Errorf("%w. Run it again to finish", err)
	}
	return show(c, plan, func(d action.GroupDrop) { c.say("Dropped group %q of stream %q.", d.Group, d.Stream) })
}

func describeGroupDrop(plan action.GroupDrop) string {
	loss := fmt.Sprintf("Group %q will never get the %d event(s) that it has yet to acknowledge, nor later ones.",
		plan.Group, plan.Unacknowledged)
	if plan.Purge {
		loss += fmt.Sprintf(" Its %d processed id(s), dead letter(s) and parked event(s) will be deleted, "+
			"so under this name it would apply events again.", plan.Stored)
	}
	if len(plan.Forgotten) > 0 {
		loss += fmt.Sprintf(" What it has stored in database %s stays there, and no command will ask for that database on its account: "+
			"to delete it, add --purge and --consumer-database-url.", strings.Join(plan.Forgotten, " and "))
	}
	return loss
}
