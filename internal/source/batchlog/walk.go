package batchlog

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/tailpost/tailpost/internal/pg"
)

// The outbox has no index on anything that an operator asks by, since each would slow every insert.
// So a search walks it in steps.

// A Step is the ids from Low up to, but not including, High.
type Step struct {
	Low, High int64
	// Done is the share of the walk that ends with this step.
	Done float64
	// Newest is when the row just below High was written.
	Newest time.Time
}

// Walk visits the rows below an id, newest first, until visit has had enough. Each step has a time limit.
func Walk(ctx context.Context, db *pgxpool.Pool, below, size int64, visit func(context.Context, Step) (more bool, err error)) error {
	top := int64(0)
	for more := true; more; {
		bounded, cancel := context.WithTimeout(ctx, time.Minute)
		var lowest int64
		steps, err := pg.All(bounded, db, func(row pgx.CollectableRow) (s Step, err error) {
			err = row.Scan(&s.High, &s.Newest, &lowest)
			return s, err
		}, `SELECT id + 1, least(created_at, now()), (SELECT min(id) FROM tailpost.outbox) FROM tailpost.outbox WHERE id < $1 ORDER BY id DESC LIMIT 1`, below)
		if more = len(steps) > 0; more && err == nil {
			s := steps[0]
			top, s.Low = max(top, s.High), max(s.High-size, lowest)
			s.Done, below = float64(top-s.Low)/float64(top-lowest), s.Low
			more, err = visit(bounded, s)
		}
		if cancel(); err != nil {
			return err
		}
	}
	return nil
}
