package catalog

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/tailpost/tailpost/internal/pg"
	"github.com/tailpost/tailpost/internal/wire"
)

// newBeginning pairs the columns after_batches and after_ids.
func newBeginning(batches, ids []int64) wire.Beginning {
	beginning := make(wire.Beginning, len(batches))
	for shard := range beginning {
		beginning[shard] = wire.Position{Batch: batches[shard], ID: ids[shard]}
	}
	return beginning
}

// Beginnings has the groups' beginnings, by stream and then by group.
type Beginnings map[string]map[string]wire.Beginning

// Lacking returns those of a stream's groups that have no beginning.
func (b Beginnings) Lacking(stream string, groups []string) []string {
	var lacking []string
	for _, group := range groups {
		if b[stream][group] == nil {
			lacking = append(lacking, group)
		}
	}
	return lacking
}

// OnShard returns, by group, the position up to which the group needs no event of one of the stream's shards.
func (b Beginnings) OnShard(stream string, shard, shards int) map[string]wire.Position {
	positions := make(map[string]wire.Position, len(b[stream]))
	for group, beginning := range b[stream] {
		positions[group] = beginning.OnShard(shard, shards)
	}
	return positions
}

// NotFor lists the groups that must skip an event of the stream, because they began after it.
func (b Beginnings) NotFor(stream string, event wire.Repeat) []string {
	var groups []string
	for group, beginning := range b[stream] {
		if beginning.Excludes(event.Position, event.Route) {
			groups = append(groups, group)
		}
	}
	slices.Sort(groups)
	return groups
}

const beginningsSQL = `SELECT stream, group_name, after_batches, after_ids FROM tailpost.beginnings`

// collectBeginnings arranges for the rows of a query with beginningsSQL to land in into.
func collectBeginnings(query *pgx.QueuedQuery, into Beginnings) {
	pg.ForEach(query, func(row pgx.CollectableRow) error {
		var stream, group string
		var batches, ids []int64
		if err := row.Scan(&stream, &group, &batches, &ids); err != nil {
			return err
		}
		if into[stream] == nil {
			into[stream] = map[string]wire.Beginning{}
		}
		into[stream][group] = newBeginning(batches, ids)
		return nil
	})
}

// LoadBeginnings reads the beginnings of the streams' groups.
func LoadBeginnings(ctx context.Context, db *pgxpool.Pool, streams []string) (Beginnings, error) {
	beginnings := Beginnings{}
	err := pg.Run(ctx, db, func(b *pgx.Batch) {
		collectBeginnings(b.Queue(beginningsSQL+whereListed, streams), beginnings)
	})
	return beginnings, err
}

// LoadLanes reads the streams' lanes, and the checkpoint up to which those that are not behind have had their events.
func LoadLanes(
	ctx context.Context, db *pgxpool.Pool, streams []string,
) (lanes []wire.Lane, checkpoint wire.Position, err error) {
	var state State
	err = pg.Run(ctx, db, func(b *pgx.Batch) {
		queueRelayRow(b, &state)
		pg.Collect(b.Queue(selectLanesSQL+whereListed, streams), scanLane, &lanes)
	})
	return lanes, state.Checkpoint, err
}

// A Start says where a group that has no beginning yet began.
type Start struct {
	Stream, Group string
	After         wire.Beginning
	// Floor is a position before all of the group's events, from which a lane can be refilled.
	Floor wire.Position
	// Doubt is a position beyond which the group has certainly missed no event.
	Doubt wire.Position
}

// A startRow is a Start, as the JSON that beginSQL takes.
type startRow struct {
	Stream       string    `json:"stream"`
	Group        string    `json:"group_name"`
	FloorBatch   int64     `json:"floor_batch"`
	FloorID      int64     `json:"floor_id"`
	FloorToken   uuid.UUID `json:"floor_token"`
	AfterBatches []int64   `json:"after_batches"`
	AfterIDs     []int64   `json:"after_ids"`
	DoubtBatch   int64     `json:"doubt_batch"`
	DoubtID      int64     `json:"doubt_id"`
}

func (s Start) row() startRow {
	row := startRow{
		Stream:     s.Stream,
		Group:      s.Group,
		FloorBatch: s.Floor.Batch,
		FloorID:    s.Floor.ID,
		FloorToken: s.Floor.Token,
		DoubtBatch: s.Doubt.Batch,
		DoubtID:    s.Doubt.ID,
	}
	for _, after := range s.After {
		row.AfterBatches = append(row.AfterBatches, after.Batch)
		row.AfterIDs = append(row.AfterIDs, after.ID)
	}
	return row
}

// A group that has been dropped meanwhile gets no beginning.
const beginSQL = `
	INSERT INTO tailpost.beginnings (stream, group_name, floor_batch, floor_id, floor_token,
	                                 after_batches, after_ids, doubt_batch, doubt_id)
	SELECT stream, group_name, floor_batch, floor_id, floor_token,
	       after_batches, after_ids, doubt_batch, doubt_id
	FROM json_populate_recordset(NULL::tailpost.beginnings, $1::text::json) start
	WHERE EXISTS (SELECT FROM tailpost.lanes WHERE stream = start.stream AND start.group_name = ANY (groups))
	ON CONFLICT DO NOTHING`

// Begin records each start as its group's beginning, unless the group has one.
func Begin(ctx context.Context, db *pgxpool.Pool, starts []Start) error {
	rows := make([]startRow, len(starts))
	for i, start := range starts {
		rows[i] = start.row()
	}
	document, err := json.Marshal(rows)
	if err != nil {
		return err
	}
	err = pg.Run(ctx, db, func(b *pgx.Batch) {
		b.Queue(`SELECT tailpost.commit_durably()`)
		b.Queue(beginSQL, string(document))
	})
	if err != nil {
		return fmt.Errorf("record where groups began: %w", err)
	}
	return nil
}

const beginAtSQL = `
	INSERT INTO tailpost.beginnings
	    (stream, group_name, floor_batch, floor_id, floor_token, after_batches, after_ids)
	VALUES ($1, $2, $3, $4, $5, ARRAY[$3::bigint], ARRAY[$4::bigint])`

// BeginAt records that a group which a replay creates begins after the position.
func BeginAt(ctx context.Context, amending pgx.Tx, stream, group string, after wire.Position) error {
	if _, err := amending.Exec(ctx, forgetBeginningSQL, stream, group); err != nil {
		return err
	}
	_, err := amending.Exec(ctx, beginAtSQL, stream, group, after.Batch, after.ID, after.Token)
	return err
}

const forgetBeginningSQL = `DELETE FROM tailpost.beginnings WHERE stream = $1 AND group_name = $2`
