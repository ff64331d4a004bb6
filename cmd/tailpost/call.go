package main

import (
	"context"
	"fmt"
	"log/slog"
	"math"
	"os"
	"strings"

	"github.com/redis/go-redis/v9"
	"github.com/urfave/cli/v3"

	"github.com/tailpost/tailpost/internal/ops/action"
)

// A call is one run of a command: its flags and arguments, its log, and the servers that it has opened.
type call struct {
	*cli.Command
	log *slog.Logger
	// closers close those servers' clients when the command ends.
	closers []func()
}

// An argCount is how many arguments a command takes.
type argCount struct {
	least int
	most  int
}

var (
	noArgs  = exactly(0)
	anyArgs = atLeast(0)
)

func exactly(n int) argCount { return argCount{least: n, most: n} }
func atLeast(n int) argCount { return argCount{least: n, most: math.MaxInt} }
func atMost(n int) argCount  { return argCount{least: 0, most: n} }

// run makes a command's action of a function. It checks the number of arguments, sets up the log, and afterwards closes
// whatever the function has opened.
func run(args argCount, do func(context.Context, *call) error) cli.ActionFunc {
	return func(ctx context.Context, cmd *cli.Command) error {
		if cmd.NArg() < args.least || cmd.NArg() > args.most {
			usage := strings.TrimSpace(cmd.FullName() + " " + cmd.ArgsUsage)
			return fmt.Errorf("got %d argument(s): use `%s`", cmd.NArg(), usage)
		}
		log, err := newLogger(cmd.String("log-level"), cmd.String("log-format"))
		if err != nil {
			return err
		}
		redis.SetLogger(redisLog{log: log})

		c := &call{Command: cmd, log: log}
		defer c.close()
		return do(ctx, c)
	}
}

func (c *call) close() {
	for _, closeClient := range c.closers {
		closeClient()
	}
}

// operate is run for a command that needs Postgres and Redis. It gets an Admin whose database answers, and whose Redis
// is in that database's namespace.
func operate(args argCount, do func(context.Context, *call, action.Admin) error) cli.ActionFunc {
	return run(args, func(ctx context.Context, c *call) error {
		a, err := c.openAdmin(ctx)
		if err != nil {
			return err
		}
		if err := checkDatabase(ctx, a.DB); err != nil {
			return err
		}
		siblings, err := c.openSiblings(ctx)
		if err != nil {
			return err
		}
		a.Sources = append(a.Sources, siblings...)
		a, err = a.InNamespace(ctx)
		if err != nil {
			return err
		}
		return do(ctx, c, a)
	})
}

func newLogger(levelName, format string) (*slog.Logger, error) {
	var level slog.Level
	slogName := strings.Replace(strings.ToLower(levelName), "warning", "warn", 1)
	if err := level.UnmarshalText([]byte(slogName)); err != nil {
		return nil, fmt.Errorf("--log-level is %q: use debug, info, warn or error", levelName)
	}

	options := &slog.HandlerOptions{Level: level}
	switch strings.ToLower(format) {
	case "text":
		return slog.New(slog.NewTextHandler(os.Stderr, options)), nil
	case "json":
		return slog.New(slog.NewJSONHandler(os.Stderr, options)), nil
	default:
		return nil, fmt.Errorf("--log-format is %q: use text or json", format)
	}
}

// redisLog sends go-redis's own lines to the debug level. It would otherwise log each failed dial.
type redisLog struct {
	log *slog.Logger
}

func (l redisLog) Printf(ctx context.Context, format string, args ...any) {
	l.log.DebugContext(ctx, fmt.Sprintf(format, args...))
}
