package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/urfave/cli/v3"

	"github.com/tailpost/tailpost/cmd/tailpost/internal/render"
	"github.com/tailpost/tailpost/internal/ops/action"
	"github.com/tailpost/tailpost/internal/ops/status"
	"github.com/tailpost/tailpost/internal/source/catalog"
	"github.com/tailpost/tailpost/internal/support/pause"
)

func streamCommand() *cli.Command {
	return &cli.Command{
		Name: "stream", Usage: "list streams, change their settings or drop them",
		Commands: []*cli.Command{
			dropStreamsCommand(),
			{
				Name: "set", Usage: "change a stream's settings; relays apply them live", ArgsUsage: "NAME",
				Description: "A change of --shards, or to --mode pubsub, takes effect once every group has drained the stream.\n" +
					"The command waits for that and says for whom. Interrupting it does not undo the change.",
				Flags: []cli.Flag{
					&cli.StringFlag{Name: "max-len", Usage: "hold at most `N` entries in each shard (initially 1000000)"},
					&cli.StringFlag{Name: "keep", Usage: "keep acknowledged entries in Redis for this `TIME` (initially 1h)"},
					&cli.StringFlag{Name: "on-full", Usage: "`hold|trim`: let new events wait in Postgres, or drop the oldest entries even if unread (initially hold)"},
					&cli.StringFlag{Name: "shards", Usage: "split the stream by key into `N` Redis keys, up to 256 (initially 1)"},
					&cli.StringFlag{Name: "mode", Usage: "`stream|pubsub|both`: where events go (initially stream)"},
					&cli.BoolFlag{Name: "no-wait", Usage: "do not wait for the stream to drain"},
				},
				Action: run(1, 1, setStream),
			},
			{
				Name: "list", Usage: "list the streams with their settings",
				Action: operate(0, 0, func(ctx context.Context, c *call, a action.Admin) error {
					s, err := readStatus(ctx, c, a)
					if err != nil {
						return err
					}
					return show(c, s.Streams, func(streams []*status.Stream) { render.Settings(os.Stdout, streams) })
				}),
			},
			{
				Name: "show", Usage: "show one stream and its groups", ArgsUsage: "NAME",
				Action: operate(1, 1, func(ctx context.Context, c *call, a action.Admin) error {
					s, err := findStream(ctx, c, a)
					if err == nil {
						err = show(c, s, func(s *status.Stream) { render.Stream(os.Stdout, s) })
					}
					if err != nil {
						return err
					}
					return troubleIf(s.State == status.Held)
				}),
			},
		},
	}
}

// findStream looks up the command's first argument.
func findStream(ctx context.Context, c *call, a action.Admin) (*status.Stream, error) {
	all, err := readStatus(ctx, c, a)
	if err != nil {
		return nil, err
	}
	return streamIn(all, c.Args().First())
}

func streamIn(all status.Status, name string) (*status.Stream, error) {
	if s := all.Stream(name); s != nil {
		return s, nil
	}
	return nil, fmt.Errorf("there is no stream %q: see `tailpost stream list`", name)
}

// tellIfNew points out a likely typo. It is no error, because a stream needs no declaration.
func (c *call) tellIfNew(ctx context.Context, db *pgxpool.Pool, name string) {
	state, err := catalog.Load(ctx, db)
	_, set := state.Settings[name]
	if err == nil && !set && !slices.ContainsFunc(state.Lanes, func(l catalog.Lane) bool { return l.Stream == name }) {
		c.tell("No relay has seen a stream %q yet.", name)
	}
}

func setStream(ctx context.Context, c *call) error {
	var change catalog.Change
	var errs [5]error
	change.MaxLen, errs[0] = flagValue(c, "max-len", parseCount)
	change.Keep, errs[1] = flagValue(c, "keep", parseDuration)
	change.OnFull, errs[2] = flagValue(c, "on-full", parseWord)
	change.Shards, errs[3] = flagValue(c, "shards", parseCount)
	change.Mode, errs[4] = flagValue(c, "mode", parseWord)
	if err := errors.Join(errs[:]...); err != nil {
		return err
	}
	if change == (catalog.Change{}) {
		return errors.New("nothing to set: give --max-len, --keep, --on-full, --shards or --mode")
	}

	name := c.Args().First()
	db, err := c.database(ctx)
	if err == nil {
		err = reachable(ctx, db)
	}
	if err == nil {
		c.tellIfNew(ctx, db, name)
		err = catalog.Set(ctx, db, name, change)
	}
	if err == nil && (change.Shards != nil || change.Mode != nil) && !c.Bool("no-wait") {
		err = awaitLayout(ctx, c, db, name)
	}
	if err != nil {
		return err
	}
	state, err := catalog.Load(ctx, db)
	if err != nil {
		return err
	}
	return show(c, status.NewSettings(state.Settings.Of(name)), func(s status.Settings) {
		render.Settings(os.Stdout, []*status.Stream{{Name: name, Settings: s}})
	})
}

func awaitLayout(ctx context.Context, c *call, db *pgxpool.Pool, name string) error {
	said := ""
	for wait := time.Duration(0); pause.For(ctx, wait); wait = 200 * time.Millisecond {
		settled, cause, err := status.Settled(ctx, db, name)
		if ctx.Err() != nil {
			break
		} else if err != nil || settled {
			return err
		}
		if worker, err := catalog.Worker(ctx, db); err == nil && worker == "" {
			c.tell("No relay is working. The change takes effect when one does.")
			return nil
		}
		if cause != "" && cause != said {
			said = cause
			c.tell("Waiting: %s.", cause)
		}
	}
	return errors.New("stopped waiting; the change still stands, and `tailpost status` shows how it goes")
}
