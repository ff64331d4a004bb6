package store

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/tailpost/tailpost/internal/pg"
)

// RecordHorizon records that no event which the source sequenced before since can come again.
// A zero since only makes the source known, and changes no horizon that it has.
func (p *Postgres) RecordHorizon(ctx context.Context, source string, since time.Time) error {
	const sql = `
		INSERT INTO tailpost.horizons AS stored (stream, source, since) VALUES ($1, $2, $3)
		ON CONFLICT (stream, source) DO UPDATE SET since = excluded.since
		WHERE $4 AND stored.since <> excluded.since`
	mayReplace := !since.IsZero()
	_, err := pg.Exec(ctx, p.db, sql, p.Stream, source, since, mayReplace)
	return err
}

// Prune deletes some of the ids that no refill can bring back, and that are older than Remember plus the age of
// the oldest unacknowledged entry. It reports whether there may be more. Calls must not overlap.
//
// It passes over the ids of dead letters. Once a letter has gone, its id is found when the cursor next starts again.
func (p *Postgres) Prune(ctx context.Context, unacknowledged time.Duration) (more bool, err error) {
	const (
		idsAtOnce = 5000
		sql       = `
			SELECT deleted, reached FROM tailpost.prune(
			    for_subscription => $1, after => $2, keep => $3::float8 * interval '1 s', most => $4)`
	)
	type progress struct {
		Deleted int
		Reached time.Time
	}
	keep := p.Remember + unacknowledged
	err = p.pruneCursor.Advance(func(from time.Time) (time.Time, error) {
		step, err := pg.One(ctx, p.db, pgx.RowToStructByPos[progress], sql,
			p.Subscription.ID, from, keep.Seconds(), idsAtOnce)
		more = step.Deleted == idsAtOnce
		return step.Reached, err
	})
	return more, err
}
