package catalog

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/tailpost/tailpost/internal/pg"
	"github.com/tailpost/tailpost/internal/wire"
)

// Controls has what operators have told groups, by stream and group.
type Controls map[string]map[string]wire.Control

func queueControls(b *pgx.Batch, into Controls) {
	b.Queue(`SELECT stream, group_name, revision, paused, start_at FROM tailpost.group_controls`).Query(func(rows pgx.Rows) error {
		var stream, group string
		var c wire.Control
		_, err := pgx.ForEachRow(rows, []any{&stream, &group, &c.Revision, &c.Paused, &c.Start}, func() error {
			if into[stream] == nil {
				into[stream] = map[string]wire.Control{}
			}
			into[stream][group] = c
			return nil
		})
		return err
	})
}

// LoadControls reads them all.
func LoadControls(ctx context.Context, db *pgxpool.Pool) (Controls, error) {
	controls := Controls{}
	err := pg.Run(ctx, db, func(b *pgx.Batch) { queueControls(b, controls) })
	return controls, err
}

// Adopt stores a control that another source has made, unless this one has a later one.
func Adopt(ctx context.Context, amending pgx.Tx, stream, group string, c wire.Control) error {
	_, err := amending.Exec(ctx, `
		INSERT INTO tailpost.group_controls AS stored VALUES ($1, $2, $3, $4, $5)
		ON CONFLICT (stream, group_name) DO UPDATE
		SET revision = excluded.revision, paused = excluded.paused, start_at = excluded.start_at
		WHERE stored.revision < excluded.revision`, stream, group, c.Revision, c.Paused, c.Start)
	return err
}

// An Order names the parts of a control to replace. Nil leaves one as it is.
type Order struct {
	Paused *bool
	Start  *time.Time
}

// Tell changes a group's control. The revision follows the clock, so that it still rises after
// this database has been restored to before one that consumers remember.
func Tell(ctx context.Context, amending pgx.Tx, stream, group string, o Order) (c wire.Control, err error) {
	err = amending.QueryRow(ctx, `
		INSERT INTO tailpost.group_controls AS c
		VALUES ($1, $2, extract(epoch FROM clock_timestamp()) * 1e6, coalesce($3, false), coalesce($4::timestamptz, $5))
		ON CONFLICT (stream, group_name) DO UPDATE
		SET revision = greatest(c.revision + 1, excluded.revision), paused = coalesce($3, c.paused), start_at = coalesce($4, c.start_at)
		RETURNING revision, paused, start_at`, stream, group, o.Paused, o.Start, time.Time{}).Scan(&c.Revision, &c.Paused, &c.Start)
	return c, err
}
