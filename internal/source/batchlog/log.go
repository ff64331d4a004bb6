// Package batchlog turns committed outbox rows into one durable total order, and reads it back.
//
// That order is the log: the table tailpost.log, with a row for each batch of events. A batch lists its events
// as ranges of outbox ids, and tallies them by stream. To sequence is to add batches for the transactions that
// have ended. The work is done by SQL functions, which the migrations define.
//
// Many queries here put "LATERAL (... OFFSET 0)" around a read of the outbox. That stops the planner from
// merging it into a join, so it stays one index scan for each range of ids, whatever the statistics say.
package batchlog

import (
	"context"
	"time"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/tailpost/tailpost/internal/pg"
	"github.com/tailpost/tailpost/internal/wire"
)

// Head returns the position at the end of the log.
func Head(ctx context.Context, db *pgxpool.Pool) (wire.Position, error) {
	const sql = `SELECT batch, $1::bigint AS id, token FROM tailpost.log ORDER BY batch DESC LIMIT 1`
	return pg.One(ctx, db, pgx.RowToStructByPos[wire.Position], sql, int64(wire.EndOfBatch))
}

// Tokens returns the token of each of the batches that is in the log. It fails if anchor is no longer in the
// log, since Postgres has then gone back to an earlier state.
func Tokens(ctx context.Context, db *pgxpool.Pool, anchor wire.Position, batches []int64) (map[int64]uuid.UUID, error) {
	type batchToken struct {
		Batch int64
		Token uuid.UUID
	}
	var found []batchToken
	err := pg.Run(ctx, db, func(b *pgx.Batch) {
		b.Queue(`SELECT tailpost.check_anchor($1, $2)`, anchor.Batch, anchor.Token)
		query := b.Queue(`SELECT batch, token FROM tailpost.log WHERE batch = ANY ($1::bigint[])`, batches)
		pg.Collect(query, pgx.RowToStructByPos[batchToken], &found)
	})
	tokens := make(map[int64]uuid.UUID, len(found))
	for _, row := range found {
		tokens[row.Batch] = row.Token
	}
	return tokens, err
}

// ClaimPublishing makes the caller responsible for the Pub/Sub messages up to a position. It returns the
// position after which they are the caller's, because the earlier ones were claimed before.
//
// Claim before sending, so that a crash loses messages rather than repeats them.
func ClaimPublishing(ctx context.Context, db *pgxpool.Pool, through wire.Position) (after wire.Position, err error) {
	const sql = `SELECT *, $3::uuid AS token FROM tailpost.claim_publishing($1, $2, $3)`
	return pg.One(ctx, db, pgx.RowToStructByPos[wire.Position], sql, through.Batch, through.ID, through.Token)
}

// A Promoted is a delayed event that has fallen due.
type Promoted struct {
	EventID string
	// SentAs is its id in the outbox, which is not EventID if another event had taken that.
	// It is empty if the outbox had this very event already.
	SentAs string
	// Due and Number are its place in the order of the delayed events.
	Due    time.Time
	Number int64
}

// Promote moves some of the delayed events that have fallen due into the outbox, and returns them in
// order. It looks only at those after the given one.
func Promote(ctx context.Context, db *pgxpool.Pool, after Promoted) ([]Promoted, error) {
	const sql = `SELECT due_id, coalesce(sent_as, ''), due_time, due_number FROM tailpost.promote($1::timestamptz, $2::bigint)`
	return pg.All(ctx, db, pgx.RowToStructByPos[Promoted], sql, after.Due, after.Number)
}

const cleanSQL = `
	SELECT CASE
	    WHEN (` + restoredSQL + `) THEN false
	    ELSE tailpost.clean($1::float8 * interval '1 s')
	END`

// Clean deletes some of the rows that are below their floor and past the retention, and reports whether there
// may be more. It deletes nothing while Restored is true, because an old batch may then list the id of a new event.
func Clean(ctx context.Context, db *pgxpool.Pool, retention time.Duration) (more bool, err error) {
	return pg.One(ctx, db, pgx.RowTo[bool], cleanSQL, retention.Seconds())
}

// plannerSettingsSQL keeps a query on its indexes. The outbox and the log grow and shrink far faster than their
// statistics follow, and a wrong estimate would bring a scan of the whole table, or a slow compilation.
const plannerSettingsSQL = `
	SELECT set_config('jit', 'off', true),
	       set_config('enable_seqscan', 'off', true),
	       set_config('plan_cache_mode', 'force_custom_plan', true)`

// queryByIndex is pg.All under plannerSettingsSQL.
func queryByIndex[T any](
	ctx context.Context, db *pgxpool.Pool, scan pgx.RowToFunc[T], sql string, args ...any,
) ([]T, error) {
	var rows []T
	err := pg.Run(ctx, db, func(b *pgx.Batch) {
		b.Queue(plannerSettingsSQL)
		pg.Collect(b.Queue(sql, args...), scan, &rows)
	})
	return rows, err
}
