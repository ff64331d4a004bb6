package main

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"strings"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/redis/go-redis/v9"
	"github.com/urfave/cli/v3"
	"golang.org/x/term"

	"github.com/tailpost/tailpost/cmd/tailpost/internal/render"
	"github.com/tailpost/tailpost/internal/admin"
	"github.com/tailpost/tailpost/internal/connect"
	"github.com/tailpost/tailpost/internal/redisrun"
	"github.com/tailpost/tailpost/internal/schema"
)

func globalFlags() []cli.Flag {
	return []cli.Flag{
		&cli.StringFlag{Name: "database-url", HideDefault: true, Usage: "the outbox's Postgres, as a `URL` like postgres://user:password@host/database"},
		&cli.StringFlag{Name: "redis-url", HideDefault: true, Usage: "Redis, as a `URL` like redis://:password@host:6379; also rediss://, redis+cluster:// and redis+sentinel://"},
		&cli.StringSliceFlag{Name: "consumer-database-url", HideDefault: true, Usage: "the `URL` of another database in which consumers keep ids and dead letters"},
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
func operate(least, most int, do func(context.Context, *call, admin.Admin) error) cli.ActionFunc {
	return run(least, most, func(ctx context.Context, c *call) error {
		a, err := c.admin(ctx)
		if err == nil {
			err = reachable(ctx, a.DB)
		}
		if err != nil {
			return err
		}
		return do(ctx, c, a)
	})
}

func reachable(ctx context.Context, db *pgxpool.Pool) error {
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	return schema.Check(ctx, db)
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

func (c *call) database(ctx context.Context) (*pgxpool.Pool, error) {
	if c.String("database-url") == "" {
		return nil, errors.New("no database given: set TAILPOST_DATABASE_URL or --database-url, like postgres://user:password@localhost/shop")
	}
	return c.open(ctx, "--database-url", c.String("database-url"))
}

func (c *call) open(ctx context.Context, flag, url string) (*pgxpool.Pool, error) {
	db, err := connect.Postgres(ctx, url)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", flag, err)
	}
	c.closers = append(c.closers, func() {
		// Saying goodbye to a server that has gone silent would hold up the exit.
		closed := make(chan struct{})
		go func() { db.Close(); close(closed) }()
		select {
		case <-closed:
		case <-time.After(time.Second):
		}
	})
	return db, nil
}

func (c *call) admin(ctx context.Context) (a admin.Admin, err error) {
	if a.DB, err = c.database(ctx); err != nil {
		return a, err
	}
	for _, urls := range c.StringSlice("consumer-database-url") {
		for url := range strings.FieldsSeq(urls) {
			if url == c.String("database-url") {
				continue
			}
			db, err := c.open(ctx, "--consumer-database-url", url)
			if err != nil {
				return a, err
			}
			a.Consumers = append(a.Consumers, db)
		}
	}
	if c.String("redis-url") == "" {
		return a, errors.New("no Redis given: set TAILPOST_REDIS_URL or --redis-url, like redis://localhost:6379")
	}
	client, err := connect.Redis(c.String("redis-url"),
		connect.TLSFiles{CA: c.String("redis-ca-file"), Cert: c.String("redis-cert-file"), Key: c.String("redis-key-file")})
	if err != nil {
		return a, fmt.Errorf("--redis-url: %w", err)
	}
	c.closers = append(c.closers, func() { _ = client.Close() })
	a.Redis = redisrun.New(client)
	return a, nil
}

// show prints a result as JSON, or for people.
func show[T any](c *call, result T, forPeople func(T)) error {
	if c.Bool("json") {
		return json.NewEncoder(os.Stdout).Encode(result)
	}
	forPeople(result)
	return nil
}

// say prints a line of a result.
func (*call) say(format string, args ...any) { fmt.Println(render.Text(fmt.Sprintf(format, args...))) }

// tell prints a line that is not part of the result, so that scripts do not get it.
func (*call) tell(format string, args ...any) {
	fmt.Fprintln(os.Stderr, render.Text(fmt.Sprintf(format, args...)))
}

// confirm says what is about to happen, and asks.
func (c *call) confirm(ctx context.Context, format string, args ...any) error {
	c.tell(format, args...)
	if c.Bool("yes") {
		return nil
	}
	if !isTerminal(os.Stdin) {
		return errors.New("nothing was done: add --yes to go ahead without a terminal")
	}
	fmt.Fprint(os.Stderr, "Go ahead? [y/N] ")
	answer := make(chan string, 1)
	go func() {
		line, _ := bufio.NewReader(os.Stdin).ReadString('\n')
		answer <- strings.ToLower(strings.TrimSpace(line))
	}()
	select {
	case word := <-answer:
		if word == "y" || word == "yes" {
			return nil
		}
	case <-ctx.Done():
	}
	return errors.New("nothing was done")
}

// slowly says, every two seconds, that work is still going on.
func slowly[T any](c *call, doing string, work func() (T, error)) (T, error) {
	done, began := make(chan struct{}), time.Now()
	defer close(done)
	go func() {
		for {
			select {
			case <-done:
				return
			case <-time.After(2 * time.Second):
				c.tell("%s… %s", doing, time.Since(began).Round(time.Second))
			}
		}
	}()
	return work()
}

func isTerminal(f *os.File) bool { return term.IsTerminal(int(f.Fd())) } //nolint:gosec // a descriptor is small

func troubleIf(found bool) error {
	if found {
		return errTrouble
	}
	return nil
}
