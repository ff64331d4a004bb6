package status

import (
	"cmp"
	"context"
	"math"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/tailpost/tailpost/internal/pg"
	"github.com/tailpost/tailpost/internal/source/batchlog"
	"github.com/tailpost/tailpost/internal/wire"
)

// A Search picks events. An event must match one of Key, Correlation and Cause, unless all three are empty.
// It must also match each of the other fields that is set.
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

func (s Search) picksAll() bool { return s.Key == "" && s.Correlation == "" && s.Cause == "" }

// Events are one page of a search of this database, newest first. The first page begins with those that are delayed.
// It ends with those of the other sources, and then those that only consumers still have.
type Events struct {
	Events []Trace `json:"events"`
	// Next, unless zero, is where the search of the outbox can go on.
	Next int64 `json:"next"`
	// More means that a higher limit would find more of those that only the first page has.
	More bool `json:"more"`
}

// Events searches the sources and the consumers' stores, and traces what it finds.
func (s Servers) Events(ctx context.Context, search Search) (Events, error) {
	for _, text := range []string{search.Key, search.Correlation, search.Cause, search.Stream, search.Type} {
		if err := wire.CheckText("the text to search for", text, wire.MaxKey); err != nil {
			return Events{}, err
		}
	}
	page, err := s.searchSource(ctx, search)
	if err != nil || search.Before != 0 {
		return page, err
	}

	for _, source := range s.otherSourceViews() {
		theirs, err := source.searchSource(ctx, search)
		if err != nil {
			return Events{}, err
		}
		page.Events = append(page.Events, theirs.Events...)
		page.More = page.More || theirs.More || theirs.Next != 0
	}
	stored, err := s.searchStored(ctx, search)
	if err != nil {
		return Events{}, err
	}
	page.Events = append(page.Events, stored.Events...)
	page.More = page.More || stored.More
	return page, nil
}

// searchSource finds the events that this database has: the delayed ones, and those in the outbox.
func (s Servers) searchSource(ctx context.Context, search Search) (Events, error) {
	delayed, err := s.searchDelayed(ctx, search)
	if err != nil {
		return Events{}, err
	}
	written, next, err := s.searchOutbox(ctx, search)
	if err != nil {
		return Events{}, err
	}
	tracer, err := s.newTracer(ctx)
	if err != nil {
		return Events{}, err
	}

	var ids []string
	for _, found := range slices.Concat(delayed[:min(len(delayed), search.Limit)], written) {
		ids = append(ids, found.EventID)
	}
	traces, err := tracer.trace(ctx, ids)
	if err != nil {
		return Events{}, err
	}
	return Events{Events: traces, Next: next, More: len(delayed) > search.Limit}, nil
}

// A hit is an event that matches. A delayed one has no RowID.
type hit struct {
	RowID   int64
	EventID string
}

// tailpost.spellings returns each way in which a text may have been stored, and tailpost.readable undoes that.
const (
	matchesSearchSQL = `
		(   @picks_all::boolean
		 OR (@key <> '' AND key = ANY (ARRAY(SELECT tailpost.spellings(@key))))
		 OR (@correlation <> '' AND headers->>'correlation_id' = ANY (ARRAY(SELECT tailpost.spellings(@correlation))))
		 OR (@correlation <> '' AND event_id = ANY (ARRAY(SELECT tailpost.spellings(@correlation))))
		 OR (@cause <> '' AND headers->>'causation_id' = ANY (ARRAY(SELECT tailpost.spellings(@cause)))))
		AND @stream IN ('', stream)
		AND (@type = '' OR type = ANY (ARRAY(SELECT tailpost.spellings(@type))))`

	// One row beyond the limit shows that there are more.
	searchDelayedSQL = `
		SELECT 0, tailpost.readable(event_id)
		FROM tailpost.delayed
		WHERE ` + matchesSearchSQL + `
		ORDER BY deliver_at DESC
		LIMIT @limit::int + 1`

	// One row beyond the limit shows where the next page begins.
	searchOutboxSQL = `
		SELECT id, tailpost.readable(event_id)
		FROM tailpost.outbox
		WHERE ` + matchesSearchSQL + `
		  AND id >= @low AND id < @high
		  AND created_at BETWEEN @since::timestamptz AND @until::timestamptz
		ORDER BY id DESC
		LIMIT @limit::int + 1`
)

func (s Search) args() pgx.NamedArgs {
	return pgx.NamedArgs{
		"picks_all":   s.picksAll(),
		"key":         s.Key,
		"correlation": s.Correlation,
		"cause":       s.Cause,
		"stream":      s.Stream,
		"type":        s.Type,
		"since":       s.Since,
		"until":       cmp.Or(s.Until, time.Date(9999, 1, 1, 0, 0, 0, 0, time.UTC)),
		"limit":       s.Limit,
	}
}

// searchDelayed finds none unless the search is for the very newest events.
func (s Servers) searchDelayed(ctx context.Context, search Search) ([]hit, error) {
	if search.Before != 0 || !search.Until.IsZero() {
		return nil, nil
	}
	return s.queryHits(ctx, searchDelayedSQL, search.args())
}

// searchOutbox walks the outbox from its newest row, since no index of ours covers a search. It stops when the page
// is full or the budget is spent, and next is then the id below which it has yet to search.
func (s Servers) searchOutbox(ctx context.Context, search Search) (found []hit, next int64, err error) {
	began := time.Now()
	visit := func(ctx context.Context, step batchlog.Step) (more bool, err error) {
		// Ids are only roughly in the order of their rows' times, hence the margin.
		if step.Newest.Before(search.Since.Add(-time.Minute)) {
			return false, nil
		}
		args := search.args()
		args["low"] = step.Low
		args["high"] = step.High
		hits, err := s.queryHits(ctx, searchOutboxSQL, args)
		if err != nil {
			return false, err
		}
		found = append(found, hits...)
		if search.Progress != nil {
			search.Progress(step.Done)
		}

		if len(found) > search.Limit {
			next = found[search.Limit].RowID + 1
			found = found[:search.Limit]
			return false, nil
		}
		isOverBudget := search.Budget > 0 && time.Since(began) > search.Budget
		if isOverBudget && step.Done < 1 {
			next = step.Low
			return false, nil
		}
		return true, nil
	}
	const idsPerStep = 200_000
	err = batchlog.Walk(ctx, s.DB, cmp.Or(search.Before, math.MaxInt64), idsPerStep, visit)
	return found, next, err
}

func (s Servers) queryHits(ctx context.Context, sql string, args pgx.NamedArgs) ([]hit, error) {
	var hits []hit
	err := pg.Run(ctx, s.DB, func(b *pgx.Batch) {
		// It is planned for these very values, so that an index of the user's own can serve.
		b.Queue(`SELECT set_config('plan_cache_mode', 'force_custom_plan', true), set_config('jit', 'off', true)`)
		pg.Collect(b.Queue(sql, args), pgx.RowToStructByPos[hit], &hits)
	})
	return hits, err
}
