package catalog

import (
	"context"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/tailpost/tailpost/internal/pg"
	"github.com/tailpost/tailpost/internal/wire"
)

const beginAmendingSQL = `
	-- A command that freezes must not keep the relay waiting for these locks.
	SET LOCAL idle_in_transaction_session_timeout = '10s';
	-- This is the lock of clean-up, so no events are deleted meanwhile. Clean-up also takes it before it locks the
	-- row of tailpost.relay, so the two cannot deadlock.
	SELECT pg_advisory_xact_lock(1952541036, 2), tailpost.commit_durably();
	UPDATE tailpost.relay SET revision = gen_random_uuid()`

// Amend lets an operator change the catalog, in one transaction. The catalog is locked while change runs, and
// gets a new revision. So the working relay saves nothing over the change, and loads the catalog afresh.
//
// The functions of this package that have a parameter named amending must be given this transaction.
func Amend(ctx context.Context, db *pgxpool.Pool, change func(amending pgx.Tx) error) error {
	return pg.Transact(ctx, db, func(tx pgx.Tx) error {
		if _, err := tx.Exec(ctx, beginAmendingSQL); err != nil {
			return err
		}
		return change(tx)
	})
}

const addGroupSQL = `
	WITH updated_lane AS (
	    UPDATE tailpost.lanes
	    SET groups = array_remove(groups, $2) || $2::text
	    WHERE stream = $1
	    RETURNING 1
	)
	INSERT INTO tailpost.declared_groups (stream, name)
	SELECT $1, $2
	WHERE NOT EXISTS (SELECT FROM updated_lane)
	ON CONFLICT DO NOTHING`

// AddGroup records a group on each of a stream's lanes. If the stream has no lane yet, it declares the group,
// and the lanes get it when they are made.
func AddGroup(ctx context.Context, amending pgx.Tx, stream, group string) error {
	_, err := amending.Exec(ctx, addGroupSQL, stream, group)
	return err
}

const removeGroupSQL = `
	WITH updated_lane AS (
	    UPDATE tailpost.lanes SET groups = array_remove(groups, $2) WHERE stream = $1
	)
	DELETE FROM tailpost.declared_groups WHERE stream = $1 AND name = $2`

// RemoveGroup undoes AddGroup, and forgets where the group began.
func RemoveGroup(ctx context.Context, amending pgx.Tx, stream, group string) error {
	if _, err := amending.Exec(ctx, forgetBeginningSQL, stream, group); err != nil {
		return err
	}
	_, err := amending.Exec(ctx, removeGroupSQL, stream, group)
	return err
}

const lowerFloorsSQL = `
	UPDATE tailpost.lanes
	SET behind = true, floor_batch = $2, floor_id = $3, floor_token = $4
	WHERE stream = $1 AND (floor_batch, floor_id) > ($2, $3)`

// Replay makes a stream's events after the position needed again, by lowering its floors to there. It also
// starts the stream's next era, which it returns.
func Replay(ctx context.Context, amending pgx.Tx, stream string, from wire.Position) (wire.Era, error) {
	if _, err := amending.Exec(ctx, lowerFloorsSQL, stream, from.Batch, from.ID, from.Token); err != nil {
		return wire.Era{}, err
	}
	// All of a stream's lanes have the same era, so the first row will do.
	const nextEraSQL = `UPDATE tailpost.lanes SET replays = replays + 1 WHERE stream = $1 RETURNING shards, replays`
	var era wire.Era
	err := amending.QueryRow(ctx, nextEraSQL, stream).Scan(&era.Shards, &era.Replays)
	return era, err
}

// whereListed picks the rows of the streams that are listed in the statement's first parameter.
const whereListed = ` WHERE stream IN (SELECT unnest($1::text[]))`

// WhereNamed returns a WHERE clause that picks the rows of the streams, or of all streams if the list is nil.
// The list must be the statement's first parameter in either case.
//
// One condition for both cases could not become a join, and might search the whole list for each row.
func WhereNamed(streams []string) string {
	if streams == nil {
		return ` WHERE $1::text[] IS NULL`
	}
	return whereListed
}

// Eras returns the era of each of the streams that has keys in Redis. Nil stands for all streams.
func Eras(ctx context.Context, amending pgx.Tx, streams []string) (map[string]wire.Era, error) {
	sql := `SELECT stream, shards, replays FROM tailpost.lanes` + WhereNamed(streams) + ` AND shard = 0 AND shards > 0`
	rows, _ := amending.Query(ctx, sql, streams) // ForEachRow returns the error
	var stream string
	var era wire.Era
	eras := map[string]wire.Era{}
	_, err := pgx.ForEachRow(rows, []any{&stream, &era.Shards, &era.Replays}, func() error {
		eras[stream] = era
		return nil
	})
	return eras, err
}

// NextEra starts the next era of each of the streams. A relay takes a marker of an earlier era for none.
func NextEra(ctx context.Context, amending pgx.Tx, streams []string) error {
	_, err := amending.Exec(ctx, `UPDATE tailpost.lanes SET replays = replays + 1`+whereListed, streams)
	return err
}

const clearControlsSQL = `
	UPDATE tailpost.group_controls
	SET revision = revision + 1, paused = false, start_at = DEFAULT` + whereListed

// Forget removes the streams from the catalog.
func Forget(ctx context.Context, amending pgx.Tx, streams []string) error {
	tables := []string{"lanes", "settings", "declared_groups", "leftovers", "cleaned", "beginnings", "timer_changes"}
	for _, table := range tables {
		if _, err := amending.Exec(ctx, `DELETE FROM tailpost.`+table+whereListed, streams); err != nil {
			return err
		}
	}
	// Controls are cleared and not deleted. A consumer remembers one until it sees a later one, and a new
	// stream may be given the same name.
	_, err := amending.Exec(ctx, clearControlsSQL, streams)
	return err
}
