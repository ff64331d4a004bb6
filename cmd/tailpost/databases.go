package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/urfave/cli/v3"

	"github.com/tailpost/tailpost/cmd/tailpost/internal/fleet"
	"github.com/tailpost/tailpost/cmd/tailpost/internal/render"
	"github.com/tailpost/tailpost/cmd/tailpost/internal/web"
	"github.com/tailpost/tailpost/internal/ops/status"
)

// This file has the commands that work on every database of --databases, and picks one for all other commands.

// orEveryDatabase returns an action that runs forFleet if a file of databases is given and none of them is picked.
func orEveryDatabase(forOne cli.ActionFunc, forFleet func(context.Context, *call) error) cli.ActionFunc {
	return func(ctx context.Context, cmd *cli.Command) error {
		if cmd.String("databases") == "" || cmd.String("database") != "" {
			return forOne(ctx, cmd)
		}
		return run(noArgs, forFleet)(ctx, cmd)
	}
}

// readFleet reads the file of --databases.
func (c *call) readFleet() (fleet.Fleet, error) {
	if c.String("database-url") != "" {
		return fleet.Fleet{}, errors.New("both a file of databases and one database's URL are given: " +
			"leave out --databases and TAILPOST_DATABASES, or --database-url and TAILPOST_DATABASE_URL")
	}
	list, err := fleet.ReadList(c.String("databases"))
	return fleet.Fleet{List: list, PasswordFile: c.String("database-password-file")}, err
}

// pickedDatabase returns the one that --database names in the file.
func (c *call) pickedDatabase() (fleet.Fleet, fleet.Entry, error) {
	if c.String("databases") == "" {
		return fleet.Fleet{}, fleet.Entry{}, errors.New(
			"--database picks a name from a file of databases: give --databases FILE too. For a URL, use --database-url")
	}
	f, err := c.readFleet()
	if err != nil {
		return fleet.Fleet{}, fleet.Entry{}, err
	}
	if c.String("database") == "" {
		return fleet.Fleet{}, fleet.Entry{}, fmt.Errorf(
			"`%s` works on one database: pick it with --database NAME", c.FullName())
	}
	entry, err := f.Find(c.String("database"))
	return f, entry, err
}

func (c *call) usesFile() bool { return c.String("databases") != "" || c.String("database") != "" }

// openSiblings opens the file's other databases that feed a stream of the picked one. One that does not answer is left
// out. A command that needs it then says so itself, since each source records the others.
func (c *call) openSiblings(ctx context.Context) ([]*pgxpool.Pool, error) {
	if !c.usesFile() {
		return nil, nil
	}
	f, picked, err := c.pickedDatabase()
	if err != nil {
		return nil, err
	}
	asking := c.startProgress("looking for the streams' other sources")
	siblings, unknown := f.Siblings(ctx, picked.Name)
	asking.stop()
	for _, err := range unknown {
		c.tell("Warning: cannot tell whether it feeds the same streams: %v.", err)
	}

	var pools []*pgxpool.Pool
	for _, sibling := range siblings {
		db, err := c.openPool(ctx, "database "+sibling.Name, sibling.URL, f.PasswordFile)
		if err != nil {
			return nil, err
		}
		pools = append(pools, db)
	}
	return pools, nil
}

// openFleet reads the file, and opens the servers that all its databases share. Their DB is nil.
func (c *call) openFleet(ctx context.Context) (fleet.Fleet, status.Servers, error) {
	f, err := c.readFleet()
	if err != nil {
		return fleet.Fleet{}, status.Servers{}, err
	}
	shared, err := c.openOtherServers(ctx)
	return f, shared, err
}

func relayFleet(ctx context.Context, c *call) error {
	retention, err := retentionFlag(c)
	if err != nil {
		return err
	}
	f, shared, err := c.openFleet(ctx)
	if err != nil {
		return err
	}
	registry := newRegistry()
	supervisor, err := fleet.NewSupervisor(fleet.Config{
		Path:         c.String("databases"),
		PasswordFile: f.PasswordFile,
		Shared:       shared,
		Retention:    retention,
		Log:          c.log,
		Metrics:      registry,
	})
	if err != nil {
		return err
	}
	site := web.Site{
		Fleet:        supervisor,
		Ready:        supervisor.Ready,
		Metrics:      registry,
		Password:     c.String("dashboard-password"),
		ShowPayloads: c.Bool("show-payloads"),
	}
	return c.serve(ctx, site, supervisor.Run)
}

func fleetStatus(ctx context.Context, c *call) error {
	f, shared, err := c.openFleet(ctx)
	if err != nil {
		return err
	}
	return showOrWatch(ctx, c, func() error {
		asking := c.startProgress("asking the databases")
		report := fleet.NewReport(f.ReadAll(ctx, shared), nil).WithFlags(c.String("databases"))
		asking.stop()
		err := show(c, report, func() {
			clearIfWatching(c)
			render.Fleet(os.Stdout, report)
		})
		if err != nil {
			return err
		}
		return troubleIf(report.HasProblems())
	})
}

func fleetDoctor(ctx context.Context, c *call) error {
	f, shared, err := c.openFleet(ctx)
	if err != nil {
		return err
	}
	checking := c.startProgress("checking")
	checkups := f.Doctor(ctx, shared, c.String("databases"))
	checking.stop()
	if err := show(c, checkups, func() { render.Checkups(os.Stdout, checkups) }); err != nil {
		return err
	}
	return troubleIf(slices.ContainsFunc(checkups, fleet.Checkup.HasProblem))
}
