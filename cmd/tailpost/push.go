package main

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/urfave/cli/v3"

	"github.com/tailpost/tailpost/cmd/tailpost/internal/push"
	"github.com/tailpost/tailpost/cmd/tailpost/internal/web"
	"github.com/tailpost/tailpost/consumerkit"
	"github.com/tailpost/tailpost/internal/pg/schema"
)

const pushDescription = `Use it to consume events in any language: your service only has to answer HTTP requests.
An event may be sent more than once, so have your service remember each webhook-id header.
You can run any number of replicas of this command.

Your service's answer decides what happens to the event:

  - 2xx means that the event has been applied.
  - 413 and 422 make it a dead letter immediately.
  - These mean an outage, so the event waits and uses up no attempt: 3xx, 401, 403 to 405, 407, 408,
    410, 415, 421, 425, 429, 501 to 505, and 520 to 530. So does a failure to connect, or a proxy that
    gives no answer. During an outage, a Retry-After header makes every key wait.
  - Any other status, or a timeout, uses up an attempt. If three keys fail with no success in between,
    that also counts as an outage.

Processed ids, parked events and dead letters are stored in --consumer-database-url if you give it,
and otherwise in --database-url.`

func pushCommand() *cli.Command {
	return &cli.Command{
		Name:        "push",
		Usage:       "POST a stream's events to a URL, in order for each key, until stopped",
		ArgsUsage:   "STREAM GROUP",
		Description: pushDescription,
		Flags: []cli.Flag{
			&cli.StringFlag{Name: "url", Usage: "the `URL` to send the events to", HideDefault: true},
			&cli.StringSliceFlag{
				Name: "secret",
				Usage: "sign requests as Standard Webhooks with the secret `whsec_...`, of at least 24 bytes. " +
					"To replace a secret, give both for a while. " +
					"Prefer the environment variable, because other users can see a command line",
				HideDefault: true,
			},
			&cli.StringFlag{Name: "content-type", Value: "application/json", Usage: "send this `TYPE` as the Content-Type"},
			&cli.StringFlag{
				Name:  "concurrency",
				Value: "16",
				Usage: "send up to `N` requests at once, each for a different key",
			},
			&cli.StringFlag{Name: "timeout", Value: "30s", Usage: "give up on a request after this `TIME`"},
			&cli.StringFlag{Name: "max-attempts", Value: "5", Usage: "turn an event into a dead letter after `N` failures"},
			&cli.StringFlag{Name: "rate-limit", Usage: "start at most `N` requests a second, counting all replicas together"},
			&cli.StringFlag{
				Name:        "namespace",
				Usage:       "read from the namespace `NAME`, or '(none)' (default: the database's namespace)",
				HideDefault: true,
			},
			&cli.BoolFlag{Name: "skip-dead-letters", Usage: "let a key's later events go ahead of its dead letter"},
			&cli.StringFlag{
				Name:  "listen",
				Value: "127.0.0.1:7679",
				Usage: "serve /healthz, /readyz and /metrics on `HOST:PORT`, or 'off'",
			},
		},
		Action: run(exactly(2), runPush),
	}
}

// runPush runs a two-step consumer whose first step is the request, and which has no second step.
func runPush(ctx context.Context, c *call) error {
	cfg, err := pushConfig(c)
	if err != nil {
		return err
	}
	// A variable cannot be repeated, so it separates secrets by spaces.
	secrets := strings.Fields(strings.Join(c.StringSlice("secret"), " "))
	endpoint, err := push.New(push.Options{
		URL:         c.String("url"),
		ContentType: c.String("content-type"),
		Secrets:     secrets,
		Concurrency: cfg.Concurrency,
		Timeout:     cfg.HandlerTimeout,
		Log:         c.log,
	})
	if err != nil {
		return err
	}

	cfg.DB, err = openPushDatabase(ctx, c)
	if err != nil {
		return err
	}
	cfg.Namespace, err = pushNamespace(ctx, c)
	if err != nil {
		return err
	}
	cfg.Redis, err = c.openRedis()
	if err != nil {
		return err
	}
	registry := newRegistry()
	cfg.Metrics = registry

	post := func(ctx context.Context, m consumerkit.Message) (func(context.Context, pgx.Tx) error, error) {
		return nil, endpoint.Post(ctx, m)
	}
	consumer, err := consumerkit.NewTwoStep(cfg, post)
	if err != nil {
		return err
	}
	return c.serve(ctx, web.Site{Ready: consumer.Ready, Metrics: registry}, consumer.Run)
}

// pushConfig has the part of the configuration that needs no server.
func pushConfig(c *call) (consumerkit.Config, error) {
	concurrency, concurrencyErr := countFlag(c, "concurrency", 10_000)
	maxAttempts, attemptsErr := countFlag(c, "max-attempts", 1<<30)
	timeout, timeoutErr := flagOr(c, "timeout", parseDuration, 30*time.Second)
	rateLimit, rateErr := flagOr(c, "rate-limit", parseRate, 0)
	ref := groupArguments(c)
	cfg := consumerkit.Config{
		Stream:          ref.Stream,
		Group:           ref.Group,
		Concurrency:     concurrency,
		MaxAttempts:     maxAttempts,
		HandlerTimeout:  timeout,
		RateLimit:       rateLimit,
		SkipDeadLetters: c.Bool("skip-dead-letters"),
		Logger:          c.log,
	}
	return cfg, errors.Join(concurrencyErr, attemptsErr, timeoutErr, rateErr)
}

// openPushDatabase opens the database in which the group keeps its ids, parked events and dead letters.
func openPushDatabase(ctx context.Context, c *call) (*pgxpool.Pool, error) {
	urls := c.otherURLs("consumer-database-url")
	switch len(urls) {
	case 0:
		return c.openDatabase(ctx)
	case 1:
		return c.openPool(ctx, "--consumer-database-url", urls[0], "")
	default:
		return nil, errors.New("a group keeps its ids in one database: give one --consumer-database-url, or none")
	}
}

// pushNamespace returns --namespace if that is given. Otherwise the consumer would use the namespace of its own
// database, which need not have the outbox's. So if both databases are given, this returns the outbox's.
func pushNamespace(ctx context.Context, c *call) (string, error) {
	given := c.String("namespace")
	hasBothDatabases := len(c.otherURLs("consumer-database-url")) > 0 && (c.String("database-url") != "" || c.usesFile())
	if given != "" || !hasBothDatabases {
		return given, nil
	}
	namespace, err := outboxNamespace(ctx, c)
	if err != nil {
		return "", fmt.Errorf("read the namespace of --database-url: %w. Give --namespace, or leave --database-url out", err)
	}
	return namespace, nil
}

func outboxNamespace(ctx context.Context, c *call) (string, error) {
	db, err := c.openDatabase(ctx)
	if err != nil {
		return "", err
	}
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	namespace, err := schema.Namespace(ctx, db)
	return string(namespace), err
}
