package store

import (
	"context"
	"time"

	"github.com/tailpost/tailpost/internal/consumer/handler"
)

// makeCalls gives the items their turns, until one fails, a call alters the transaction, or the time is up.
func (t *transaction) makeCalls(ctx context.Context) {
	began := time.Now()
	for t.turnEnd < len(t.items) && !t.turnFailed() && !t.tx.IsAltered() {
		if t.hasCalled && (time.Since(began) > shareFor || ctx.Err() != nil) {
			return
		}
		t.turnStart = t.turnEnd
		if t.work.OneAtATime {
			t.turnEnd++
		} else {
			t.turnEnd = len(t.items)
		}
		t.turnErr = t.takeTurn(ctx)
	}
}

// takeTurn calls the handler for the new items of the current turn, if it has any.
func (t *transaction) takeTurn(ctx context.Context) error {
	if len(t.verdicts) < t.turnEnd {
		if err := t.claimNext(ctx); err != nil {
			return err
		}
	}
	var indexes []int
	for i := t.turnStart; i < t.turnEnd; i++ {
		if t.verdicts[i] == New {
			indexes = append(indexes, i)
		}
	}
	if len(indexes) == 0 {
		return nil
	}
	call := func(lent handler.Tx) handler.Result { return t.work.Call(lent, indexes) }
	result, err := t.tx.Lend(ctx, t.items[t.turnStart].Cause, call)
	t.hasCalled = true
	t.lastCall = result
	return err
}

// claimNext claims the one item whose turn it is.
func (t *transaction) claimNext(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, t.store.Statement)
	defer cancel()
	claim := t.store.claimStatement(t.items[t.turnStart:t.turnEnd])
	var letters string
	if err := t.tx.Conn().QueryRow(ctx, claim.sql, claim.args...).Scan(&letters); err != nil {
		// It counts as new, so that the error becomes its result.
		t.verdicts = append(t.verdicts, New)
		return t.store.explain(err)
	}
	t.verdicts = append(t.verdicts, parseVerdicts(letters)...)
	return nil
}

// giveBackUnusedClaims deletes the ids that were claimed for items which have had no turn.
// If they were committed, those events would count as processed, and be lost.
func (t *transaction) giveBackUnusedClaims(ctx context.Context) error {
	var ids []string
	for i := t.turnEnd; i < len(t.verdicts); i++ {
		if t.verdicts[i] == New {
			ids = append(ids, eventID(&t.items[i]))
		}
	}
	if len(ids) == 0 {
		return nil
	}
	_, err := t.tx.Conn().Exec(ctx, `SELECT tailpost.give_back($1, $2::text[])`, t.store.Subscription.ID, ids)
	return err
}
