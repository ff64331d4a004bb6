package store

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/tailpost/tailpost/internal/consumer/group"
	"github.com/tailpost/tailpost/internal/pg"
)

// Census implements Store. It also brings the waiting keys in line with how the group is configured now.
func (p *Postgres) Census(ctx context.Context) (group.Census, error) {
	ctx, cancel := context.WithTimeout(ctx, 6*p.Statement) // it reads a row for each key and letter
	defer cancel()
	census, err := pg.One(ctx, p.db, scanCensus, censusColumns+` FROM tailpost.census($1)`, p.Subscription.ID)
	if err == nil && census.Keys > 0 {
		err = p.markHolding(ctx)
	}
	return census, p.explain(err)
}

// markHolding records with the waiting keys whether an operator's burial is to hold them. They may have been parked
// under another configuration. What one call leaves, because it is locked or too much, the next marks.
func (p *Postgres) markHolding(ctx context.Context) error {
	const staleSQL = `SELECT id FROM tailpost.waiting_keys WHERE subscription = $1 AND holds <> $2 LIMIT 20000`
	var stale [][]byte
	err := pg.Run(ctx, p.db, func(b *pgx.Batch) {
		b.Queue(onIndexes)
		pg.Collect(b.Queue(staleSQL, p.Subscription.ID, p.holdsKeys()), pgx.RowTo[[]byte], &stale)
	})
	if err != nil || len(stale) == 0 {
		return err
	}
	return pg.Run(ctx, p.db, func(b *pgx.Batch) {
		b.Queue(onIndexes)
		b.Queue(`
			UPDATE tailpost.waiting_keys SET holds = $2 WHERE id = ANY (ARRAY(
			    SELECT id FROM tailpost.waiting_keys WHERE id = ANY ($1::bytea[]) FOR UPDATE SKIP LOCKED))`,
			stale, p.holdsKeys())
	})
}

const censusColumns = `
	SELECT database, letters, retries, parked, due, parked_bytes, keys, held_keys,
	       oldest_id, oldest_key, oldest_error, oldest_since`

func scanCensus(row pgx.CollectableRow) (group.Census, error) {
	var c group.Census
	var since *time.Time
	err := row.Scan(&c.Database, &c.DeadLetters, &c.Retries, &c.Parked, &c.Due, &c.ParkedBytes, &c.Keys, &c.HeldKeys,
		&c.Oldest.EventID, &c.Oldest.Key, &c.Oldest.Error, &since)
	if since != nil {
		c.Oldest.Since = since.UTC()
	}
	return c, err
}
