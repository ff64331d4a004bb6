package main

import (
	"context"
	"log/slog"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/tailpost/tailpost/cmd/tailpost/internal/fleet"
	"github.com/tailpost/tailpost/internal/pg/schema"
	"github.com/tailpost/tailpost/migrations"
)

// A namedSchemaStatus is that of one database of a file.
type namedSchemaStatus struct {
	Name string `json:"name"`
	// Version is nil if there is an Error.
	Version *int   `json:"version"`
	Latest  int    `json:"latest"`
	Error   string `json:"error"`
}

func migrateFleetUp(ctx context.Context, c *call) error {
	slog.SetDefault(c.log)
	return showSchemas(ctx, c, "migrating", func(ctx context.Context, name string, db *pgxpool.Pool) (int, error) {
		// A migration may rightly take an hour, so a database that does not answer has to be told apart first.
		version, err := readSchemaVersionSoon(ctx, name, db)
		if err != nil && !schema.Unsuitable(err) {
			return version, err
		}
		if err := migrations.Up(ctx, db); err != nil {
			return 0, err
		}
		return readSchemaVersionSoon(ctx, name, db)
	})
}

func migrateFleetStatus(ctx context.Context, c *call) error {
	return showSchemas(ctx, c, "asking the databases", readSchemaVersionSoon)
}

func readSchemaVersionSoon(ctx context.Context, _ string, db *pgxpool.Pool) (int, error) {
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	return readSchemaVersion(ctx, db)
}

// showSchemas prints the version that visit returns for each database.
func showSchemas(
	ctx context.Context, c *call, doing string, visit func(context.Context, string, *pgxpool.Pool) (int, error),
) error {
	f, err := c.readFleet()
	if err != nil {
		return err
	}
	working := c.startProgress(doing)
	results := fleet.Each(ctx, f, visit)
	working.stop()

	var all []namedSchemaStatus
	upToDate := 0
	for _, result := range results {
		row := namedSchemaStatus{Name: result.Name, Latest: schema.Latest}
		if result.Err != nil {
			row.Error = result.Err.Error()
		} else {
			row.Version = new(result.Value)
		}
		if row.isUpToDate() {
			upToDate++
		}
		all = append(all, row)
	}

	err = show(c, all, func() {
		for _, row := range all {
			if row.Error != "" {
				c.say("%s: %s.", row.Name, row.Error)
			} else if !row.isUpToDate() {
				c.say("%s: the schema is at version %d of %d: run `tailpost migrate up`.", row.Name, *row.Version, row.Latest)
			}
		}
		c.say("%d of %d databases are up to date, at version %d.", upToDate, len(all), schema.Latest)
	})
	if err != nil {
		return err
	}
	return troubleIf(upToDate < len(all))
}

func (s namedSchemaStatus) isUpToDate() bool { return s.Version != nil && *s.Version >= s.Latest }
