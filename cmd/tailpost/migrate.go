package main

import (
	"context"
	"fmt"
	"io/fs"
	"os"

	"github.com/urfave/cli/v3"

	"github.com/tailpost/tailpost/internal/schema"
	"github.com/tailpost/tailpost/migrations"
)

func migrateCommand() *cli.Command {
	return &cli.Command{
		Name: "migrate", Usage: "create or upgrade the tailpost schema",
		Commands: []*cli.Command{
			{
				Name: "up", Usage: "apply the migrations that are missing; safe to run on every deploy, and side by side",
				Action: run(0, 0, func(ctx context.Context, c *call) error { return migrate(ctx, c, true) }),
			},
			{
				Name: "status", Usage: "show the schema's version; exit 1 if it is behind",
				Action: run(0, 0, func(ctx context.Context, c *call) error { return migrate(ctx, c, false) }),
			},
			{
				Name: "print", Usage: "print the migrations as SQL, for a tool of your own",
				Flags:  []cli.Flag{&cli.StringFlag{Name: "dir", Usage: "write them as goose files into `DIR` instead", TakesFile: true}},
				Action: run(0, 0, printMigrations),
			},
		},
	}
}

type schemaStatus struct {
	Version int `json:"version"`
	Latest  int `json:"latest"`
}

func migrate(ctx context.Context, c *call, apply bool) error {
	db, err := c.database(ctx)
	if err != nil {
		return err
	}
	version, err := slowly(c, "waiting for Postgres", func() (int, error) {
		if apply {
			if err := migrations.Up(ctx, db); err != nil {
				return 0, err
			}
		}
		return schema.Version(ctx, db)
	})
	if err != nil {
		return err
	}
	if err := show(c, schemaStatus{version, schema.Latest}, func(s schemaStatus) {
		if s.Version < s.Latest {
			c.say("The schema is at version %d of %d: run `tailpost migrate up`.", s.Version, s.Latest)
		} else {
			c.say("The schema is up to date, at version %d.", s.Version)
		}
	}); err != nil {
		return err
	}
	return troubleIf(version < schema.Latest)
}

func printMigrations(_ context.Context, c *call) error {
	if dir := c.String("dir"); dir != "" {
		if err := os.CopyFS(dir, migrations.FS()); err != nil {
			return fmt.Errorf("%w: give a directory that does not have these files yet", err)
		}
		c.tell("Wrote %d files to %s.", schema.Latest, dir)
		return nil
	}
	return fs.WalkDir(migrations.FS(), ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		sql, err := fs.ReadFile(migrations.FS(), name)
		fmt.Printf("-- %s\n%s\n", name, sql)
		return err
	})
}
