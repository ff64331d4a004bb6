package catalog

import (
	"context"
	"encoding/json"
	"fmt"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/tailpost/tailpost/internal/pg"
	"github.com/tailpost/tailpost/internal/wire"
)

const lanesSQL = selectLanesSQL + ` ORDER BY stream, shard`

const selectLanesSQL = `
	SELECT stream, shard, shards, replays,
	       floor_batch, floor_id, floor_token,
	       head_batch, head_id, head_token,
	       behind, groups, hold, cause
	FROM tailpost.lanes`

func scanLane(row pgx.CollectableRow) (wire.Lane, error) {
	var lane wire.Lane
	err := row.Scan(
		&lane.Stream, &lane.Shard, &lane.Shards, &lane.Replays,
		&lane.Floor.Batch, &lane.Floor.ID, &lane.Floor.Token,
		&lane.Head.Batch, &lane.Head.ID, &lane.Head.Token,
		&lane.Behind, &lane.Groups, &lane.Hold.Kind, &lane.Hold.Cause,
	)
	return lane, err
}

// A laneRow is a row of tailpost.lanes, as the JSON that tailpost.save takes.
type laneRow struct {
	Stream     string        `json:"stream"`
	Shard      int           `json:"shard"`
	Shards     int           `json:"shards"`
	Replays    int           `json:"replays"`
	FloorBatch int64         `json:"floor_batch"`
	FloorID    int64         `json:"floor_id"`
	FloorToken uuid.UUID     `json:"floor_token"`
	HeadBatch  int64         `json:"head_batch"`
	HeadID     int64         `json:"head_id"`
	HeadToken  uuid.UUID     `json:"head_token"`
	Behind     bool          `json:"behind"`
	Groups     []string      `json:"groups"`
	Hold       wire.HoldKind `json:"hold"`
	Cause      string        `json:"cause"`
}

// maxCause bounds the stored cause of a hold, which may quote a server's error.
const maxCause = 4 << 10

func rowOf(lane wire.Lane) laneRow {
	return laneRow{
		Stream:     lane.Stream,
		Shard:      lane.Shard,
		Shards:     lane.Shards,
		Replays:    lane.Replays,
		FloorBatch: lane.Floor.Batch,
		FloorID:    lane.Floor.ID,
		FloorToken: lane.Floor.Token,
		HeadBatch:  lane.Head.Batch,
		HeadID:     lane.Head.ID,
		HeadToken:  lane.Head.Token,
		Behind:     lane.Behind,
		Groups:     append([]string{}, lane.Groups...), // nil would be stored as NULL
		Hold:       lane.Hold.Kind,
		Cause:      wire.MakeStorable(lane.Hold.Cause, maxCause),
	}
}

// Save records the checkpoint with the lanes that have changed, and returns the new revision. If the
// revision is no longer the given one, it saves nothing and returns ErrStale.
func Save(
	ctx context.Context, db *pgxpool.Pool, revision uuid.UUID, checkpoint wire.Position, changed []wire.Lane,
) (uuid.UUID, error) {
	rows := make([]laneRow, len(changed))
	for i, lane := range changed {
		rows[i] = rowOf(lane)
	}
	document, err := json.Marshal(rows)
	if err != nil {
		return uuid.Nil, err
	}
	newRevision, err := pg.One(ctx, db, pgx.RowTo[uuid.NullUUID], `SELECT tailpost.save($1, $2, $3, $4, $5::text::json)`,
		revision, checkpoint.Batch, checkpoint.ID, checkpoint.Token, string(document))
	if err != nil {
		return uuid.Nil, fmt.Errorf("save the catalog: %w", err)
	}
	if !newRevision.Valid {
		return uuid.Nil, ErrStale
	}
	return newRevision.UUID, nil
}
