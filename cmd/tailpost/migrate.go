package main

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"strings"

	"github.com/urfave/cli/v3"

	"github.com/tailpost/tailpost/internal/pg/schema"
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
				Flags: []cli.Flag{
					&cli.StringFlag{Name: "dir", Usage: "write them as files into `DIR` instead", TakesFile: true},
					&cli.StringFlag{Name: "format", Value: "goose", Usage: "name the files for `goose|golang-migrate`"},
					&cli.StringFlag{Name: "from", Usage: "only those that a database at this `VERSION` lacks"},
				},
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
	slog.SetDefault(c.log) // where the migration names a session that blocks it
	version, err := slowly(c, "waiting for Postgres", func() (int, error) {
		if apply {
			if err := migrations.Up(ctx, db); err != nil {
				return 0, err
			}
		}
		version, err := schema.Version(ctx, db)
		if err != nil || version < schema.Latest {
			return version, err
		}
		return version, schema.CheckSeeded(ctx, db)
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
	from, err := limit(c, "from", schema.Latest)
	if err != nil {
		return err
	}
	suffix, known := map[string]string{"goose": ".sql", "golang-migrate": ".up.sql"}[strings.ToLower(c.String("format"))]
	if !known {
		return fmt.Errorf("--format is %q: use goose or golang-migrate; without --dir, the SQL suits any tool", c.String("format"))
	}
	dir := c.String("dir")
	names, _ := fs.Glob(migrations.FS(), "*.sql") // they are embedded
	for _, name := range names[from:] {
		sql, _ := fs.ReadFile(migrations.FS(), name)
		if name = strings.TrimSuffix(name, ".sql") + suffix; dir == "" {
			fmt.Printf("-- %s\n%s\n", name, sql)
		} else if err := writeOnce(filepath.Join(dir, name), sql); err != nil {
			return err
		}
	}
	if dir != "" {
		c.tell("%s has the %d file(s) after version %d.", dir, len(names)-from, from)
	}
	return nil
}

// writeOnce lets the same command add a later release's files to a directory.
func writeOnce(path string, sql []byte) error {
	if present, err := os.ReadFile(path); err == nil && !bytes.Equal(bytes.ReplaceAll(present, []byte("\r\n"), []byte("\n")), sql) {
		return fmt.Errorf("%s is there already, and differs: give Tailpost's migrations a directory of their own", path)
	} else if err == nil {
		return nil
	}
	return cmp.Or(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, sql, 0o644)) //nolint:gosec // source files
}
