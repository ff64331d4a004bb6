package store

import (
	"context"
	"errors"
	"fmt"

	"github.com/tailpost/tailpost/internal/consumer/handler"
	"github.com/tailpost/tailpost/internal/pg"
	"github.com/tailpost/tailpost/internal/support/pause"
)

// A transaction claims items, makes the handler's calls for the new ones, and commits both together.
// Its methods are called in order: begin, makeCalls, and then discard, or end and itemResults.
//
// The items take turns. A turn is one item if the work is OneAtATime, and otherwise all of them.
type transaction struct {
	store *Postgres
	items []Item
	work  Work
	tx    *handler.Transaction

	// verdicts[i] is the verdict on items[i]. It is shorter than items if some have not been claimed.
	verdicts []Verdict
	// The latest turn was that of items[turnStart:turnEnd]. The items after it have had none.
	turnStart, turnEnd int
	// hasCalled means that some turn has called the handler, and lastCall is the result of the latest call.
	hasCalled bool
	lastCall  handler.Result
	// turnErr is the error of one of the store's own statements, if that ended the latest turn.
	turnErr error
	// hasHandedOver means that it has committed, and that a successor has its connection.
	hasHandedOver bool
}

// isShared reports whether the transaction may be lent to more than one call.
func (t *transaction) isShared() bool { return t.work.OneAtATime && len(t.items) > 1 }

// turnFailed reports whether the latest turn has gone wrong, so that the transaction cannot be committed.
func (t *transaction) turnFailed() bool {
	return t.turnErr != nil || (t.hasCalled && t.lastCall.Status != handler.Succeeded)
}

// begin begins the transaction and claims the items, in one round trip.
func (t *transaction) begin(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, t.store.Statement)
	defer cancel()

	use := handler.OneCall
	if t.isShared() {
		use = handler.ManyCalls
	}
	// The claim of a stored event deletes it, and cannot be given back. So one that may get no turn is not claimed yet.
	claimed := t.items
	if t.work.OneAtATime && t.items[0].Place != InStream {
		claimed = t.items[:1]
	}
	tx, err := t.store.pool.Begin(ctx, use, t.items[0].Cause, t.store.opening(claimed))
	if err != nil {
		return t.store.explain(err)
	}
	t.tx = tx
	t.verdicts = parseVerdicts(tx.Answer())
	return nil
}

// discard rolls back, and returns the connection to the pool.
func (t *transaction) discard(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, t.store.Statement)
	defer cancel()
	t.tx.RollBack(ctx)
	t.tx.Release()
}

// end commits or rolls back, and gives up the connection. It returns the result of the transaction as a whole,
// which is Applied if it has committed.
func (t *transaction) end(ctx context.Context) Result {
	if t.lastCall.Abandoned {
		t.tx.Abandon(ctx)
		return t.turnFailure()
	}
	ending, inDoubt := t.commitOrRollBack(ctx)
	if !t.hasHandedOver {
		t.tx.Release()
	}
	if inDoubt {
		return t.resolveDoubt(ctx, ending)
	}
	return ending
}

// turnFailure is the result of the latest turn, which has failed.
func (t *transaction) turnFailure() Result {
	if t.turnErr != nil {
		return interruptedBy(t.turnErr)
	}
	failure := t.lastCall
	if failure.TimedOut {
		failure.Error += t.store.exhaustedRemark() // it may have spent its time waiting for a connection
	}
	return Result{Status: Failed, Failure: failure}
}

// commitOrRollBack commits unless a turn has failed. A failure is in doubt if the connection was lost or the
// commit is unproven: the transaction may have committed all the same, or Postgres may be down.
func (t *transaction) commitOrRollBack(ctx context.Context) (ending Result, inDoubt bool) {
	// Work that is finished is committed even during a shutdown.
	ctx, stop := pause.Outlive(ctx, t.store.Statement)
	defer stop()
	limit := t.store.Statement
	if t.hasCalled && !t.turnFailed() {
		limit = max(limit, t.store.Timeout) // deferred triggers are the handler's work too
	}
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()

	isUnproven := false
	if t.turnFailed() {
		ending = t.turnFailure()
	} else {
		err := t.commit(ctx)
		if err == nil {
			return Result{Status: Applied}, false
		}
		ending = Result{Status: Failed, Failure: handler.Judge(err)}
		ending.Failure.TimedOut = ctx.Err() != nil
		isUnproven = errors.Is(err, handler.ErrUnproven)
	}

	t.tx.RollBack(ctx)
	if !t.tx.IsLost() && !isUnproven {
		return ending, false
	}
	// A plain failure on a lost connection may be the connection's fault, so it counts as Disconnected. But a handler
	// that timed out has lost its connection through its own slowness, and its failure stands.
	if ending.Failure.Status == handler.Failed && !ending.Failure.TimedOut {
		ending.Status = Disconnected
	}
	return ending, true
}

// commit commits the calls that were made, with their ids and no others.
func (t *transaction) commit(ctx context.Context) error {
	if err := t.giveBackUnusedClaims(ctx); err != nil {
		return err
	}
	if t.work.Offer != nil && t.store.pool.CanChain(t.tx) {
		return t.commitAndHandOver(ctx)
	}
	return t.tx.Commit(ctx)
}

// resolveDoubt asks Postgres, on another connection, what became of the transaction.
// The failure stands only if Postgres is up and lacks the ids.
func (t *transaction) resolveDoubt(ctx context.Context, failure Result) Result {
	verdictsNow, err := t.store.Look(ctx, t.items[:t.turnEnd])
	if IsLocked(err) || pg.IsConflict(err) {
		return failure // Postgres is up. Another try is safe, since its claim waits for the same ids.
	}
	if err != nil {
		return interruptedBy(fmt.Errorf("%w, after: %s", err, failure.errorText()))
	}
	for i, verdictNow := range verdictsNow {
		wasToBeRecorded := t.verdicts[i] == New || t.verdicts[i] == Known
		if wasToBeRecorded && verdictNow != Known {
			return failure
		}
	}
	return Result{Status: Applied}
}

// itemResults says what the ending of the transaction means for each item.
func (t *transaction) itemResults(ending Result) []Result {
	committed := ending.Status == Applied
	// If a turn failed, the items before it are not to blame. If the commit failed, any item may be.
	// After a failed turn, committed can only mean that resolveDoubt found the ids: another consumer recorded them.
	firstAffected := 0
	if t.turnFailed() && !committed {
		firstAffected = t.turnStart
	}

	// The items whose turn never came keep the zero Result, which is NotRun.
	results := make([]Result, len(t.items))
	for i, verdict := range t.verdicts[:t.turnEnd] {
		switch {
		case verdict == New && i >= firstAffected:
			results[i] = ending
		case committed || verdict == KeyParked:
			results[i] = Result{Status: Refused, Verdict: verdict}
		case !t.hasCalled:
			// No handler has run, so the trouble is the database's. Only the text is kept, because the
			// item must not be taken for the cause of a deadlock or a lock timeout.
			results[i] = interruptedBy(errors.New(ending.errorText()))
		default:
			// Even a Known item comes again, since its claim may have changed something that is now rolled back.
			results[i] = Result{Status: NotRun}
		}
	}
	return results
}
