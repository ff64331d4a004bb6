package catalog

import (
	"context"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/tailpost/tailpost/internal/pg"
	"github.com/tailpost/tailpost/internal/wire"
)

// Amend lets an operator change the lanes. It holds the catalog while change runs, and leaves it
// under a new revision, so the working relay saves nothing over the change and loads it afresh.
func Amend(ctx context.Context, db *pgxpool.Pool, change func(pgx.Tx) error) error {
	return pg.Transact(ctx, db, func(tx pgx.Tx) error {
		// Clean-up's lock comes first, as it does for clean-up, and keeps rows from going meanwhile.
		if _, err := tx.Exec(ctx, `
			SET LOCAL idle_in_transaction_session_timeout = '10s';
			SELECT pg_advisory_xact_lock(1952541036, 2), tailpost.commit_durably();
			UPDATE tailpost.relay SET revision = gen_random_uuid()`); err != nil {
			return err
		}
		return change(tx)
	})
}

// AddGroup records a group on each of a stream's lanes, or for them if it has none yet.
func AddGroup(ctx context.Context, amending pgx.Tx, stream, group string) error {
	_, err := amending.Exec(ctx, `
		WITH lane AS (
		    UPDATE tailpost.lanes SET groups = array_remove(groups, $2) || $2::text WHERE stream = $1 RETURNING 1
		)
		INSERT INTO tailpost.declared_groups SELECT $1, $2 WHERE NOT EXISTS (SELECT FROM lane) ON CONFLICT DO NOTHING`, stream, group)
	return err
}

// RemoveGroup undoes AddGroup.
func RemoveGroup(ctx context.Context, amending pgx.Tx, stream, group string) error {
	_, err := amending.Exec(ctx, `
		WITH lane AS (UPDATE tailpost.lanes SET groups = array_remove(groups, $2) WHERE stream = $1)
		DELETE FROM tailpost.declared_groups WHERE stream = $1 AND name = $2`, stream, group)
	return err
}

// Replay makes a stream's events after the position needed again, and returns its new era.
func Replay(ctx context.Context, amending pgx.Tx, stream string, from wire.Position) (era wire.Era, err error) {
	_, err = amending.Exec(ctx, `
		UPDATE tailpost.lanes SET behind = true, floor_batch = $2, floor_id = $3, floor_token = $4
		WHERE stream = $1 AND (floor_batch, floor_id) > ($2, $3)`, stream, from.Batch, from.ID, from.Token)
	if err == nil {
		err = amending.QueryRow(ctx, `UPDATE tailpost.lanes SET replays = replays + 1 WHERE stream = $1 RETURNING shards, replays`, stream).
			Scan(&era.Shards, &era.Replays)
	}
	return era, err
}

// WhereNamed picks the rows of the streams, which are the statement's first parameter. Nil stands for all streams.
// One condition for both cases could not become a join, and might search the whole list for each row.
func WhereNamed(streams []string) string {
	if streams == nil {
		return ` WHERE $1::text[] IS NULL`
	}
	return ` WHERE stream IN (SELECT unnest($1::text[]))`
}

// Eras returns the era of each of the streams that has keys. Nil stands for all streams.
func Eras(ctx context.Context, amending pgx.Tx, streams []string) (map[string]wire.Era, error) {
	sql := `SELECT stream, shards, replays FROM tailpost.lanes` + WhereNamed(streams) + ` AND shard = 0 AND shards > 0`
	rows, _ := amending.Query(ctx, sql, streams)
	var stream string
	var era wire.Era
	eras := map[string]wire.Era{}
	_, err := pgx.ForEachRow(rows, []any{&stream, &era.Shards, &era.Replays}, func() error {
		eras[stream] = era
		return nil
	})
	return eras, err
}

// NextEra makes the streams' markers of the present era count as none.
func NextEra(ctx context.Context, amending pgx.Tx, streams []string) error {
	_, err := amending.Exec(ctx, `UPDATE tailpost.lanes SET replays = replays + 1 WHERE stream IN (SELECT unnest($1::text[]))`, streams)
	return err
}

// Forget removes the streams from the catalog.
func Forget(ctx context.Context, amending pgx.Tx, streams []string) error {
	for _, table := range []string{"lanes", "settings", "declared_groups", "leftovers"} {
		if _, err := amending.Exec(ctx, `DELETE FROM tailpost.`+table+` WHERE stream IN (SELECT unnest($1::text[]))`, streams); err != nil {
			return err
		}
	}
	// Consumers remember a control until they see a later one, and the name may be used again.
	_, err := amending.Exec(ctx, `
		UPDATE tailpost.group_controls SET revision = revision + 1, paused = false, start_at = DEFAULT WHERE stream IN (SELECT unnest($1::text[]))`, streams)
	return err
}
