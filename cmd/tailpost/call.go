package main

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"strings"

	"github.com/redis/go-redis/v9"
	"github.com/urfave/cli/v3"

	"github.com/tailpost/tailpost/internal/ops/action"
)

func globalFlags() []cli.Flag {
	return []cli.Flag{
		&cli.StringFlag{Name: "database-url", HideDefault: true, Usage: "the outbox's Postgres, as a `URL` like postgres://user:password@host/database"}, //nolint:gosec // an example
		&cli.StringFlag{Name: "redis-url", HideDefault: true, Usage: "Redis, as a `URL` like redis://:password@host:6379; also rediss://, redis+cluster:// and redis+sentinel://"},
		&cli.StringSliceFlag{Name: "consumer-database-url", HideDefault: true, Usage: "the `URL` of another database in which consumers keep ids and dead letters"},
		&cli.StringSliceFlag{Name: "source-database-url", HideDefault: true, Usage: "the `URL` of another database that feeds the same streams"},
		&cli.StringFlag{Name: "database-password-file", Usage: "`FILE` with the password or token for --database-url, read for each new connection", TakesFile: true},
		&cli.StringFlag{Name: "redis-password-file", Usage: "the same for --redis-url (`FILE`)", TakesFile: true},
		&cli.StringFlag{Name: "redis-ca-file", Usage: "PEM `FILE` of the authority that signed Redis's certificate", TakesFile: true},
		&cli.StringFlag{Name: "redis-cert-file", Usage: "PEM `FILE` of a client certificate for Redis", TakesFile: true},
		&cli.StringFlag{Name: "redis-key-file", Usage: "PEM `FILE` of that certificate's key", TakesFile: true},
		&cli.BoolFlag{Name: "json", Usage: "print results as JSON"},
		&cli.StringFlag{Name: "log-format", Value: "text", Usage: "log as text or json (`FORMAT`)"},
		&cli.StringFlag{Name: "log-level", Value: "info", Usage: "log from this `LEVEL`: debug, info, warn or error"},
	}
}

func yesFlag() cli.Flag {
	return &cli.BoolFlag{Name: "yes", Aliases: []string{"y"}, Usage: "do not ask"}
}

func dryRunFlag() cli.Flag {
	return &cli.BoolFlag{Name: "dry-run", Usage: "only say what would be done"}
}

// A call is one run of a command, with the servers that it has opened.
type call struct {
	*cli.Command
	log     *slog.Logger
	closers []func()
}

// run makes an action of a function that takes from least to most arguments.
func run(least, most int, do func(context.Context, *call) error) cli.ActionFunc {
	return func(ctx context.Context, cmd *cli.Command) error {
		if n := cmd.NArg(); n < least || n > most {
			return fmt.Errorf("got %d argument(s): use `%s`", n, strings.TrimSpace(cmd.FullName()+" "+cmd.ArgsUsage))
		}
		c := &call{Command: cmd}
		if err := c.setUpLog(); err != nil {
			return err
		}
		defer func() {
			for _, release := range c.closers {
				release()
			}
		}()
		return do(ctx, c)
	}
}

// operate is run for a command that needs both servers.
func operate(least, most int, do func(context.Context, *call, action.Admin) error) cli.ActionFunc {
	return run(least, most, func(ctx context.Context, c *call) error {
		a, err := c.admin(ctx)
		if err == nil {
			err = reachable(ctx, a.DB)
		}
		if err == nil {
			a, err = a.InNamespace(ctx)
		}
		if err != nil {
			return err
		}
		return do(ctx, c, a)
	})
}

func (c *call) setUpLog() error {
	var level slog.Level
	if level.UnmarshalText([]byte(strings.Replace(strings.ToLower(c.String("log-level")), "warning", "warn", 1))) != nil {
		return fmt.Errorf("--log-level is %q: use debug, info, warn or error", c.String("log-level"))
	}
	switch opts := (&slog.HandlerOptions{Level: level}); strings.ToLower(c.String("log-format")) {
	case "text":
		c.log = slog.New(slog.NewTextHandler(os.Stderr, opts))
	case "json":
		c.log = slog.New(slog.NewJSONHandler(os.Stderr, opts))
	default:
		return fmt.Errorf("--log-format is %q: use text or json", c.String("log-format"))
	}
	redis.SetLogger(redisLog{c.log})
	return nil
}

// redisLog quiets go-redis, which would log each failed dial.
type redisLog struct{ log *slog.Logger }

func (l redisLog) Printf(ctx context.Context, format string, args ...any) {
	l.log.DebugContext(ctx, fmt.Sprintf(format, args...))
}

func troubleIf(found bool) error {
	if found {
		return errTrouble
	}
	return nil
}
