package batchlog

import (
	"context"
	"time"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/tailpost/tailpost/internal/pg"
	"github.com/tailpost/tailpost/internal/support/pause"
	"github.com/tailpost/tailpost/internal/wire"
)

// Snapshot changes whenever a transaction ends. Asking costs far less than sequencing nothing.
func Snapshot(ctx context.Context, db *pgxpool.Pool) (snapshot string, err error) {
	err = pg.WithConn(ctx, db, func(conn *pgxpool.Conn) error {
		return conn.QueryRow(ctx, `SELECT pg_current_snapshot()::text`).Scan(&snapshot)
	})
	return snapshot, err
}

// watch times out on silence. A step of sequencing sends nothing until it ends, which on a cold disk may take
// long. So when sequencing, silence counts only if Postgres, asked on another connection, is not at it.
func watch(ctx context.Context, db *pgxpool.Pool, patience time.Duration, sequencing bool) (_ context.Context, heard, stop func()) {
	return pause.Silence{First: patience, Next: pause.Transfer(wire.MaxEntry), Busy: func(ctx context.Context) bool {
		ctx, cancel := context.WithTimeout(ctx, patience)
		defer cancel()
		if !sequencing {
			return false
		}
		busy, _ := pg.One(ctx, db, pgx.RowTo[bool], `SELECT NOT pg_try_advisory_xact_lock_shared(1952541036, 1)`)
		return busy
	}}.Watch(ctx)
}

// Head returns the end of the log.
func Head(ctx context.Context, db *pgxpool.Pool) (wire.Position, error) {
	return pg.One(ctx, db, pgx.RowToStructByPos[wire.Position],
		`SELECT batch, $1::bigint, token FROM tailpost.log ORDER BY batch DESC LIMIT 1`, int64(wire.EndOfBatch))
}

// Tokens returns the token of each of the batches that is in the log, provided that anchor is.
func Tokens(ctx context.Context, db *pgxpool.Pool, anchor wire.Position, batches []int64) (map[int64]uuid.UUID, error) {
	var found []wire.Position
	err := pg.Run(ctx, db, func(b *pgx.Batch) {
		b.Queue(`SELECT tailpost.check_anchor($1, $2)`, anchor.Batch, anchor.Token)
		pg.Collect(b.Queue(`SELECT batch, 0, token FROM tailpost.log WHERE batch = ANY ($1::bigint[])`, batches),
			pgx.RowToStructByPos[wire.Position], &found)
	})
	tokens := make(map[int64]uuid.UUID, len(found))
	for _, p := range found {
		tokens[p.Batch] = p.Token
	}
	return tokens, err
}

// ClaimPublishing takes upon the caller the Pub/Sub messages up to a position. It returns the
// position after which they are the caller's: earlier ones were claimed before. Claiming precedes
// sending, so that a crash loses messages rather than repeats them.
func ClaimPublishing(ctx context.Context, db *pgxpool.Pool, through wire.Position) (after wire.Position, err error) {
	return pg.One(ctx, db, pgx.RowToStructByPos[wire.Position],
		`SELECT *, $3::uuid FROM tailpost.claim_publishing($1, $2, $3)`, through.Batch, through.ID, through.Token)
}

// More is what sequencing returns in place of a snapshot while it has steps left to take.
const More = "more"

// Sequence takes one step, and reports whether there are more.
func Sequence(ctx context.Context, db *pgxpool.Pool, patience time.Duration) (bool, error) {
	ctx, _, stop := watch(ctx, db, patience, true)
	defer stop()
	snapshot, err := pg.One(ctx, db, pgx.RowTo[string], sequenceSQL)
	return snapshot == More, err
}

// SettleIDs moves on the id from which the sequencing of a backlog would start.
func SettleIDs(ctx context.Context, db *pgxpool.Pool) error {
	_, err := pg.Exec(ctx, db, `SELECT tailpost.settle_ids()`)
	return err
}

// Written returns those of a stream's event ids that are in the outbox.
func Written(ctx context.Context, db *pgxpool.Pool, stream string, eventIDs []string) ([]string, error) {
	return query(ctx, db, pgx.RowTo[string], `SELECT DISTINCT given FROM `+eventsByID+` WHERE o.stream = $2`, eventIDs, stream)
}

// A Promoted event has fallen due.
type Promoted struct {
	EventID string
	// Repeated means that the outbox already held its id, so it was dropped.
	Repeated bool
	// Due and Number are its place among the delayed events.
	Due    time.Time
	Number int64
}

// Promote moves some of the delayed events that have fallen due into the outbox, and returns them in
// order. It looks only at those after the given one.
func Promote(ctx context.Context, db *pgxpool.Pool, after Promoted) ([]Promoted, error) {
	return pg.All(ctx, db, pgx.RowToStructByPos[Promoted], `SELECT * FROM tailpost.promote($1::timestamptz, $2::bigint)`, after.Due, after.Number)
}

// Clean deletes some of the rows that are below their floor and past the retention, and reports
// whether there may be more. It waits while a restore is looked into: an old batch may have the id of a new event.
func Clean(ctx context.Context, db *pgxpool.Pool, retention time.Duration) (more bool, err error) {
	return pg.One(ctx, db, pgx.RowTo[bool],
		`SELECT CASE WHEN (`+restoredSQL+`) THEN false ELSE tailpost.clean($1::float8 * interval '1 s') END`, retention.Seconds())
}
