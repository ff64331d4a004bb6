package status

import (
	"context"
	"math"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/tailpost/tailpost/internal/pg"
	"github.com/tailpost/tailpost/internal/source/batchlog"
)

// Caused are the ids of the events that the handlers of some others have written in one database.
type Caused struct {
	Due []string
	// Delayed are those whose time has yet to come.
	Delayed []string
}

const (
	isCausedSQL = `
		headers->>'causation_id' IN (SELECT spelling FROM unnest($1::text[]) cause, tailpost.spellings(cause) spelling)`
	causedDelayedSQL = `SELECT tailpost.readable(event_id), deliver_at <= now() FROM tailpost.delayed WHERE ` + isCausedSQL
	causedWrittenSQL = `
		SELECT tailpost.readable(event_id) FROM tailpost.outbox WHERE id >= $2 AND id < $3 AND ` + isCausedSQL
)

// CausedBy finds what the handlers of the events have written in this database. None of those events was written
// before since.
func (d Database) CausedBy(ctx context.Context, eventIDs []string, since time.Time) (Caused, error) {
	type delayedEvent struct {
		EventID string
		IsDue   bool
	}
	// Delayed events go first, because they move to the outbox when they fall due.
	delayed, err := pg.All(ctx, d.DB, pgx.RowToStructByPos[delayedEvent], causedDelayedSQL, eventIDs)
	if err != nil {
		return Caused{}, err
	}
	var caused Caused
	for _, event := range delayed {
		if event.IsDue {
			caused.Due = append(caused.Due, event.EventID)
		} else {
			caused.Delayed = append(caused.Delayed, event.EventID)
		}
	}

	const idsPerStep = 50_000
	// Ids are only roughly in the order of their rows' times, and each database has a clock of its own.
	const margin = 10 * time.Minute
	err = batchlog.Walk(ctx, d.DB, math.MaxInt64, idsPerStep, func(ctx context.Context, step batchlog.Step) (bool, error) {
		if step.Newest.Before(since.Add(-margin)) {
			return false, nil
		}
		found, err := pg.All(ctx, d.DB, pgx.RowTo[string], causedWrittenSQL, eventIDs, step.Low, step.High)
		caused.Due = append(caused.Due, found...)
		return true, err
	})
	return caused, err
}
