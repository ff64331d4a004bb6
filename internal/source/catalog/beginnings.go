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

// A Beginning is where in the log a group began to read a stream. Events up to there are never given to the group,
// because it may have had later ones of their keys.
type Beginning struct {
	// After is the position of the last event that the group did not get. It has no token.
	After wire.Position
	// Assumed means that the group is older than this record. It had finished with the events up to After by then,
	// but it is not known which of them it got.
	Assumed bool
}

// Skips reports whether the group is known never to have got the event at the position.
func (b Beginning) Skips(event wire.Position) bool { return !b.Assumed && b.excludes(event) }

func (b Beginning) excludes(event wire.Position) bool { return !b.After.Before(event) }

// Beginnings has the groups' beginnings, by stream and then by group.
type Beginnings map[string]map[string]Beginning

// HasAll reports whether each group of the lane has a beginning.
func (b Beginnings) HasAll(lane wire.Lane) bool {
	for _, group := range lane.Groups {
		if _, has := b[lane.Stream][group]; !has {
			return false
		}
	}
	return true
}

// Exclusions says which groups must skip which of a stream's events. The events are in the order of the log.
func (b Beginnings) Exclusions(stream string, events []wire.Position) []wire.Exclusion {
	var exclusions []wire.Exclusion
	for len(events) > 0 {
		// The same groups skip each event up to the earliest of their beginnings.
		var groups []string
		var earliest Beginning
		for group, beginning := range b[stream] {
			if !beginning.excludes(events[0]) {
				continue
			}
			if len(groups) == 0 || beginning.After.Before(earliest.After) {
				earliest = beginning
			}
			groups = append(groups, group)
		}
		if len(groups) == 0 {
			break
		}
		slices.Sort(groups)

		count := 1
		for count < len(events) && earliest.excludes(events[count]) {
			count++
		}
		exclusions = append(exclusions, wire.Exclusion{Count: count, Groups: groups})
		events = events[count:]
	}
	return exclusions
}

const beginningsSQL = `SELECT stream, group_name, after_batch, after_id, assumed FROM tailpost.beginnings`

// collectBeginnings arranges for the rows of a query with beginningsSQL to land in into.
func collectBeginnings(query *pgx.QueuedQuery, into Beginnings) {
	pg.ForEach(query, func(row pgx.CollectableRow) error {
		var stream, group string
		var beginning Beginning
		err := row.Scan(&stream, &group, &beginning.After.Batch, &beginning.After.ID, &beginning.Assumed)
		if err != nil {
			return err
		}
		if into[stream] == nil {
			into[stream] = map[string]Beginning{}
		}
		into[stream][group] = beginning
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

// A Start says where the groups of a stream that have no beginning yet began.
type Start struct {
	// Floor is certainly before their first event. After is the last position before it, as far as Redis could tell.
	Floor, After wire.Position
	// Doubt is a position beyond which they have certainly missed no event.
	Doubt wire.Position
}

// A startRow is a Start, as the JSON that beginSQL takes.
type startRow struct {
	Stream     string    `json:"stream"`
	FloorBatch int64     `json:"floor_batch"`
	FloorID    int64     `json:"floor_id"`
	FloorToken uuid.UUID `json:"floor_token"`
	AfterBatch int64     `json:"after_batch"`
	AfterID    int64     `json:"after_id"`
	DoubtBatch int64     `json:"doubt_batch"`
	DoubtID    int64     `json:"doubt_id"`
}

const beginSQL = `
	INSERT INTO tailpost.beginnings
	    (stream, group_name, floor_batch, floor_id, floor_token, after_batch, after_id, doubt_batch, doubt_id)
	SELECT start.stream, known.name, start.floor_batch, start.floor_id, start.floor_token,
	       start.after_batch, start.after_id, start.doubt_batch, start.doubt_id
	FROM json_populate_recordset(NULL::tailpost.beginnings, $1::text::json) start,
	     LATERAL (SELECT DISTINCT unnest(groups) AS name FROM tailpost.lanes WHERE stream = start.stream) known
	ON CONFLICT DO NOTHING`

// Begin records the start of each stream as the beginning of those of its groups that have none.
func Begin(ctx context.Context, db *pgxpool.Pool, starts map[string]Start) error {
	rows := make([]startRow, 0, len(starts))
	for stream, start := range starts {
		rows = append(rows, startRow{
			Stream:     stream,
			FloorBatch: start.Floor.Batch,
			FloorID:    start.Floor.ID,
			FloorToken: start.Floor.Token,
			AfterBatch: start.After.Batch,
			AfterID:    start.After.ID,
			DoubtBatch: start.Doubt.Batch,
			DoubtID:    start.Doubt.ID,
		})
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
	INSERT INTO tailpost.beginnings (stream, group_name, floor_batch, floor_id, floor_token, after_batch, after_id)
	VALUES ($1, $2, $3, $4, $5, $3, $4)`

// BeginAt records that a group which a replay creates begins after the position.
func BeginAt(ctx context.Context, amending pgx.Tx, stream, group string, after wire.Position) error {
	if _, err := amending.Exec(ctx, forgetBeginningSQL, stream, group); err != nil {
		return err
	}
	_, err := amending.Exec(ctx, beginAtSQL, stream, group, after.Batch, after.ID, after.Token)
	return err
}

const forgetBeginningSQL = `DELETE FROM tailpost.beginnings WHERE stream = $1 AND group_name = $2`
