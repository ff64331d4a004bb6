package main

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/urfave/cli/v3"
)

// Numbers and times are string flags, which each command parses with flagValue. That way people can write 7d or
// 1,000,000, and an error says what to write instead.

// globalFlags apply to every command. HideDefault keeps a password in a variable out of the help.
func globalFlags() []cli.Flag {
	return []cli.Flag{
		&cli.StringFlag{
			Name:        "database-url",
			Usage:       "the database that has the outbox, as a `URL` like postgres://user:password@host/database",
			HideDefault: true,
		},
		fileFlag("databases", "use the databases in this `FILE`, one NAME URL pair per line, instead of --database-url"),
		&cli.StringFlag{Name: "database", Usage: "with --databases, use only the database with this `NAME`", HideDefault: true},
		&cli.StringFlag{
			Name: "redis-url",
			Usage: "the Redis server, as a `URL` like redis://:password@host:6379; " +
				"rediss://, redis+cluster:// and redis+sentinel:// also work",
			HideDefault: true,
		},
		&cli.StringSliceFlag{
			Name:        "consumer-database-url",
			Usage:       "the `URL` of a consumer's own database, where it keeps processed ids and dead letters",
			HideDefault: true,
		},
		&cli.StringSliceFlag{
			Name:        "source-database-url",
			Usage:       "the `URL` of another producer's database that writes to the same streams",
			HideDefault: true,
		},
		fileFlag("database-password-file",
			"read the password or token for --database-url from this `FILE`, for each new connection; "+
				"it also serves a consumer's or source's URL that has no password"),
		fileFlag("redis-password-file", "read the password or token for --redis-url from this `FILE`, for each new connection"),
		fileFlag("redis-ca-file", "PEM `FILE` of the authority that signed Redis's certificate"),
		fileFlag("redis-cert-file", "PEM `FILE` of a client certificate for Redis"),
		fileFlag("redis-key-file", "PEM `FILE` of the client certificate's private key"),
		&cli.BoolFlag{Name: "json", Usage: "print results as JSON"},
		&cli.StringFlag{Name: "log-format", Value: "text", Usage: "write logs in this `FORMAT`: text or json"},
		&cli.StringFlag{Name: "log-level", Value: "info", Usage: "the lowest `LEVEL` to log: debug, info, warn or error"},
	}
}

func fileFlag(name, usage string) cli.Flag {
	return &cli.StringFlag{Name: name, Usage: usage, TakesFile: true}
}

func yesFlag() cli.Flag {
	return &cli.BoolFlag{Name: "yes", Aliases: []string{"y"}, Usage: "do not ask for confirmation"}
}

func dryRunFlag() cli.Flag {
	return &cli.BoolFlag{Name: "dry-run", Usage: "show what would be done, and change nothing"}
}

// timeRangeFlags are read by timeRange. which completes "only those …", as "written" does.
func timeRangeFlags(which string) []cli.Flag {
	return []cli.Flag{
		&cli.StringFlag{Name: "since", Usage: "only those " + which + " from this `TIME` on, like 2h or '2026-03-01 14:30'"},
		&cli.StringFlag{Name: "until", Usage: "only those " + which + " up to this `TIME`"},
	}
}

// timeRange returns the zero time for an end that was not given.
func timeRange(c *call) (since, until time.Time, err error) {
	since, sinceErr := flagOr(c, "since", parsePastTime, time.Time{})
	until, untilErr := flagOr(c, "until", parsePastTime, time.Time{})
	if err := errors.Join(sinceErr, untilErr); err != nil {
		return time.Time{}, time.Time{}, err
	}
	if !until.IsZero() && until.Before(since) {
		return time.Time{}, time.Time{}, fmt.Errorf("--until is %q, which is before --since: swap them", c.String("until"))
	}
	return since, until, nil
}

// flagValue parses a flag, and returns nil if it has no value.
func flagValue[T any](c *call, name string, parse func(string) (T, error)) (*T, error) {
	text := strings.TrimSpace(c.String(name))
	if text == "" {
		return nil, nil //nolint:nilnil // A flag that is absent is no error.
	}
	value, err := parse(text)
	if err != nil {
		return nil, fmt.Errorf("--%s is %q: %w", name, text, err)
	}
	return &value, nil
}

// flagOr parses a flag, and returns fallback if it has no value.
func flagOr[T any](c *call, name string, parse func(string) (T, error), fallback T) (T, error) {
	value, err := flagValue(c, name, parse)
	if err != nil || value == nil {
		return fallback, err
	}
	return *value, nil
}

// countFlag parses a whole number of at most the given size, and returns 0 if the flag has no value.
func countFlag(c *call, name string, most int64) (int, error) {
	count, err := flagOr(c, name, parseCount, 0)
	if err != nil {
		return 0, err
	}
	if count > most {
		return 0, fmt.Errorf("--%s is %d: use at most %d", name, count, most)
	}
	return int(count), nil
}
