package main

import (
	"context"
	"fmt"
	"os"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/urfave/cli/v3"

	"github.com/tailpost/tailpost/cmd/tailpost/internal/render"
	"github.com/tailpost/tailpost/internal/ops/action"
	"github.com/tailpost/tailpost/internal/ops/status"
	"github.com/tailpost/tailpost/internal/source/catalog"
)

func streamCommand() *cli.Command {
	return &cli.Command{
		Name:  "stream",
		Usage: "list streams, change their settings or drop them",
		Commands: []*cli.Command{
			dropStreamsCommand(),
			setStreamCommand(),
			{
				Name:   "list",
				Usage:  "list the streams with their settings",
				Action: operate(noArgs, listStreams),
			},
			{
				Name:      "show",
				Usage:     "show one stream and its groups",
				ArgsUsage: "NAME",
				Action:    operate(exactly(1), showStream),
			},
		},
	}
}

func listStreams(ctx context.Context, c *call, a action.Admin) error {
	current, err := readStatus(ctx, c, a)
	if err != nil {
		return err
	}
	return show(c, current.Streams, func() { render.Settings(os.Stdout, current.Streams) })
}

func showStream(ctx context.Context, c *call, a action.Admin) error {
	stream, err := findStream(ctx, c, a, c.Args().First())
	if err != nil {
		return err
	}
	if err := show(c, stream, func() { render.Stream(os.Stdout, stream) }); err != nil {
		return err
	}
	return troubleIf(stream.State == status.Held)
}

func findStream(ctx context.Context, c *call, a action.Admin, name string) (*status.Stream, error) {
	current, err := readStatus(ctx, c, a)
	if err != nil {
		return nil, err
	}
	return streamIn(current, name)
}

func streamIn(current status.Status, name string) (*status.Stream, error) {
	stream := current.Stream(name)
	if stream == nil {
		return nil, fmt.Errorf("there is no stream %q: see `tailpost stream list`", name)
	}
	return stream, nil
}

// tellIfNewStream points out a likely typo. That is no error, because a stream needs no declaration.
func (c *call) tellIfNewStream(ctx context.Context, db *pgxpool.Pool, name string) {
	state, err := catalog.Load(ctx, db)
	if err != nil {
		return // This is only a hint.
	}
	_, hasSettings := state.Settings[name]
	if !hasSettings && len(status.LanesOf(state, name)) == 0 {
		c.tell("No relay has seen a stream %q yet.", name)
	}
}
