package store

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/tailpost/tailpost/internal/pg"
)

// RecordHorizon notes that no event which the source sequenced before since can come again.
// A zero since only makes the source known.
func (p *Postgres) RecordHorizon(ctx context.Context, source string, since time.Time) error {
	_, err := pg.Exec(ctx, p.db, `
		INSERT INTO tailpost.horizons AS h VALUES ($1, $2, $3)
		ON CONFLICT (stream, source) DO UPDATE SET since = excluded.since WHERE $4 AND h.since <> excluded.since`,
		p.Stream, source, since, !since.IsZero())
	return err
}

// Prune deletes some of the ids that are older than both Remember and unacknowledged, and that no
// refill can bring back. It reports whether there may be more.
func (p *Postgres) Prune(ctx context.Context, unacknowledged time.Duration) (more bool, err error) {
	const step = 5000
	c, began := &p.pruned, time.Now()
	fromFirst := began.After(c.fromFirstAt)
	if fromFirst {
		c.reached = time.Time{}
	}
	deleted, err := pg.One(ctx, p.db, func(row pgx.CollectableRow) (n int, err error) {
		err = row.Scan(&n, &c.reached)
		return n, err
	},
		`SELECT * FROM tailpost.prune($1, $2, $3, $4::float8 * interval '1 s', $5)`, p.Group, p.Stream, c.reached, (p.Remember + unacknowledged).Seconds(), step)
	if fromFirst {
		c.fromFirstAt = began.Add(min(500*time.Since(began), time.Hour))
	}
	return deleted == step, err
}

// pruned spares Prune the ids that an old snapshot keeps in the index. It passes over those of dead
// letters, so it also starts from the first, as often as that is cheap.
type pruned struct{ reached, fromFirstAt time.Time }
