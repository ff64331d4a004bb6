package main

import (
	"context"
	"errors"
	"fmt"
	"math"
	"net"

	"github.com/urfave/cli/v3"
	"golang.org/x/sync/errgroup"

	"github.com/tailpost/tailpost/cmd/tailpost/internal/dev"
	"github.com/tailpost/tailpost/cmd/tailpost/internal/web"
	"github.com/tailpost/tailpost/internal/ops/action"
	"github.com/tailpost/tailpost/internal/ops/status"
	"github.com/tailpost/tailpost/internal/redisrun"
	"github.com/tailpost/tailpost/internal/support/connect"
	"github.com/tailpost/tailpost/internal/support/localstack"
	"github.com/tailpost/tailpost/internal/support/shell"
	"github.com/tailpost/tailpost/migrations"
	"github.com/tailpost/tailpost/relay"
)

func devCommand() *cli.Command {
	return &cli.Command{
		Name:  "dev",
		Usage: "run Postgres, Redis, a relay and the dashboard on this machine, until stopped",
		Description: "Gives you servers to develop against. It starts them from the programs on this machine, listening\n" +
			"only on loopback, and prints the two environment variables that point to them.\n\n" +
			"The data, ports and password are kept in a folder for the next run. To start afresh, delete that folder.\n" +
			"The command touches no other server: it ignores --database-url, --redis-url and their variables.",
		Flags: []cli.Flag{
			fileFlag("dir", "keep the data in this `FOLDER` "+
				"(default: ~/.local/state/tailpost-dev, or /var/lib/tailpost-dev for root)"),
			&cli.StringFlag{Name: "postgres-port", Usage: "run Postgres on this `PORT` (default: as last time)"},
			&cli.StringFlag{Name: "redis-port", Usage: "run Redis on this `PORT` (default: as last time)"},
			&cli.StringFlag{Name: "dashboard-port", Usage: "serve the dashboard on this `PORT` (default: as last time)"},
		},
		Action: run(noArgs, runDev),
	}
}

func runDev(ctx context.Context, c *call) error {
	servers, err := startDevServers(ctx, c)
	if err == nil {
		defer servers.Stop()
		err = serveDev(ctx, c, servers)
	}
	if ctx.Err() != nil {
		return nil // Ctrl-C may come at any step, and is no failure.
	}
	return err
}

func startDevServers(ctx context.Context, c *call) (*dev.Servers, error) {
	postgresPort, postgresErr := countFlag(c, "postgres-port", math.MaxUint16)
	redisPort, redisErr := countFlag(c, "redis-port", math.MaxUint16)
	dashboardPort, dashboardErr := countFlag(c, "dashboard-port", math.MaxUint16)
	if err := errors.Join(postgresErr, redisErr, dashboardErr); err != nil {
		return nil, err
	}
	dir := c.String("dir")
	if dir == "" {
		var err error
		dir, err = dev.DefaultDir()
		if err != nil {
			return nil, err
		}
	}
	c.tell("Starting Postgres and Redis in %s.", dir)
	return dev.Start(ctx, dir, dev.Ports{Postgres: postgresPort, Redis: redisPort, Dashboard: dashboardPort})
}

// serveDev runs a relay and its dashboard. It opens its clients itself, so that no flag or variable can lead elsewhere.
func serveDev(ctx context.Context, c *call, servers *dev.Servers) error {
	db, err := connect.Postgres(ctx, servers.DatabaseURL(), "")
	if err != nil {
		return err
	}
	defer connect.Close(db)
	client, err := connect.Redis(servers.RedisURL(), connect.Files{})
	if err != nil {
		return err
	}
	defer client.Close()

	if err := migrations.Up(ctx, db); err != nil {
		return err
	}
	registry := newRegistry()
	r, err := relay.New(relay.Config{DB: db, Redis: client, Logger: c.log, Metrics: registry})
	if err != nil {
		return err
	}
	site := web.Site{
		Admin:        &action.Admin{Servers: status.Servers{DB: db, Redis: redisrun.New(client)}},
		Ready:        r.Ready,
		Metrics:      registry,
		Log:          c.log,
		Password:     servers.Password,
		ShowPayloads: true,
	}
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", localstack.Loopback(servers.Ports.Dashboard))
	if err != nil {
		return fmt.Errorf("%w: give another --dashboard-port", err)
	}
	defer listener.Close()
	if err := showDev(c, servers); err != nil {
		return err
	}

	tasks, ctx := errgroup.WithContext(ctx)
	tasks.Go(func() error { return r.Run(ctx) })
	tasks.Go(func() error { return site.Serve(ctx, listener) })
	tasks.Go(func() error { return servers.Watch(ctx) })
	return tasks.Wait()
}

// showDev prints nothing but the two variables on standard output, so a shell can read that as it is.
func showDev(c *call, servers *dev.Servers) error {
	type addresses struct {
		Dir          string    `json:"dir"`
		Ports        dev.Ports `json:"ports"`
		PasswordFile string    `json:"password_file"`
		Exports      []string  `json:"exports"`
	}
	result := addresses{
		Dir:          servers.Dir(),
		Ports:        servers.Ports,
		PasswordFile: servers.PasswordFile(),
		Exports:      servers.Exports(),
	}
	return show(c, result, func() {
		c.tell("Ready. Paste these lines into your other terminals:")
		c.tell("")
		for _, line := range result.Exports {
			c.say("%s", line)
		}
		c.tell("")
		c.tell("The dashboard is at http://%s. Give it any user name, and the password that `%s` shows.",
			localstack.Loopback(result.Ports.Dashboard), shell.Line("cat", result.PasswordFile))
		c.tell("Ctrl-C stops everything, and keeps the data.")
	})
}
