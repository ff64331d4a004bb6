package main

import (
	"context"
	"fmt"

	"github.com/urfave/cli/v3"

	"github.com/tailpost/tailpost/internal/admin"
)

type groupRef struct {
	Stream string `json:"stream"`
	Group  string `json:"group"`
}

func groupCommand() *cli.Command {
	return &cli.Command{
		Name: "group", Usage: "create or drop a consumer group",
		Commands: []*cli.Command{
			{
				Name: "create", Usage: "keep a stream's entries for a group that is not deployed yet", ArgsUsage: "STREAM GROUP",
				Action: operate(2, 2, func(ctx context.Context, c *call, a admin.Admin) error {
					g := groupRef{c.Args().Get(0), c.Args().Get(1)}
					c.tellIfNew(ctx, a.DB, g.Stream)
					if err := a.CreateGroup(ctx, g.Stream, g.Group); err != nil {
						return err
					}
					return show(c, g, func(g groupRef) {
						c.say("Stream %q keeps its entries until group %q has acknowledged them.", g.Stream, g.Group)
					})
				}),
			},
			{
				Name: "drop", Usage: "stop keeping entries for a group that has been retired", ArgsUsage: "STREAM GROUP",
				Flags: []cli.Flag{yesFlag()}, Action: operate(2, 2, dropGroup),
			},
		},
	}
}

func dropGroup(ctx context.Context, c *call, a admin.Admin) error {
	s, err := findStream(ctx, c, a)
	if err != nil {
		return err
	}
	g := s.Group(c.Args().Get(1))
	if g == nil {
		return fmt.Errorf("stream %q has no group %q: see `tailpost status`", s.Name, c.Args().Get(1))
	}
	if g.Consumers > 0 {
		c.tell("%d consumer(s) were running in the last 30 seconds. One that still is will create the group again.", g.Consumers)
	}
	if err := c.confirm(ctx, "Group %q will never get the %d event(s) that it has yet to acknowledge.", g.Name, g.Lag+g.Pending+s.Backlog); err != nil {
		return err
	}
	if err := a.DropGroup(ctx, s.Name, g.Name); err != nil {
		return err
	}
	return show(c, groupRef{s.Name, g.Name}, func(g groupRef) { c.say("Dropped group %q of stream %q.", g.Group, g.Stream) })
}
