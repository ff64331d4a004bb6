package store

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"

	"github.com/jackc/pgx/v5"

	"github.com/tailpost/tailpost/internal/pg"
	"github.com/tailpost/tailpost/internal/window"
	"github.com/tailpost/tailpost/internal/wire"
)

// Progress is what the database knows of how far a group has got in one stream.
type Progress struct {
	// Identity is the id that the database has as a source.
	Identity string
	// History is zero, and Shards empty, if it knows nothing.
	History wire.History
	Shards  []ShardProgress
	// IsReplaced means that the history began in another database, of which this one is a standby, backup or copy.
	IsReplaced bool
	// HasRetries means that some parked event or dead letter is to be tried again.
	HasRetries bool
}

// ShardProgress is a shard's latest checkpoint, with the place that the group had reached by then.
type ShardProgress struct {
	Checkpoint wire.Checkpoint
	ShardPlace
	// IsConfirmed means that the group has worked on from that place since the database could last have gone back.
	IsConfirmed bool
}

// A ShardPlace says in two ways from where a group would have to read again. The zero value of each means unknown.
type ShardPlace struct {
	// Entry serves while the stream has it.
	Entry wire.EntryID
	// Positions serve for as long as the sources keep their events.
	Positions window.Positions
}

// One statement reads both tables, so that the rows are of the history.
const progressSQL = `
	SELECT h.id, h.ticket, h.earlier, h.abandoned,
	       h.ticket <> $2 AND h.timeline <> (SELECT tailpost.current_timeline()),
	       p.shard, count(*) OVER (), p.checkpoint, p.calls, p.call_ms, p.underived, p.entry, p.positions::text,
	       p.confirmed
	FROM tailpost.histories h JOIN tailpost.progress p USING (subscription)
	WHERE subscription = $1 ORDER BY p.shard`

const hasRetriesSQL = `
	SELECT EXISTS (SELECT FROM tailpost.waiting_keys WHERE subscription = $1 AND due IS NOT NULL)
	    OR EXISTS (SELECT FROM tailpost.dead_letters WHERE subscription = $1 AND retry)`

// Progress reads the subscription's.
func (p *Postgres) Progress(ctx context.Context) (Progress, error) {
	ctx, cancel := context.WithTimeout(ctx, p.Statement)
	defer cancel()

	var progress Progress
	err := pg.Run(ctx, p.db, func(batch *pgx.Batch) {
		batch.Queue(checkTicketSQL, p.Subscription.Ticket.Text)
		batch.Queue(`SELECT tailpost.identity()`).QueryRow(func(row pgx.Row) error {
			return row.Scan(&progress.Identity)
		})
		batch.Queue(hasRetriesSQL, p.Subscription.ID).QueryRow(func(row pgx.Row) error {
			return row.Scan(&progress.HasRetries)
		})
		pg.ForEach(batch.Queue(progressSQL, p.Subscription.ID, p.Subscription.Ticket.Text), progress.scanShard)
	})
	return progress, p.explain(err)
}

func (p *Progress) scanShard(row pgx.CollectableRow) error {
	var shard ShardProgress
	var entry, positions string
	history := &p.History
	checkpoint := &shard.Checkpoint
	outside := &checkpoint.Outside
	err := row.Scan(&history.ID, &history.Ticket, &history.Earlier, &history.Abandoned, &p.IsReplaced,
		&checkpoint.Shard, &checkpoint.Shards, &checkpoint.Number, &outside.Calls, &outside.CallMillis, &outside.Underived,
		&entry, &positions, &shard.IsConfirmed)
	if err != nil {
		return err
	}
	if err := json.Unmarshal([]byte(positions), &shard.Positions); err != nil {
		return err
	}
	checkpoint.History = history.ID
	shard.Entry = wire.ParseEntryID(entry)
	p.Shards = append(p.Shards, shard)
	return nil
}

// IsInLog reports whether the database, as a source, still has the history that led to a position.
func (p *Postgres) IsInLog(ctx context.Context, position wire.Position) (bool, error) {
	ctx, cancel := context.WithTimeout(ctx, p.Statement)
	defer cancel()
	isInLog, err := pg.One(ctx, p.db, pgx.RowTo[bool], `SELECT tailpost.is_in_log($1, $2)`, position.Batch, position.Token)
	return isInLog, p.explain(err)
}

const beginHistorySQL = `
	SELECT tailpost.begin_history(
	    for_subscription => $1, previous_id => $2, new_id => $3, new_ticket => $4,
	    new_earlier => coalesce($5::text[], '{}'), new_abandoned => coalesce($6::text[], '{}'),
	    shards => $7, start_positions => $8::jsonb)::text`

// BeginHistory durably begins the next history, of a stream with so many shards. It returns false if another replica
// has begun one since the progress was read.
func (p *Postgres) BeginHistory(ctx context.Context, from Progress, next wire.History, shards int) (bool, error) {
	positions := make([]window.Positions, len(from.Shards))
	for i, shard := range from.Shards {
		positions[i] = shard.Positions
	}
	start, err := json.Marshal(window.Earliest(positions...))
	if err != nil {
		return false, err
	}
	answer, err := p.commitStatement(ctx, statement{sql: beginHistorySQL, args: []any{
		p.Subscription.ID, from.History.ID, next.ID, next.Ticket, next.Earlier, next.Abandoned, shards, string(start),
	}})
	return answer == "true", err
}

// An Advance is what one shard has done since its last checkpoint.
type Advance struct {
	Subscription int32
	// After is a checkpoint that the database must still have.
	After   wire.Checkpoint
	Place   ShardPlace
	Outside wire.OutsideEffects
}

// A shardKey names a row of the table of progress. It includes the history, because a replica may still hold a shard
// of the same number from before the shard count changed.
type shardKey struct {
	Subscription int32  `json:"subscription"`
	Shard        int    `json:"shard"`
	History      string `json:"history"`
}

type outsideColumns struct {
	Calls      int64 `json:"calls"`
	CallMillis int64 `json:"call_ms"`
	Underived  int64 `json:"underived"`
}

// tailpost.take_checkpoints takes advanceRows, and returns checkpointRows.
type (
	advanceRow struct {
		shardKey
		outsideColumns
		After     int64            `json:"after"`
		Entry     string           `json:"entry,omitempty"`
		Positions window.Positions `json:"positions,omitempty"`
	}
	checkpointRow struct {
		shardKey
		outsideColumns
		Checkpoint int64 `json:"checkpoint"`
	}
)

const (
	checkpointSQL        = `SELECT tailpost.take_checkpoints($1::jsonb)::text`
	probingCheckpointSQL = checkpointSQL + ` FROM tailpost.probe_inbox($2)`
)

// TakeCheckpoints saves the advances in one statement, and so makes every earlier commit durable. They may be of any
// subscriptions that have this one's ticket. With probe, it also fails unless the database could record an event's id.
//
// It returns a checkpoint for each advance. That is zero if the database is no longer in the advance's history.
func (p *Postgres) TakeCheckpoints(ctx context.Context, advances []Advance, probe bool) ([]wire.Checkpoint, error) {
	rows := make([]advanceRow, len(advances))
	for i, advance := range advances {
		rows[i] = advance.row()
	}
	encoded, err := json.Marshal(rows)
	if err != nil {
		return nil, err
	}
	s := statement{sql: checkpointSQL, args: []any{string(encoded)}}
	if probe {
		s = statement{sql: probingCheckpointSQL, args: []any{string(encoded), p.Subscription.ID}}
	}
	answer, err := p.commitStatement(ctx, s)
	if err != nil {
		return nil, err
	}

	var taken []checkpointRow
	if err := json.Unmarshal([]byte(answer), &taken); err != nil {
		return nil, fmt.Errorf("read the checkpoints that Postgres has taken: %w", err)
	}
	takenOf := make(map[shardKey]checkpointRow, len(taken))
	for _, row := range taken {
		takenOf[row.shardKey] = row
	}
	checkpoints := make([]wire.Checkpoint, len(advances))
	for i, advance := range advances {
		if row, isTaken := takenOf[rows[i].shardKey]; isTaken {
			checkpoints[i] = advance.After
			checkpoints[i].Number = row.Checkpoint
			checkpoints[i].Outside = wire.OutsideEffects(row.outsideColumns)
		}
	}
	return checkpoints, nil
}

func (a Advance) row() advanceRow {
	row := advanceRow{
		shardKey:       shardKey{Subscription: a.Subscription, Shard: a.After.Shard, History: a.After.History},
		outsideColumns: outsideColumns(a.Outside),
		After:          a.After.Number,
		Positions:      maps.Clone(a.Place.Positions),
	}
	if a.Place.Entry != (wire.EntryID{}) {
		row.Entry = a.Place.Entry.String()
	}
	// Any client of Redis can make a group that looks like a source's. Its name must not fail every checkpoint.
	maps.DeleteFunc(row.Positions, func(source string, marker wire.Marker) bool {
		return !wire.Storable(source) || !wire.Storable(string(marker))
	})
	return row
}

// ForgetProgress is for a group that has been dropped. If its name is used again, it owes nothing from its old place.
// The checkpoints stay, because a consumer that still runs would take their absence for a loss.
func (o Operator) ForgetProgress(ctx context.Context, streams []string, group string) error {
	const sql = `UPDATE tailpost.progress SET entry = '', positions = '{}' WHERE ` + theirs
	_, err := pg.Exec(ctx, o.DB, sql, string(o.Namespace), streams, group)
	return err
}
