package main

import (
	"context"
	"errors"
	"os"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/urfave/cli/v3"

	"github.com/tailpost/tailpost/cmd/tailpost/internal/render"
	"github.com/tailpost/tailpost/internal/ops/status"
	"github.com/tailpost/tailpost/internal/source/catalog"
	"github.com/tailpost/tailpost/internal/support/pause"
)

func setStreamCommand() *cli.Command {
	return &cli.Command{
		Name:      "set",
		Usage:     "change a stream's settings, without restarting the relay",
		ArgsUsage: "NAME",
		Description: "Two changes take effect only after every group has handled the entries that are in the stream: a\n" +
			"change of --shards, and a change to --mode pubsub. The command waits until then, and shows which\n" +
			"groups it is waiting for. Interrupting the command does not undo the change.",
		Flags: []cli.Flag{
			&cli.StringFlag{Name: "max-len", Usage: "hold at most `N` entries in each shard (initially 1000000)"},
			&cli.StringFlag{Name: "keep", Usage: "keep acknowledged entries in Redis for this `TIME` (initially 1h)"},
			&cli.StringFlag{
				Name: "on-full",
				Usage: "`hold|trim`: when the stream is full, hold keeps new events in Postgres, " +
					"and trim drops the oldest entries even if they are unread (initially hold)",
			},
			&cli.StringFlag{Name: "shards", Usage: "split the stream by key into `N` Redis keys, up to 256 (initially 1)"},
			&cli.StringFlag{Name: "mode", Usage: "`stream|pubsub|both`: where events go (initially stream)"},
			&cli.BoolFlag{Name: "no-wait", Usage: "return at once, without waiting for the change to take effect"},
		},
		// Settings live in Postgres, so it needs no Redis.
		Action: run(exactly(1), setStream),
	}
}

func setStream(ctx context.Context, c *call) error {
	change, err := changeFromFlags(c)
	if err != nil {
		return err
	}
	db, err := c.openCheckedDatabase(ctx)
	if err != nil {
		return err
	}
	name := c.Args().First()
	c.tellIfNewStream(ctx, db, name)
	if err := catalog.Set(ctx, db, name, change); err != nil {
		return err
	}

	mayChangeKeys := change.Shards != nil || change.Mode != nil
	if mayChangeKeys && !c.Bool("no-wait") {
		if err := awaitNewKeys(ctx, c, db, name); err != nil {
			return err
		}
	}

	state, err := catalog.Load(ctx, db)
	if err != nil {
		return err
	}
	settings := status.NewSettings(state.Settings.Of(name))
	return show(c, settings, func() { render.Settings(os.Stdout, []*status.Stream{{Name: name, Settings: settings}}) })
}

func changeFromFlags(c *call) (catalog.Change, error) {
	maxLen, maxLenErr := flagValue(c, "max-len", parseCount)
	keep, keepErr := flagValue(c, "keep", parseDuration)
	onFull, onFullErr := flagValue(c, "on-full", parseWord)
	shards, shardsErr := flagValue(c, "shards", parseCount)
	mode, modeErr := flagValue(c, "mode", parseWord)
	if err := errors.Join(maxLenErr, keepErr, onFullErr, shardsErr, modeErr); err != nil {
		return catalog.Change{}, err
	}
	change := catalog.Change{MaxLen: maxLen, Keep: keep, OnFull: onFull, Shards: shards, Mode: mode}
	if change == (catalog.Change{}) {
		return catalog.Change{}, errors.New("nothing to set: give --max-len, --keep, --on-full, --shards or --mode")
	}
	return change, nil
}

// awaitNewKeys waits until the relay has moved the stream to the Redis keys that its settings ask for. Meanwhile it
// says what the relay is waiting for.
func awaitNewKeys(ctx context.Context, c *call, db *pgxpool.Pool, name string) error {
	lastCause := ""
	for {
		settled, cause, err := status.Settled(ctx, db, name)
		if ctx.Err() != nil {
			return errors.New("stopped waiting; the change still stands, and `tailpost status` shows how it goes")
		}
		if err != nil {
			return err
		}
		if settled {
			return nil
		}

		worker, err := catalog.Worker(ctx, db)
		if err == nil && worker == "" {
			c.tell("No relay is working. The change takes effect when one does.")
			return nil
		}
		if cause != "" && cause != lastCause {
			c.tell("Waiting: %s.", cause)
			lastCause = cause
		}
		pause.For(ctx, 200*time.Millisecond)
	}
}
