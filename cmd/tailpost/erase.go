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
		Name: "erase", Usage: "remove every event of a key, wherever Tailpost keeps it",
		Description: "An event that a group has yet to handle is never handled. Stop writing the key first. It erases what it\n" +
			"can reach, and exits 1 naming any source or consumer database that it cannot; it is safe to run again.",
		Flags: []cli.Flag{
			&cli.StringFlag{Name: "key", Usage: "the `KEY`"},
			&cli.StringFlag{Name: "stream", Usage: "only in the stream `NAME`"},
			dryRunFlag(), yesFlag(),
		},
		Action: operate(0, 0, erase),
	}
}

func erase(ctx context.Context, c *call, a action.Admin) error {
	key, stream := c.String("key"), c.String("stream")
	if key == "" {
		return errors.New("which key? Give --key KEY")
	}
	var scope status.Scope
	where := "every stream of this database"
	if stream != "" {
		if err := wire.CheckText("stream", stream, wire.MaxName); err != nil {
			return err
		}
		scope.Streams = []string{stream}
		where = fmt.Sprintf("stream %q", stream)
		c.tellIfNew(ctx, a.DB, stream)
	}
	reach, err := a.Reach(ctx, scope)
	if err != nil {
		return err
	}
	dryRun := c.Bool("dry-run")
	if !dryRun {
		for _, line := range status.Describe(reach.Gaps) {
			c.tell("This will not reach %s.", line)
		}
		const question = "Every event with the key %q in %s will be deleted for good, whichever source wrote it, handled or not."
		if err := c.confirm(ctx, question, key, where); err != nil {
			return err
		}
	}

	erasure, err := inSteps(c, "searching", func(progress func(float64)) (action.Erasure, error) {
		return a.Erase(ctx, key, scope, dryRun, progress)
	})
	if err != nil && !dryRun {
		return fmt.Errorf("%w. Some events may have been erased: run it again", err)
	}
	if err != nil {
		return err
	}
	if err := show(c, erasure, func(e action.Erasure) { render.Erasure(os.Stdout, e) }); err != nil {
		return err
	}
	return troubleIf(!erasure.Complete())
}
