package inbox

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/tailpost/tailpost/internal/group"
	"github.com/tailpost/tailpost/internal/pgtx"
)

// Census implements Store.
func (p *Postgres) Census(ctx context.Context) (group.Census, error) {
	ctx, cancel := context.WithTimeout(ctx, 6*p.Statement) // it reads a row for each key and letter
	defer cancel()
	census, err := takeCensus(ctx, p.db, group.Name{Stream: p.Stream, Group: p.Group})
	return census, p.explain(err)
}

const censusSQL = `
	SELECT database, letters, retries, parked, due, parked_bytes, keys, held_keys, oldest_id, oldest_key, oldest_error, oldest_since
	FROM tailpost.census($1, $2)`

func takeCensus(ctx context.Context, db *pgxpool.Pool, name group.Name) (group.Census, error) {
	return pgtx.One(ctx, db, scanCensus, censusSQL, name.Group, name.Stream)
}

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
