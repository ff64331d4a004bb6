package main

import (
	"bytes"
	"context"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"strings"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/urfave/cli/v3"

	"github.com/tailpost/tailpost/internal/pg/schema"
	"github.com/tailpost/tailpost/migrations"
)

func migrateCommand() *cli.Command {
	return &cli.Command{
		Name:  "migrate",
		Usage: "create or upgrade the tailpost schema",
		Commands: []*cli.Command{
			{
				Name:   "up",
				Usage:  "apply the missing migrations; safe to run on every deploy, even from several machines at once",
				Action: orEveryDatabase(run(noArgs, migrateUp), migrateFleetUp),
			},
			{
				Name:   "status",
				Usage:  "show the schema's version, and exit with 1 if migrations are missing",
				Action: orEveryDatabase(run(noArgs, migrateStatus), migrateFleetStatus),
			},
			{
				Name:  "print",
				Usage: "print the migrations as SQL, for your own migration tool",
				Flags: []cli.Flag{
					fileFlag("dir", "write the migrations as files into `DIR`, instead of printing them"),
					&cli.StringFlag{Name: "format", Value: "goose", Usage: "name the files for `goose|golang-migrate`"},
					&cli.StringFlag{Name: "from", Usage: "include only the migrations after this `VERSION`"},
				},
				Action: run(noArgs, printMigrations),
			},
		},
	}
}

func migrateUp(ctx context.Context, c *call) error {
	db, err := c.openDatabase(ctx)
	if err != nil {
		return err
	}
	// A migration tells the default log of its progress, and of a session that blocks it.
	slog.SetDefault(c.log)
	waiting := c.startProgress("waiting for Postgres")
	err = migrations.Up(ctx, db)
	waiting.stop()
	if err != nil {
		return err
	}
	return showSchemaStatus(ctx, c, db)
}

func migrateStatus(ctx context.Context, c *call) error {
	db, err := c.openDatabase(ctx)
	if err != nil {
		return err
	}
	return showSchemaStatus(ctx, c, db)
}

type schemaStatus struct {
	Version int `json:"version"`
	Latest  int `json:"latest"`
}

func showSchemaStatus(ctx context.Context, c *call, db *pgxpool.Pool) error {
	waiting := c.startProgress("waiting for Postgres")
	current, err := readSchemaVersion(ctx, db)
	waiting.stop()
	if err != nil {
		return err
	}

	isBehind := current < schema.Latest
	err = show(c, schemaStatus{Version: current, Latest: schema.Latest}, func() {
		if isBehind {
			c.say("The schema is at version %d of %d: run `tailpost migrate up`.", current, schema.Latest)
		} else {
			c.say("The schema is up to date, at version %d.", current)
		}
	})
	if err != nil {
		return err
	}
	return troubleIf(isBehind)
}

// readSchemaVersion fails for a schema that is up to date, but was loaded without its rows.
func readSchemaVersion(ctx context.Context, db *pgxpool.Pool) (int, error) {
	current, err := schema.Version(ctx, db)
	if err != nil {
		return 0, err
	}
	if current < schema.Latest {
		return current, nil
	}
	return current, schema.CheckSeeded(ctx, db)
}

func printMigrations(_ context.Context, c *call) error {
	from, err := countFlag(c, "from", schema.Latest)
	if err != nil {
		return err
	}
	suffix, err := migrationSuffix(c.String("format"))
	if err != nil {
		return err
	}
	all, err := fs.Glob(migrations.FS(), "*.sql")
	if err != nil {
		return err
	}
	// The files are sorted, and the first is version 1.
	wanted := all[from:]

	dir := c.String("dir")
	for _, file := range wanted {
		sql, err := fs.ReadFile(migrations.FS(), file)
		if err != nil {
			return err
		}
		name := strings.TrimSuffix(file, ".sql") + suffix
		if dir == "" {
			fmt.Printf("-- %s\n%s\n", name, sql)
			continue
		}
		if err := writeMigration(filepath.Join(dir, name), sql); err != nil {
			return err
		}
	}
	if dir != "" {
		c.tell("%s has the %d file(s) after version %d.", dir, len(wanted), from)
	}
	return nil
}

func migrationSuffix(format string) (string, error) {
	switch strings.ToLower(format) {
	case "goose":
		return ".sql", nil
	case "golang-migrate":
		return ".up.sql", nil
	default:
		return "", fmt.Errorf("--format is %q: use goose or golang-migrate; without --dir, the SQL suits any tool", format)
	}
}

// writeMigration leaves a file that is there already, so that the same command can add a later release's files to a
// directory. It never overwrites one that differs.
func writeMigration(path string, sql []byte) error {
	existing, err := os.ReadFile(path)
	if err == nil {
		// Git may have changed the line ends.
		existing = bytes.ReplaceAll(existing, []byte("\r\n"), []byte("\n"))
		if !bytes.Equal(existing, sql) {
			return fmt.Errorf("%s is there already, and differs: give Tailpost's migrations a directory of their own", path)
		}
		return nil
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil { //nolint:gosec // Anyone may read source files.
		return err
	}
	return os.WriteFile(path, sql, 0o644) //nolint:gosec // Anyone may read source files.
}
