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

func groupCommand() *cli.Command {
	return &cli.Command{
		Name:  "group",
		Usage: "list, create, pause, recover or drop consumer groups",
		Commands: []*cli.Command{
			{
				Name:      "list",
				Usage:     "list the groups of every stream, or of one stream",
				ArgsUsage: "[STREAM]",
				Action:    operate(atMost(1), listGroups),
			},
			{
				Name:      "create",
				Usage:     "create a group before its consumers are deployed, so that the stream keeps entries for it",
				ArgsUsage: "STREAM GROUP",
				Flags: []cli.Flag{
					&cli.StringFlag{
						Name:  "from",
						Usage: "skip the events written before `now|TIME`, even after a refill (default: skip none)",
					},
					yesFlag(),
				},
				Action: operate(exactly(2), createGroup),
			},
			{
				Name:        "pause",
				Usage:       "stop a group from handling new events, which wait in the stream",
				ArgsUsage:   "STREAM GROUP",
				Description: "The pause takes effect within 2 s. Exits with 1 if a running consumer would ignore it.",
				Action:      operate(exactly(2), pauseGroup),
			},
			{
				Name:      "resume",
				Usage:     "let a paused group handle events again",
				ArgsUsage: "STREAM GROUP",
				Action:    operate(exactly(2), resumeGroup),
			},
			recoverGroupCommand(),
			dropGroupCommand(),
		},
	}
}

type groupRef struct {
	Stream string `json:"stream"`
	Group  string `json:"group"`
}

// groupArguments reads the arguments STREAM GROUP.
func groupArguments(c *call) groupRef {
	return groupRef{Stream: c.Args().Get(0), Group: c.Args().Get(1)}
}

func findGroup(ctx context.Context, c *call, a action.Admin, ref groupRef) (*status.Group, error) {
	stream, err := findStream(ctx, c, a, ref.Stream)
	if err != nil {
		return nil, err
	}
	group := stream.Group(ref.Group)
	if group == nil {
		return nil, fmt.Errorf("stream %q has no group %q: see `tailpost group list`", ref.Stream, ref.Group)
	}
	return group, nil
}

func listGroups(ctx context.Context, c *call, a action.Admin) error {
	current, err := readStatus(ctx, c, a)
	if err != nil {
		return err
	}
	streams := current.Streams
	if c.NArg() > 0 {
		only, err := streamIn(current, c.Args().First())
		if err != nil {
			return err
		}
		streams = []*status.Stream{only}
	}

	type row struct {
		Stream string `json:"stream"`
		*status.Group
	}
	rows := []row{}
	for _, stream := range streams {
		for _, group := range stream.Groups {
			rows = append(rows, row{Stream: stream.Name, Group: group})
		}
	}
	return show(c, rows, func() { render.Groups(os.Stdout, streams) })
}

func createGroup(ctx context.Context, c *call, a action.Admin) error {
	ref := groupArguments(c)
	parseStart := func(text string) (time.Time, error) {
		if strings.EqualFold(text, "now") {
			return a.Now(ctx)
		}
		return parsePastTime(text)
	}
	start, err := flagValue(c, "from", parseStart)
	if err != nil {
		return err
	}
	c.tellIfNewStream(ctx, a.DB, ref.Stream)
	if start != nil {
		if err := confirmSkipping(ctx, c, a, ref, *start); err != nil {
			return err
		}
	}

	if err := a.CreateGroup(ctx, ref.Stream, ref.Group, start); err != nil {
		return err
	}
	err = show(c, ref, func() {
		c.say("Stream %q keeps its entries until group %q has acknowledged them.", ref.Stream, ref.Group)
		if start != nil {
			c.say("Consumers that use consumerkit or push skip the events written before %s. Plain Redis clients get them.",
				start.Format(time.RFC3339Nano))
		}
	})
	if err != nil || start == nil {
		return err
	}
	return checkInForce(ctx, c, a, ref)
}

// confirmSkipping asks before a later start makes a group that exists skip events.
func confirmSkipping(ctx context.Context, c *call, a action.Admin, ref groupRef, start time.Time) error {
	current, err := readStatus(ctx, c, a)
	if err != nil {
		return err
	}
	stream := current.Stream(ref.Stream)
	if stream == nil {
		return nil
	}
	group := stream.Group(ref.Group)
	if group == nil {
		return nil
	}
	unfinished := group.Lag + group.Pending + stream.Backlog
	if unfinished == 0 || !start.After(group.Start) {
		return nil
	}
	return c.confirm(ctx, "Group %q exists, and will skip those of its %d unfinished event(s) that were written earlier.",
		group.Name, unfinished)
}

func pauseGroup(ctx context.Context, c *call, a action.Admin) error {
	ref := groupArguments(c)
	if err := setPaused(ctx, c, a, ref, true); err != nil {
		return err
	}
	showErr := show(c, ref, func() {
		c.say("Paused group %q of stream %q. Its events wait. If the stream fills up, its other groups have to wait too.",
			ref.Group, ref.Stream)
	})
	checkErr := checkInForce(ctx, c, a, ref)
	return cmp.Or(showErr, checkErr)
}

func resumeGroup(ctx context.Context, c *call, a action.Admin) error {
	ref := groupArguments(c)
	if err := setPaused(ctx, c, a, ref, false); err != nil {
		return err
	}
	return show(c, ref, func() { c.say("Resumed group %q of stream %q.", ref.Group, ref.Stream) })
}

// setPaused refuses a group that does not exist, or a mistyped name would seem to have stopped something.
func setPaused(ctx context.Context, c *call, a action.Admin, ref groupRef, paused bool) error {
	if _, err := findGroup(ctx, c, a, ref); err != nil {
		return err
	}
	return a.Pause(ctx, ref.Stream, ref.Group, paused)
}

// checkInForce returns errTrouble if a running consumer ignores the group's pause or start. Such a consumer shows by
// sending no reports. One that has just started or stopped has none either, so this looks again for four seconds.
func checkInForce(ctx context.Context, c *call, a action.Admin, ref groupRef) error {
	const mostLooks = 9
	var reason string
	for look := 1; look <= mostLooks; look++ {
		group, err := findGroup(ctx, c, a, ref)
		if err != nil {
			return err
		}
		reason = group.NotInForce
		if reason == "" {
			return nil
		}
		if look < mostLooks {
			pause.For(ctx, 500*time.Millisecond)
		}
		if ctx.Err() != nil {
			break
		}
	}
	c.tell("The change is stored, but not in force: %s.", reason)
	return errTrouble
}
