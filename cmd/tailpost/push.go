package main

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/urfave/cli/v3"

	"github.com/tailpost/tailpost/cmd/tailpost/internal/push"
	"github.com/tailpost/tailpost/cmd/tailpost/internal/web"
	"github.com/tailpost/tailpost/consumerkit"
	"github.com/tailpost/tailpost/internal/pg/schema"
)

func pushCommand() *cli.Command {
	return &cli.Command{
		Name: "push", Usage: "POST a stream's events to a URL, in order for each key, until stopped", ArgsUsage: "STREAM GROUP",
		Description: "Delivery is at least once: have the receiver remember each webhook-id. Run any number of replicas.\n" +
			"Ids, parked events and dead letters go in --consumer-database-url if that is given, else in --database-url.\n" +
			"2xx is applied. 413 and 422 make a dead letter. An outage uses no attempt: no connection, a proxy that answers\n" +
			"nothing, 3xx, 401, 403 to 405, 407, 408, 410, 415, 421, 425, 429, 501 to 505, and 520 to 530. With those,\n" +
			"Retry-After makes every key wait. Anything else, or a timeout, uses an attempt.",
		Flags: []cli.Flag{
			&cli.StringFlag{Name: "url", HideDefault: true, Usage: "the receiver's `URL`"},
			&cli.StringSliceFlag{
				Name: "secret", HideDefault: true,
				Usage: "sign as Standard Webhooks with `whsec_...`, of at least 24 bytes; give two while you replace one. " +
					"Prefer the variable, since other users can see a command line",
			},
			&cli.StringFlag{Name: "content-type", Value: "application/json", Usage: "the payloads' `TYPE`"},
			&cli.StringFlag{Name: "concurrency", Value: "16", Usage: "have up to `N` requests under way, for different keys"},
			&cli.StringFlag{Name: "timeout", Value: "30s", Usage: "give each request this `TIME`"},
			&cli.StringFlag{Name: "max-attempts", Value: "5", Usage: "make a dead letter after `N` failures"},
			&cli.StringFlag{Name: "rate-limit", Usage: "start at most `N` requests a second, over all replicas"},
			&cli.StringFlag{Name: "namespace", HideDefault: true, Usage: "read from the namespace `NAME`, or from '(none)' (default: that of the database)"},
			&cli.BoolFlag{Name: "skip-dead-letters", Usage: "let a key's later events go ahead of its dead letter"},
			&cli.StringFlag{Name: "listen", Value: "127.0.0.1:7679", Usage: "serve /healthz, /readyz and /metrics on `HOST:PORT`; or off"},
		},
		Action: run(2, 2, runPush),
	}
}

func pushConfig(c *call) (cfg consumerkit.Config, err error) {
	cfg = consumerkit.Config{Stream: c.Args().Get(0), Group: c.Args().Get(1), Namespace: c.String("namespace"), SkipDeadLetters: c.Bool("skip-dead-letters"), Logger: c.log}
	var errs [4]error
	cfg.Concurrency, errs[0] = limit(c, "concurrency", 10_000)
	cfg.MaxAttempts, errs[1] = limit(c, "max-attempts", 1<<30)
	cfg.HandlerTimeout, errs[2] = flagOr(c, "timeout", parseDuration, 30*time.Second)
	cfg.RateLimit, errs[3] = flagOr(c, "rate-limit", func(text string) (float64, error) {
		if rate, err := strconv.ParseFloat(strings.TrimSuffix(text, "/s"), 64); err == nil && rate > 0 {
			return rate, nil
		}
		return 0, errors.New("write how many a second, like 50 or 0.5")
	}, 0)
	return cfg, errors.Join(errs[:]...)
}

func runPush(ctx context.Context, c *call) error {
	cfg, err := pushConfig(c)
	if err != nil {
		return err
	}
	endpoint, err := push.New(push.Options{
		URL: c.String("url"), ContentType: c.String("content-type"), Concurrency: cfg.Concurrency, Timeout: cfg.HandlerTimeout,
		Secrets: strings.Fields(strings.Join(c.StringSlice("secret"), " ")),
		Log:     c.log,
	})
	if err != nil {
		return err
	}
	switch own := c.consumerURLs(); len(own) {
	case 0:
		cfg.DB, err = c.database(ctx)
	case 1:
		cfg.DB, err = c.open(ctx, "--consumer-database-url", own[0], "")
	default:
		err = errors.New("a group keeps its ids in one database: give one --consumer-database-url, or none")
	}
	if err != nil {
		return err
	}
	if cfg.Namespace == "" && len(c.consumerURLs()) > 0 && c.String("database-url") != "" {
		if cfg.Namespace, err = outboxNamespace(ctx, c); err != nil {
			return fmt.Errorf("read the namespace of --database-url: %w. Give --namespace, or leave --database-url out", err)
		}
	}
	if cfg.Redis, err = c.redis(); err != nil {
		return err
	}
	registry := newRegistry()
	cfg.Metrics = registry
	consumer, err := consumerkit.NewTwoStep(cfg, func(ctx context.Context, m consumerkit.Message) (func(context.Context, pgx.Tx) error, error) {
		return nil, endpoint.Post(ctx, m)
	})
	if err != nil {
		return err
	}
	return c.serve(ctx, web.Site{Ready: consumer.Ready, Metrics: registry}, consumer.Run)
}

// outboxNamespace is for a push that keeps its ids in another database, which need not have the namespace.
func outboxNamespace(ctx context.Context, c *call) (string, error) {
	db, err := c.database(ctx)
	if err != nil {
		return "", err
	}
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	namespace, err := schema.Namespace(ctx, db)
	return string(namespace), err
}
