package main

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"runtime/debug"
	"strings"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/urfave/cli/v3"
	"golang.org/x/sync/errgroup"

	"github.com/tailpost/tailpost/internal/web"
	"github.com/tailpost/tailpost/relay"
)

func relayCommand() *cli.Command {
	return &cli.Command{
		Name: "relay", Usage: "move committed events to Redis, until stopped",
		Description: "Run any number for one database: one works and the others stand by. Outages of either server are\n" +
			"ridden out. It serves a read-only dashboard at /, and /healthz, /readyz and /metrics.",
		Flags: []cli.Flag{
			&cli.StringFlag{Name: "listen", Value: "127.0.0.1:7678", Usage: "serve HTTP, without authentication, on `HOST:PORT`; or off"},
			&cli.StringFlag{Name: "retention", Value: "24h", Usage: "keep events in Postgres for at least this `TIME`"},
			&cli.BoolFlag{Name: "show-payloads", Usage: "let the dashboard show the payload of an event that is looked up"},
		},
		Action: run(0, 0, runRelay),
	}
}

// softMemoryLimit has the collector keep up with 8 MiB payloads, whose garbage would otherwise
// double the heap.
const softMemoryLimit = 100 << 20

func runRelay(ctx context.Context, c *call) error {
	retention, err := flagValue(c, "retention", parseDuration)
	if err != nil {
		return err
	}
	a, err := c.admin(ctx)
	if err != nil {
		return err
	}
	if os.Getenv("GOMEMLIMIT") == "" {
		debug.SetMemoryLimit(softMemoryLimit)
	}
	registry := prometheus.NewRegistry()
	registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	cfg := relay.Config{DB: a.DB, Redis: a.Redis.Client, ConsumerDBs: a.Consumers, Logger: c.log, Metrics: registry}
	if retention != nil {
		if cfg.Retention = *retention; *retention == 0 {
			return errors.New("--retention is 0: use 1s or more")
		}
	}
	r, err := relay.New(cfg)
	if err != nil {
		return err
	}

	g, ctx := errgroup.WithContext(ctx)
	if address := c.String("listen"); address != "off" && address != "" {
		if !strings.Contains(address, ":") {
			address = "127.0.0.1:" + address
		}
		listener, err := new(net.ListenConfig).Listen(ctx, "tcp", address)
		if err != nil {
			return fmt.Errorf("%w: give another --listen, or --listen off", err)
		}
		c.log.Info("serving the dashboard", "url", "http://"+listener.Addr().String())
		site := web.Site{Admin: a, Ready: r.Ready, Metrics: registry, ShowPayloads: c.Bool("show-payloads")}
		g.Go(func() error { return site.Serve(ctx, listener) })
	}
	g.Go(func() error { return r.Run(ctx) })
	return g.Wait()
}
