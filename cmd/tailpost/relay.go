package main

import (
	"context"
	"errors"
	"time"

	"github.com/urfave/cli/v3"

	"github.com/tailpost/tailpost/cmd/tailpost/internal/web"
	"github.com/tailpost/tailpost/internal/redisrun"
	"github.com/tailpost/tailpost/relay"
)

func relayCommand() *cli.Command {
	return &cli.Command{
		Name:  "relay",
		Usage: "move committed events to Redis, until stopped",
		Description: "You can run any number of relays for one database. One of them does the work, and the others\n" +
			"stand by. If Postgres or Redis goes down, the relay waits for it to come back.\n\n" +
			"The relay serves /healthz, /readyz and /metrics, and a dashboard at /. If it listens on an address\n" +
			"other than loopback, the dashboard is off until you give --dashboard-password.\n\n" +
			"With --databases, one process relays every database in the file, and picks up changes to the file.",
		Flags: []cli.Flag{
			&cli.StringFlag{Name: "listen", Value: "127.0.0.1:7678", Usage: "serve HTTP on `HOST:PORT`, or 'off'"},
			&cli.StringFlag{Name: "retention", Value: "24h", Usage: "keep events in Postgres for at least this `TIME`"},
			&cli.StringFlag{
				Name:        "dashboard-password",
				HideDefault: true,
				Usage: "protect the dashboard with this `PASSWORD` and any user name. It then also shows errors, and can " +
					"retry, discard and pause (default: the dashboard is read-only, and only on loopback)",
			},
			&cli.BoolFlag{Name: "show-payloads", Usage: "let the dashboard show payloads, and errors that may quote them"},
		},
		Action: orEveryDatabase(run(noArgs, runRelay), relayFleet),
	}
}

func runRelay(ctx context.Context, c *call) error {
	retention, err := retentionFlag(c)
	if err != nil {
		return err
	}
	a, err := c.openAdmin(ctx)
	if err != nil {
		return err
	}
	registry := newRegistry()
	cfg := relay.Config{
		DB:          a.DB,
		Redis:       redisrun.ClientOf(a.Redis),
		Retention:   retention,
		ConsumerDBs: a.Consumers,
		Logger:      c.log,
		Metrics:     registry,
	}
	r, err := relay.New(cfg)
	if err != nil {
		return err
	}
	site := web.Site{
		Admin:        &a,
		Ready:        r.Ready,
		Metrics:      registry,
		Password:     c.String("dashboard-password"),
		ShowPayloads: c.Bool("show-payloads"),
	}
	return c.serve(ctx, site, r.Run)
}

func retentionFlag(c *call) (time.Duration, error) {
	retention, err := flagOr(c, "retention", parseDuration, 24*time.Hour)
	if err == nil && retention == 0 {
		return 0, errors.New("--retention is 0: use 1s or more")
	}
	return retention, err
}
