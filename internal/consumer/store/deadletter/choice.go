package deadletter

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/tailpost/tailpost/internal/pg"
	"github.com/tailpost/tailpost/internal/redisrun"
)

// A Choice names one letter that is to be changed. It never names a letter that died later.
type Choice struct {
	Ref
	// Order rises from one of a store's letters to the next.
	Order          int64
	EntryID        string
	MayBeOvertaken bool
}

// Name tells the letter from every other.
func (c Choice) Name() string {
	return fmt.Sprintf("%q %q %q %d", c.Stream, c.Group, c.EventID, c.Order)
}

const (
	// One statement reads at most choicePage letters, or changes at most changePage.
	choicePage = 10_000
	changePage = 1000
	// pagePatience is long enough to wait for a handler that has one of the letters.
	pagePatience = 2 * time.Minute

	// Adding zero keeps the planner on the primary key.
	chosenRows = ` WHERE event_id = ANY ($1::text[]) AND id + 0 = ANY ($2::bigint[])`
)

// Choose implements Store.
func (p Postgres) Choose(ctx context.Context, f Filter) ([]Choice, error) {
	var chosen []Choice
	var after chosenRow
	for {
		page, err := p.choosePage(ctx, f, after)
		if err != nil {
			return nil, err
		}
		for _, row := range page {
			chosen = append(chosen, row.Choice)
		}
		if len(page) < choicePage {
			break
		}
		after = page[len(page)-1]
	}
	slices.SortFunc(chosen, func(a, b Choice) int { return cmp.Compare(a.Order, b.Order) })
	return chosen, nil
}

// A chosenRow is a Choice with the rest of its primary key, by which the pages go.
type chosenRow struct {
	Choice
	Subscription int32
}

func (p Postgres) choosePage(ctx context.Context, f Filter, after chosenRow) ([]chosenRow, error) {
	ctx, cancel := context.WithTimeout(ctx, pagePatience)
	defer cancel()
	sql := `
		SELECT stream, group_name, event_id, id, entry_id, may_be_overtaken, subscription
		FROM ` + namedLetters + matchingLetters + ` AND (event_id, subscription) > ($12, $13)
		ORDER BY event_id, subscription LIMIT $14`
	args := append(p.args(f), after.EventID, after.Subscription, choicePage)
	var page []chosenRow
	err := pg.Run(ctx, p.DB, func(b *pgx.Batch) {
		b.Queue(noSeqScan)
		b.Queue(noSort)
		pg.Collect(b.Queue(sql, args...), pgx.RowToStructByPos[chosenRow], &page)
	})
	return page, err
}

// Retry implements Store.
func (p Postgres) Retry(ctx context.Context, chosen []Choice) (int64, error) {
	return p.change(ctx, chosen, `
		WITH asked AS (UPDATE tailpost.dead_letters SET retry = true`+chosenRows+` RETURNING id)
		SELECT count(*) FROM asked`)
}

// Delete implements Store.
func (p Postgres) Delete(ctx context.Context, chosen []Choice) (int64, error) {
	return p.change(ctx, chosen, discardSQL(false))
}

// Erase implements Store.
func (p Postgres) Erase(ctx context.Context, chosen []Choice) (int64, error) {
	return p.change(ctx, chosen, discardSQL(true))
}

func discardSQL(erase bool) string {
	return fmt.Sprintf(`
		WITH gone AS (DELETE FROM tailpost.dead_letters`+chosenRows+` RETURNING event_id, subscription)
		SELECT coalesce(sum(tailpost.discard(subscription, ids, erase => %t)), 0)::bigint
		FROM (SELECT subscription, array_agg(event_id) AS ids FROM gone GROUP BY subscription) by_subscription`, erase)
}

// change runs a statement on each page of the letters, oldest first, and adds up the counts that it returns.
func (p Postgres) change(ctx context.Context, chosen []Choice, sql string) (int64, error) {
	var changed int64
	for page := range slices.Chunk(chosen, changePage) {
		n, err := p.changePage(ctx, page, sql)
		if err != nil {
			return changed, err
		}
		changed += n
	}
	return changed, nil
}

func (p Postgres) changePage(ctx context.Context, page []Choice, sql string) (int64, error) {
	ctx, cancel := context.WithTimeout(ctx, pagePatience)
	defer cancel()
	eventIDs := make([]string, len(page))
	rowIDs := make([]int64, len(page))
	for i, c := range page {
		eventIDs[i] = c.EventID
		rowIDs[i] = c.Order
	}
	var changed int64
	err := pg.Run(ctx, p.DB, func(b *pgx.Batch) {
		b.Queue(noSeqScan)
		b.Queue(sql, eventIDs, rowIDs).QueryRow(func(row pgx.Row) error { return row.Scan(&changed) })
	})
	return changed, err
}

// Choose implements Store.
func (r Redis) Choose(ctx context.Context, f Filter) ([]Choice, error) {
	letters, err := r.all(ctx, f)
	if err != nil {
		return nil, err
	}
	chosen := make([]Choice, len(letters))
	for i, l := range letters {
		chosen[i] = Choice{Ref: l.Ref, Order: l.DiedAt.UnixMicro(), EntryID: l.EntryID, MayBeOvertaken: l.MayBeOvertaken}
	}
	return chosen, nil
}

// Retry implements Store.
func (r Redis) Retry(ctx context.Context, chosen []Choice) (int64, error) {
	return r.change(ctx, chosen, func(c Choice) redisrun.Call {
		return retryScript.Call(Keys(c.Stream, c.Group), c.EventID, c.Order)
	})
}

// Delete implements Store.
func (r Redis) Delete(ctx context.Context, chosen []Choice) (int64, error) {
	return r.change(ctx, chosen, func(c Choice) redisrun.Call {
		return discardScript.Call(Keys(c.Stream, c.Group), c.EventID)
	})
}

// Erase implements Store. The fingerprints expire with their ids.
func (r Redis) Erase(ctx context.Context, chosen []Choice) (int64, error) {
	return r.Delete(ctx, chosen)
}

// change makes a call for each letter, and adds up the answers: 1 if the letter was there, and else 0.
func (r Redis) change(ctx context.Context, chosen []Choice, callFor func(Choice) redisrun.Call) (int64, error) {
	var changed int64
	for page := range slices.Chunk(chosen, changePage) {
		calls := make([]redisrun.Call, len(page))
		for i, c := range page {
			calls[i] = callFor(c)
		}
		for _, reply := range r.Redis.Run(ctx, calls) {
			n, err := reply.Int64()
			if err != nil {
				return changed, err
			}
			changed += n
		}
	}
	return changed, nil
}
