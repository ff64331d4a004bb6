package main

import (
	"context"
	"os"

	"github.com/urfave/cli/v3"

	"github.com/tailpost/tailpost/cmd/tailpost/internal/demo"
)

func demoCommand() *cli.Command {
	return &cli.Command{
		Name:  "demo",
		Usage: "watch a small shop bill each order exactly once while its servers fail",
		Description: "Starts a throwaway Postgres and Redis from the programs on this machine, and places orders.\n" +
			"Meanwhile it kills the relay, restores a consumer's database from an old backup, flushes Redis\n" +
			"and takes the bank down. Then it checks that nothing was lost or duplicated. It touches no other server.",
		Flags: []cli.Flag{
			&cli.BoolFlag{Name: "keep", Usage: "after the demo, keep everything running with live traffic until Ctrl-C"},
		},
		Action: run(noArgs, runDemo),
	}
}

func runDemo(ctx context.Context, c *call) error {
	story := os.Stdout
	if c.Bool("json") {
		story = os.Stderr
	}
	stack, err := demo.Start(ctx, story)
	if err != nil {
		return err
	}
	defer stack.Stop()

	tally, err := stack.Play(ctx)
	if err != nil {
		return err
	}
	err = show(c, tally, func() {
		c.say("")
		c.say("ledger lines lost in the restore %d, applied again %d", tally.LostInRestore, tally.AppliedAgain)
		c.say("committed %d, published %d, billed %d, lost %d, duplicated %d, dead %d",
			tally.Committed, tally.Published, tally.Billed, tally.Lost, tally.Duplicated, tally.Dead)
	})
	if err != nil || !tally.Agrees() {
		return errTrouble
	}
	if c.Bool("keep") {
		return stack.Linger(ctx)
	}
	return nil
}
