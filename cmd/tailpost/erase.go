package main

import (
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/urfave/cli/v3"

	"github.com/tailpost/tailpost/cmd/tailpost/internal/render"
	"github.com/tailpost/tailpost/internal/ops/action"
	"github.com/tailpost/tailpost/internal/ops/status"
	"github.com/tailpost/tailpost/internal/wire"
)

func eraseCommand() *cli.Command {
	return &cli.Command{
		Name:  "erase",
		Usage: "remove every event of a key, wherever Tailpost keeps it",
		Description: "Use it to delete someone's data on request. First stop your services from writing events with\n" +
			"the key. If a group has not handled an erased event yet, it never will.\n\n" +
			"If the command cannot reach a source or a consumer's database, it erases everywhere else, names\n" +
			"that database, and exits with 1. It is safe to run again.",
		Flags: []cli.Flag{
			&cli.StringFlag{Name: "key", Usage: "the `KEY`"},
			&cli.StringFlag{Name: "stream", Usage: "erase only from the stream `NAME`"},
			dryRunFlag(),
			yesFlag(),
		},
		Action: operate(noArgs, erase),
	}
}

func erase(ctx context.Context, c *call, a action.Admin) error {
	key := c.String("key")
	if key == "" {
		return errors.New("which key? Give --key KEY")
	}
	var scope status.Scope
	if stream := c.String("stream"); stream != "" {
		if err := wire.CheckText("stream", stream, wire.MaxName); err != nil {
			return err
		}
		scope.Streams = []string{stream}
		c.tellIfNewStream(ctx, a.DB, stream)
	}
	reach, err := a.Reach(ctx, scope)
	if err != nil {
		return err
	}
	dryRun := c.Bool("dry-run")
	if !dryRun {
		if err := confirmErasure(ctx, c, reach.Gaps); err != nil {
			return err
		}
	}

	searching := c.startProgress("searching")
	erasure, err := a.Erase(ctx, key, scope, dryRun, searching.set)
	searching.stop()
	if err != nil && dryRun {
		return err
	}
	if err != nil {
		return fmt.Errorf("%w. Some events may have been erased: run it again", err)
	}
	if err := show(c, erasure, func() { render.Erasure(os.Stdout, erasure) }); err != nil {
		return err
	}
	return troubleIf(!erasure.Complete())
}

func confirmErasure(ctx context.Context, c *call, gaps []status.Gap) error {
	for _, line := range status.Describe(gaps) {
		c.tell("This will not reach %s.", line)
	}
	where := "every stream of this database"
	if stream := c.String("stream"); stream != "" {
		where = fmt.Sprintf("stream %q", stream)
	}
	return c.confirm(ctx,
		"Every event with the key %q in %s will be deleted permanently, whichever source wrote it, handled or not.",
		c.String("key"), where)
}
