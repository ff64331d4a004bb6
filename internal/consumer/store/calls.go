package store

import (
	"context"
	"time"

	"github.com/tailpost/tailpost/internal/consumer/handler"
	"github.com/tailpost/tailpost/internal/consumer/schedule"
)

// sharedFor is how long a transaction goes on taking calls. It bounds how long their locks are held.
const sharedFor = 100 * time.Millisecond

// calls is how far a transaction's work has got.
type calls struct {
	// found has a verdict for each item that has been claimed, and NotRun for one that is new.
	found []schedule.Kind
	// The last call was for the new items from first up to end. None was made for a later one.
	first, end int
	last       handler.Result
	made       bool
}

// claimedAtOnce is how many items to claim as the transaction begins. Claiming a parked event
// deletes it, so one that may not be reached has to wait for its turn.
func claimedAtOnce(items []Item, work Work) int {
	if work.Each && items[0].Place != schedule.InStream {
		return 1
	}
	return len(items)
}

// call does the work: all at once or, with Each, until a call fails or alters the transaction, or the time is up.
func (p *Postgres) call(ctx context.Context, tx *handler.Transaction, items []Item, found []schedule.Kind, work Work) calls {
	c := calls{found: found, last: handler.Result{Outcome: schedule.Outcome{Kind: schedule.Done}}}
	began := time.Now()
	for c.end < len(items) && c.last.Kind == schedule.Done && !tx.IsAltered() {
		if c.made && (time.Since(began) > sharedFor || ctx.Err() != nil) {
			break
		}
		c.first = c.end
		c.end = len(items)
		if work.Each {
			c.end = c.first + 1
		}
		if err := p.claimUpTo(ctx, tx, items, &c); err != nil {
			c.last.Outcome = Interrupted(err)
			break
		}
		fresh := c.fresh()
		if len(fresh) == 0 {
			continue
		}
		result, err := tx.Lend(ctx, func(lent handler.Tx) handler.Result { return work.Call(lent, fresh) })
		if err != nil {
			result.Outcome = Interrupted(err)
		}
		c.made = true
		c.last = result
	}
	return c
}

// fresh returns the indexes of the new items from first up to end.
func (c calls) fresh() (indexes []int) {
	for i := c.first; i < c.end; i++ {
		if c.found[i] == schedule.NotRun {
			indexes = append(indexes, i)
		}
	}
	return indexes
}

// outcomes says what the outcome of the transaction means for each item.
func (c calls) outcomes(items []Item, outcome schedule.Outcome) []schedule.Outcome {
	// If a call failed, those before it are not to blame. If the commit did, any may be.
	firstBlamed := 0
	if c.last.Kind != schedule.Done && outcome.Kind != schedule.Done {
		firstBlamed = c.first
	}
	outcomes := all(items, schedule.Outcome{})
	for i, kind := range c.found[:c.end] {
		switch {
		case kind == schedule.NotRun && i >= firstBlamed:
			outcomes[i] = outcome
		case outcome.Kind == schedule.Done || kind == schedule.Waits:
			outcomes[i].Kind = kind
		case !c.made:
			outcomes[i] = schedule.Outcome{Kind: schedule.Outage, Error: outcome.Error}
		} // else it has to come again: only a commit proves that a known id is durable
	}
	return outcomes
}

func (p *Postgres) claimUpTo(ctx context.Context, tx *handler.Transaction, items []Item, c *calls) error {
	if len(c.found) >= c.end {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, p.Statement)
	defer cancel()
	claim := p.claim(items[len(c.found):c.end])
	verdicts := "n"
	err := tx.Conn().QueryRow(ctx, claim.sql, claim.args...).Scan(&verdicts)
	c.found = append(c.found, kinds(verdicts, schedule.NotRun)...)
	return p.explain(err)
}

// giveBack deletes the ids that were claimed for calls which were not made.
func (p *Postgres) giveBack(ctx context.Context, tx *handler.Transaction, items []Item, c calls) error {
	var ids []string
	for i := c.end; i < len(c.found); i++ {
		if c.found[i] == schedule.NotRun {
			ids = append(ids, eventID(&items[i]))
		}
	}
	if len(ids) == 0 {
		return nil
	}
	_, err := tx.Conn().Exec(ctx, `SELECT tailpost.give_back($1, $2, $3::text[])`, p.Group, p.Stream, ids)
	return err
}
