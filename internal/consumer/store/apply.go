package store

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/tailpost/tailpost/internal/consumer/handler"
	"github.com/tailpost/tailpost/internal/consumer/schedule"
	"github.com/tailpost/tailpost/internal/support/pause"
)

// aloneFor is how many events get a transaction each after a call has altered its transaction.
// To try sharing again sooner would waste many calls, if the handler does that only now and then.
const aloneFor = 1000

// Apply implements Store.
func (p *Postgres) Apply(ctx context.Context, items []Item, work Work) []schedule.Outcome {
	if err := p.pool.Enter(ctx); err != nil {
		return all(items, schedule.Outcome{})
	}
	defer p.pool.Leave()
	if work.Each && p.alone.Load() > 0 {
		return p.applyApart(ctx, items, work)
	}
	outcomes, mustBeAlone := p.applyOnce(ctx, items, work)
	if mustBeAlone {
		return p.applyApart(ctx, items, work)
	}
	return outcomes
}

// applyApart gives each item a transaction of its own, until one is left unfinished or the time is up.
func (p *Postgres) applyApart(ctx context.Context, items []Item, work Work) []schedule.Outcome {
	outcomes := all(items, schedule.Outcome{})
	began := time.Now()
	for i := range items {
		p.alone.Add(-1)
		// The work knows the item by its index among all of them.
		callOne := func(tx handler.Tx, _ []int) handler.Result { return work.Call(tx, []int{i}) }
		one, _ := p.applyOnce(ctx, items[i:i+1], Work{Call: callOne})
		outcomes[i] = one[0]
		if !outcomes[i].Kind.Finishes() || time.Since(began) > sharedFor || ctx.Err() != nil {
			break
		}
	}
	return outcomes
}

// applyOnce runs one transaction. If a call alters one that it shares, all of it is rolled back, since not
// even the earlier calls' deferred triggers may see that. There are no outcomes then, and mustBeAlone is true.
func (p *Postgres) applyOnce(ctx context.Context, items []Item, work Work) (_ []schedule.Outcome, mustBeAlone bool) {
	use := handler.OneCall
	if work.Each && len(items) > 1 {
		use = handler.ManyCalls
	}
	tx, found, err := p.begin(ctx, use, items[:claimedAtOnce(items, work)])
	if err != nil {
		return all(items, Interrupted(err)), false
	}
	c := p.call(ctx, tx, items, found, work)
	if tx.IsAltered() {
		p.alone.Store(aloneFor)
	}
	if use == handler.ManyCalls && tx.IsAltered() && !c.last.Abandoned {
		ending, cancel := context.WithTimeout(ctx, p.Statement)
		defer cancel()
		tx.RollBack(ending)
		tx.Release()
		return nil, true
	}
	outcome, doubted := p.end(ctx, tx, items, c)
	if doubted {
		outcome = p.inquire(ctx, items[:c.end], c.found, outcome)
	}
	return c.outcomes(items, outcome), false
}

// begin claims the items in a new transaction, in one round trip.
func (p *Postgres) begin(ctx context.Context, use handler.Use, items []Item) (*handler.Transaction, []schedule.Kind, error) {
	ctx, cancel := context.WithTimeout(ctx, p.Statement)
	defer cancel()
	var verdicts string
	claim := p.claim(items)
	tx, err := p.pool.Begin(ctx, use, func(batch *pgx.Batch) {
		batch.Queue(claim.sql, claim.args...).QueryRow(func(row pgx.Row) error { return row.Scan(&verdicts) })
	})
	if err != nil {
		return nil, nil, p.explain(err)
	}
	return tx, kinds(verdicts, schedule.NotRun), nil
}

// end commits or rolls back, and returns the connection. Its outcome is doubted if the connection was
// lost or the commit is unproven: it then stands only if Postgres is up, and lacks the events.
func (p *Postgres) end(ctx context.Context, tx *handler.Transaction, items []Item, c calls) (_ schedule.Outcome, doubted bool) {
	outcome := c.last.Outcome
	timedOut := c.last.TimedOut
	if timedOut && outcome.Kind != schedule.Done {
		outcome.Error += p.exhausted()
	}
	if c.last.Abandoned {
		tx.Abandon(ctx)
		return outcome, false
	}
	defer tx.Release()

	// Work that is finished is committed even during a shutdown.
	ending, stop := pause.Outlive(ctx, p.Statement)
	defer stop()
	limit := p.Statement
	if c.made && outcome.Kind == schedule.Done {
		limit = max(limit, p.Timeout) // deferred triggers are the handler's work too
	}
	ending, cancel := context.WithTimeout(ending, limit)
	defer cancel()
	if outcome.Kind == schedule.Done {
		err := p.giveBack(ending, tx, items, c)
		if err == nil {
			err = tx.Commit(ending)
		}
		if err == nil {
			return outcome, false
		}
		outcome = handler.Judge(err)
		doubted = errors.Is(err, handler.ErrUnproven)
		timedOut = ending.Err() != nil
	}
	tx.RollBack(ending)
	if !tx.IsLost() && !doubted {
		return outcome, false
	}
	// A handler that is too slow loses its connection too, which is then its own fault.
	if outcome.Kind == schedule.Failed && !timedOut {
		outcome.Kind = schedule.Disconnected
	}
	return outcome, true
}

// inquire asks Postgres what became of a transaction whose outcome is doubted.
func (p *Postgres) inquire(ctx context.Context, items []Item, claimed []schedule.Kind, doubted schedule.Outcome) schedule.Outcome {
	found, err := p.Look(ctx, items)
	if err != nil {
		if Interrupted(err).Kind == schedule.Outage {
			return schedule.Outcome{Kind: schedule.Outage, Error: fmt.Sprintf("%v, after: %s", err, doubted.Error)}
		}
		return doubted
	}
	for i := range items {
		if claimed[i] != schedule.Waits && found[i] != schedule.Duplicate {
			return doubted
		}
	}
	return schedule.Outcome{Kind: schedule.Done}
}
