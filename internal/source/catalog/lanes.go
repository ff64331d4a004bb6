package catalog

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/tailpost/tailpost/internal/pg"
	"github.com/tailpost/tailpost/internal/wire"
)

// State is the whole catalog at one moment.
type State struct {
	Source     string
	Namespace  wire.Namespace
	Revision   uuid.UUID
	Checkpoint wire.Position
	Lanes      []Lane // by stream and shard
	Settings   SettingsByStream
	// Declared has the groups of streams that have no lane yet.
	Declared map[string][]string
	Controls Controls
}

// ErrStale means that the catalog has changed since it was loaded: another relay took over, an
// operator changed it, or Postgres went back.
var ErrStale = errors.New("the catalog has changed")

// Load reads the catalog. The checkpoint comes first: the lanes may be newer than it, never older.
func Load(ctx context.Context, db *pgxpool.Pool) (State, error) {
	s := State{Settings: SettingsByStream{}, Declared: map[string][]string{}, Controls: Controls{}}
	err := pg.Run(ctx, db, func(b *pgx.Batch) {
		b.Queue(`SELECT source, namespace, revision, checkpoint_batch, checkpoint_id, checkpoint_token FROM tailpost.relay`).
			QueryRow(func(row pgx.Row) error {
				return row.Scan(&s.Source, &s.Namespace, &s.Revision, &s.Checkpoint.Batch, &s.Checkpoint.ID, &s.Checkpoint.Token)
			})
		pg.Collect(b.Queue(`
			SELECT stream, shard, shards, replays, floor_batch, floor_id, floor_token, head_batch, head_id, head_token, behind, groups, hold, cause
			FROM tailpost.lanes ORDER BY stream, shard`), scanLane, &s.Lanes)
		queueSettings(b, s.Settings)
		queueControls(b, s.Controls)
		b.Queue(`SELECT stream, name FROM tailpost.declared_groups ORDER BY name`).Query(func(rows pgx.Rows) error {
			var stream, group string
			_, err := pgx.ForEachRow(rows, []any{&stream, &group}, func() error {
				s.Declared[stream] = append(s.Declared[stream], group)
				return nil
			})
			return err
		})
	})
	if err != nil {
		return s, fmt.Errorf("load the catalog: %w", err)
	}
	return s, nil
}

func scanLane(row pgx.CollectableRow) (l Lane, err error) {
	err = row.Scan(&l.Stream, &l.Shard, &l.Shards, &l.Replays, &l.Floor.Batch, &l.Floor.ID, &l.Floor.Token,
		&l.Head.Batch, &l.Head.ID, &l.Head.Token, &l.Behind, &l.Groups, &l.Hold.Kind, &l.Hold.Cause)
	return l, err
}

// Current is the part of the catalog that changes under a working relay.
type Current struct {
	Settings SettingsByStream
	// Retained is when the oldest batch was sequenced that a replay could still send whole.
	Retained time.Time
}

// Refresh returns that part, or ErrStale.
func Refresh(ctx context.Context, db *pgxpool.Pool, revision uuid.UUID) (Current, error) {
	c := Current{Settings: SettingsByStream{}}
	var stored uuid.UUID
	err := pg.Run(ctx, db, func(b *pgx.Batch) {
		b.Queue(`SELECT revision, coalesce((SELECT created_at FROM tailpost.log WHERE batch > swept ORDER BY batch LIMIT 1), now()) FROM tailpost.relay`).
			QueryRow(func(row pgx.Row) error { return row.Scan(&stored, &c.Retained) })
		queueSettings(b, c.Settings)
	})
	if err == nil && stored != revision {
		err = ErrStale
	}
	return c, err
}

type laneRow struct {
	Stream     string    `json:"stream"`
	Shard      int       `json:"shard"`
	Shards     int       `json:"shards"`
	Replays    int       `json:"replays"`
	FloorBatch int64     `json:"floor_batch"`
	FloorID    int64     `json:"floor_id"`
	FloorToken uuid.UUID `json:"floor_token"`
	HeadBatch  int64     `json:"head_batch"`
	HeadID     int64     `json:"head_id"`
	HeadToken  uuid.UUID `json:"head_token"`
	Behind     bool      `json:"behind"`
	Groups     []string  `json:"groups"`
	Hold       HoldKind  `json:"hold"`
	Cause      string    `json:"cause"`
}

// Save records the checkpoint with the lanes that have changed, and returns the new revision,
// or ErrStale.
func Save(ctx context.Context, db *pgxpool.Pool, revision uuid.UUID, checkpoint wire.Position, changed []Lane) (uuid.UUID, error) {
	rows := make([]laneRow, len(changed))
	for i, l := range changed {
		rows[i] = laneRow{
			l.Stream, l.Shard, l.Shards, l.Replays, l.Floor.Batch, l.Floor.ID, l.Floor.Token, l.Head.Batch, l.Head.ID, l.Head.Token,
			l.Behind, append([]string{}, l.Groups...), l.Hold.Kind, wire.MakeStorable(l.Hold.Cause, 4<<10),
		}
	}
	document, err := json.Marshal(rows)
	if err != nil {
		return uuid.Nil, err
	}
	next, err := pg.One(ctx, db, pgx.RowTo[uuid.NullUUID], `SELECT tailpost.save($1, $2, $3, $4, $5::text::json)`,
		revision, checkpoint.Batch, checkpoint.ID, checkpoint.Token, string(document))
	switch {
	case err != nil:
		return uuid.Nil, fmt.Errorf("save the catalog: %w", err)
	case !next.Valid:
		return uuid.Nil, ErrStale
	}
	return next.UUID, nil
}
