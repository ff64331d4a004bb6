package catalog

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/tailpost/tailpost/internal/pg"
	"github.com/tailpost/tailpost/internal/wire"
)

// Controls has what operators have told groups, by stream and then by group.
type Controls map[string]map[string]wire.Control

// LoadControls reads every group's control.
func LoadControls(ctx context.Context, db *pgxpool.Pool) (Controls, error) {
	controls := Controls{}
	err := pg.Run(ctx, db, func(b *pgx.Batch) { queueControls(b, controls) })
	return controls, err
}

// queueControls arranges for every group's control to land in into.
func queueControls(b *pgx.Batch, into Controls) {
	query := b.Queue(`SELECT stream, group_name, revision, paused, start_at FROM tailpost.group_controls`)
	pg.ForEach(query, func(row pgx.CollectableRow) error {
		var stream, group string
		var control wire.Control
		if err := row.Scan(&stream, &group, &control.Revision, &control.Paused, &control.Start); err != nil {
			return err
		}
		if into[stream] == nil {
			into[stream] = map[string]wire.Control{}
		}
		into[stream][group] = control
		return nil
	})
}

const adoptSQL = `
	INSERT INTO tailpost.group_controls AS stored (stream, group_name, revision, paused, start_at)
	VALUES ($1, $2, $3, $4, $5)
	ON CONFLICT (stream, group_name) DO UPDATE
	SET revision = excluded.revision, paused = excluded.paused, start_at = excluded.start_at
	WHERE stored.revision < excluded.revision`

// Adopt stores a control that another source has made, unless this source has a later one.
func Adopt(ctx context.Context, amending pgx.Tx, stream, group string, control wire.Control) error {
	_, err := amending.Exec(ctx, adoptSQL, stream, group, control.Revision, control.Paused, control.Start)
	return err
}

// An Order names the parts of a control to replace. Nil leaves one as it is.
type Order struct {
	Paused *bool
	Start  *time.Time
}

// A control's revision is the clock in microseconds, unless that would not raise it. A plain counter could fall
// below a revision that consumers remember, once this database is restored from a backup.
const tellSQL = `
	INSERT INTO tailpost.group_controls AS stored (stream, group_name, revision, paused, start_at)
	VALUES (
	    @stream,
	    @group,
	    extract(epoch FROM clock_timestamp()) * 1e6,
	    coalesce(@paused, false),
	    coalesce(@start::timestamptz, @no_start)
	)
	ON CONFLICT (stream, group_name) DO UPDATE
	SET revision = greatest(stored.revision + 1, excluded.revision),
	    paused = coalesce(@paused, stored.paused),
	    start_at = coalesce(@start, stored.start_at)
	RETURNING revision, paused, start_at`

// Tell changes a group's control, and returns it as it now is.
func Tell(ctx context.Context, amending pgx.Tx, stream, group string, order Order) (wire.Control, error) {
	row := amending.QueryRow(ctx, tellSQL, pgx.StrictNamedArgs{
		"stream":   stream,
		"group":    group,
		"paused":   order.Paused,
		"start":    order.Start,
		"no_start": time.Time{},
	})
	var control wire.Control
	err := row.Scan(&control.Revision, &control.Paused, &control.Start)
	return control, err
}
