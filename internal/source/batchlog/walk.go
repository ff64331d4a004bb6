package batchlog

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/tailpost/tailpost/internal/pg"
)

// A Step is the outbox ids from Low up to, but not including, High.
type Step struct {
	Low, High int64
	// Done is the fraction of the walk that is over when this step ends.
	Done float64
	// Newest is when the row just below High was written.
	Newest time.Time
}

// stepTimeout bounds each step of a walk, its visit included.
const stepTimeout = time.Minute

// Walk goes through the outbox ids below the given one, newest first, in steps of at most size ids. It calls
// visit for each step, until visit returns false or there are no more rows.
//
// This is how commands search the outbox. It has no index on anything that an operator asks by, since each
// index would slow every insert.
func Walk(
	ctx context.Context, db *pgxpool.Pool, below, size int64, visit func(context.Context, Step) (more bool, err error),
) error {
	w := walker{db: db, size: size, below: below}
	for {
		more, err := w.takeStep(ctx, visit)
		if err != nil || !more {
			return err
		}
	}
}

type walker struct {
	db   *pgxpool.Pool
	size int64
	// below is the lowest id that has been visited. The next step ends at the newest row below it.
	below int64
	// top is the High of the first step.
	top int64
}

// remainingRows describes the rows that a walk has yet to visit.
type remainingRows struct {
	HighestID int64
	Newest    time.Time
	LowestID  int64
}

// remainingRowsSQL returns no row if the outbox has no id below $1.
const remainingRowsSQL = `
	SELECT id, least(created_at, now()), (SELECT min(id) FROM tailpost.outbox)
	FROM tailpost.outbox
	WHERE id < $1
	ORDER BY id DESC
	LIMIT 1`

// takeStep visits the next step, and reports whether the walk goes on.
func (w *walker) takeStep(ctx context.Context, visit func(context.Context, Step) (bool, error)) (bool, error) {
	ctx, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	found, err := pg.All(ctx, w.db, pgx.RowToStructByPos[remainingRows], remainingRowsSQL, w.below)
	if err != nil || len(found) == 0 {
		return false, err
	}
	remaining := found[0]

	high := remaining.HighestID + 1
	low := max(high-w.size, remaining.LowestID)
	w.top = max(w.top, high)
	w.below = low
	done := float64(w.top-low) / float64(w.top-remaining.LowestID)
	return visit(ctx, Step{Low: low, High: high, Done: done, Newest: remaining.Newest})
}
