// Package catalog keeps in Postgres what all relays must agree on: each stream's settings, each lane's
// floor and groups, the groups' controls and beginnings, the checkpoint, and the lease.
//
// The catalog has a revision, which is replaced whenever a relay saves, a relay takes the lease, or an operator
// amends it. A relay can save only under the revision that it last saw, so a stale one overwrites nothing.
package catalog

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/tailpost/tailpost/internal/pg"
	"github.com/tailpost/tailpost/internal/wire"
)

// State is the whole catalog.
type State struct {
	// Source is the id by which Redis knows this database.
	Source    string
	Namespace wire.Namespace
	Revision  uuid.UUID
	// Checkpoint is the position up to which the relay had read the log when it last saved.
	Checkpoint wire.Position
	// Lanes are in the order of stream and shard.
	Lanes    []wire.Lane
	Settings wire.SettingsByStream
	// Declared has the groups of streams that have no lane yet, by stream.
	Declared map[string][]string
	Controls Controls
	// Beginnings lacks a group until a relay has recorded where it began.
	Beginnings Beginnings
}

// ErrStale means that the catalog has changed since it was loaded: another relay took over, an
// operator changed it, or Postgres went back to an earlier state.
var ErrStale = errors.New("the catalog has changed")

// Load reads the catalog.
func Load(ctx context.Context, db *pgxpool.Pool) (State, error) {
	state := State{
		Settings:   wire.SettingsByStream{},
		Declared:   map[string][]string{},
		Controls:   Controls{},
		Beginnings: Beginnings{},
	}
	err := pg.Run(ctx, db, func(b *pgx.Batch) {
		// Each statement has its own snapshot, and a relay may save between two. So the checkpoint is read
		// first: the lanes may then be newer than it, but never older.
		queueRelayRow(b, &state)
		pg.Collect(b.Queue(lanesSQL), scanLane, &state.Lanes)
		queueSettings(b, state.Settings)
		queueControls(b, state.Controls)
		queueDeclaredGroups(b, state.Declared)
		collectBeginnings(b.Queue(beginningsSQL), state.Beginnings)
	})
	if err != nil {
		return state, fmt.Errorf("load the catalog: %w", err)
	}
	return state, nil
}

func queueRelayRow(b *pgx.Batch, into *State) {
	const sql = `SELECT source, namespace, revision, checkpoint_batch, checkpoint_id, checkpoint_token FROM tailpost.relay`
	b.Queue(sql).QueryRow(func(row pgx.Row) error {
		checkpoint := &into.Checkpoint
		return row.Scan(&into.Source, &into.Namespace, &into.Revision, &checkpoint.Batch, &checkpoint.ID, &checkpoint.Token)
	})
}

func queueDeclaredGroups(b *pgx.Batch, into map[string][]string) {
	query := b.Queue(`SELECT stream, name FROM tailpost.declared_groups ORDER BY name`)
	pg.ForEach(query, func(row pgx.CollectableRow) error {
		var stream, group string
		if err := row.Scan(&stream, &group); err != nil {
			return err
		}
		into[stream] = append(into[stream], group)
		return nil
	})
}

// Current is the part of the catalog that can change without a new revision, and so under a working relay.
type Current struct {
	Settings wire.SettingsByStream
	// Retained is when the oldest batch was sequenced that a replay could still send whole.
	Retained time.Time
}

// relay.swept is the last batch that clean-up has been through.
const currentSQL = `
	SELECT revision,
	       coalesce((SELECT created_at FROM tailpost.log WHERE batch > relay.swept ORDER BY batch LIMIT 1), now())
	FROM tailpost.relay`

// Refresh reads the Current part. It returns ErrStale if the revision is no longer the given one.
func Refresh(ctx context.Context, db *pgxpool.Pool, revision uuid.UUID) (Current, error) {
	current := Current{Settings: wire.SettingsByStream{}}
	var storedRevision uuid.UUID
	err := pg.Run(ctx, db, func(b *pgx.Batch) {
		b.Queue(currentSQL).QueryRow(func(row pgx.Row) error { return row.Scan(&storedRevision, &current.Retained) })
		queueSettings(b, current.Settings)
	})
	if err != nil {
		return current, err
	}
	if storedRevision != revision {
		return current, ErrStale
	}
	return current, nil
}
