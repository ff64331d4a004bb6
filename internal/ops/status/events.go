package status

import (
	"cmp"
	"context"
	"math"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/tailpost/tailpost/internal/pg"
	"github.com/tailpost/tailpost/internal/source/batchlog"
	"github.com/tailpost/tailpost/internal/wire"
)

// A Search picks events. Those with any one of Key, Correlation and Cause match, and the rest narrows them.
type Search struct {
	Key string
	// Correlation also matches the event that has it as its id, with which the chain began.
	Correlation string
	// Cause is the id of the event whose handler wrote them.
	Cause string

	Stream, Type string
	Since, Until time.Time
	// Before, unless zero, is the Next of an earlier page.
	Before int64
	Limit  int
	// Budget, unless zero, is how long to search before returning what there is.
	Budget time.Duration
	// Progress, unless nil, hears what share of the outbox has been searched.
	Progress func(float64)
}

// Events are one page of a search, newest first, after any that are delayed.
type Events struct {
	Events []Trace `json:"events"`
	// Next, unless zero, is where the search can go on.
	Next int64 `json:"next"`
}

const searchStep = 200_000

const searchSQL = `
	WHERE ($1 <> '' AND key = ANY (ARRAY(SELECT tailpost.spellings($1)))
	       OR $2 <> '' AND headers->>'correlation_id' = ANY (ARRAY(SELECT tailpost.spellings($2)))
	       OR $2 <> '' AND event_id = ANY (ARRAY(SELECT tailpost.spellings($2)))
	       OR $3 <> '' AND headers->>'causation_id' = ANY (ARRAY(SELECT tailpost.spellings($3))))
	  AND $4 IN ('', stream) AND ($5 = '' OR type = ANY (ARRAY(SELECT tailpost.spellings($5))))`

// Events searches the outbox, and traces what it finds.
func (a Servers) Events(ctx context.Context, s Search) (page Events, err error) {
	for _, text := range []string{s.Key, s.Correlation, s.Cause, s.Stream, s.Type} {
		if err := wire.CheckText("the text to search for", text, wire.MaxKey); err != nil {
			return page, err
		}
	}
	found, next, err := a.search(ctx, s)
	if err != nil {
		return page, err
	}
	r, err := a.newTracer(ctx)
	page = Events{Events: make([]Trace, len(found)), Next: next}
	for i := 0; i < len(found) && err == nil; i++ {
		page.Events[i], err = r.trace(ctx, found[i].EventID)
	}
	return page, err
}

type hit struct {
	ID      int64
	EventID string
}

func (a Servers) search(ctx context.Context, s Search) (found []hit, next int64, err error) {
	until := cmp.Or(s.Until, time.Date(9999, 1, 1, 0, 0, 0, 0, time.UTC))
	query := func(ctx context.Context, sql string, more ...any) (hits []hit, err error) {
		err = pg.Run(ctx, a.DB, func(b *pgx.Batch) {
			// Planned for these very values, so that an index of the user's own can serve.
			b.Queue(`SELECT set_config('plan_cache_mode', 'force_custom_plan', true), set_config('jit', 'off', true)`)
			pg.Collect(b.Queue(sql, append([]any{s.Key, s.Correlation, s.Cause, s.Stream, s.Type, s.Limit}, more...)...), pgx.RowToStructByPos[hit], &hits)
		})
		return hits, err
	}
	var delayed []hit
	if s.Before == 0 && s.Until.IsZero() {
		if delayed, err = query(ctx, `SELECT 0, tailpost.readable(event_id) FROM tailpost.delayed`+searchSQL+` ORDER BY deliver_at DESC LIMIT $6`); err != nil {
			return nil, 0, err
		}
	}

	began := time.Now()
	err = batchlog.Walk(ctx, a.DB, cmp.Or(s.Before, math.MaxInt64), searchStep, func(ctx context.Context, step batchlog.Step) (bool, error) {
		if next = 0; step.Newest.Before(s.Since.Add(-time.Minute)) {
			return false, nil
		}
		hits, err := query(ctx, `SELECT id, tailpost.readable(event_id) FROM tailpost.outbox`+searchSQL+`
			AND id >= $7 AND id < $8 AND created_at BETWEEN $9::timestamptz AND $10::timestamptz ORDER BY id DESC LIMIT $6::int + 1`, step.Low, step.High, s.Since, until)
		if found = append(found, hits...); s.Progress != nil {
			s.Progress(step.Done)
		}
		if len(found) > s.Limit {
			found, next = found[:s.Limit], found[s.Limit].ID+1
		} else if s.Budget > 0 && time.Since(began) > s.Budget && step.Done < 1 {
			next = step.Low
		}
		return next == 0, err
	})
	return append(delayed, found...), next, err
}
