package batchlog

import (
	"context"
	"time"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/tailpost/tailpost/internal/pgtx"
	"github.com/tailpost/tailpost/internal/wire"
)

// Snapshot changes whenever a transaction ends. Asking costs far less than sequencing nothing.
func Snapshot(ctx context.Context, db *pgxpool.Pool) (snapshot string, err error) {
	err = db.QueryRow(ctx, `SELECT pg_current_snapshot()::text`).Scan(&snapshot)
	return snapshot, err
}

// Sequencing reports whether some session is sequencing now.
func Sequencing(ctx context.Context, db *pgxpool.Pool) (bool, error) {
	return pgtx.One(ctx, db, pgx.RowTo[bool], `SELECT NOT pg_try_advisory_xact_lock_shared(1952541036, 1)`)
}

// Head returns the end of the log.
func Head(ctx context.Context, db *pgxpool.Pool) (wire.Position, error) {
	return pgtx.One(ctx, db, pgx.RowToStructByPos[wire.Position],
		`SELECT batch, $1::bigint, token FROM tailpost.log ORDER BY batch DESC LIMIT 1`, int64(wire.EndOfBatch))
}

// Tokens returns the token of each of the batches that is in the log, provided that anchor is.
func Tokens(ctx context.Context, db *pgxpool.Pool, anchor wire.Position, batches []int64) (map[int64]uuid.UUID, error) {
	var found []wire.Position
	err := pgtx.Run(ctx, db, func(b *pgx.Batch) {
		b.Queue(`SELECT tailpost.check_anchor($1, $2)`, anchor.Batch, anchor.Token)
		pgtx.Collect(b.Queue(`SELECT batch, 0, token FROM tailpost.log WHERE batch = ANY ($1::bigint[])`, batches),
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
	return pgtx.One(ctx, db, pgx.RowToStructByPos[wire.Position],
		`SELECT *, $3::uuid FROM tailpost.claim_publishing($1, $2, $3)`, through.Batch, through.ID, through.Token)
}

// A Promoted event has fallen due.
type Promoted struct {
	EventID string
	// Repeated means that the outbox already held its id, so it was dropped.
	Repeated bool
}

// Promote moves some of the delayed events that have fallen due into the outbox.
func Promote(ctx context.Context, db *pgxpool.Pool) ([]Promoted, error) {
	return pgtx.All(ctx, db, pgx.RowToStructByPos[Promoted], `SELECT * FROM tailpost.promote()`)
}

// Clean deletes some of the rows that are below their floor and past the retention, and reports
// whether there may be more.
func Clean(ctx context.Context, db *pgxpool.Pool, retention time.Duration) (more bool, err error) {
	return pgtx.One(ctx, db, pgx.RowTo[bool], `SELECT tailpost.clean($1::float8 * interval '1 s')`, retention.Seconds())
}
