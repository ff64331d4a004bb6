package execute

import (
	"context"
	"slices"
	"time"

	"github.com/tailpost/tailpost/internal/consumer/handler"
	"github.com/tailpost/tailpost/internal/consumer/schedule"
	"github.com/tailpost/tailpost/internal/consumer/store"
	"github.com/tailpost/tailpost/internal/support/lineage"
	"github.com/tailpost/tailpost/internal/support/pause"
	"github.com/tailpost/tailpost/internal/wire"
)

// A Delivery is an event as a handler gets it.
type Delivery struct {
	wire.Event
	Stream  string
	Attempt int
	Fields  wire.Fields
}

// A Handler is the user's. Exactly one of its functions is set.
type Handler struct {
	// One and Batch run in the transaction that records the ids.
	One   func(context.Context, handler.Tx, Delivery) error
	Batch func(context.Context, handler.Tx, []Delivery) error
	// First runs before that transaction, and may return something to do in it.
	First func(context.Context, Delivery) (Record, error)
	// Propagate names the headers that its events inherit from the one that it handles.
	Propagate []string
}

// A Record is the second step of a Handler that has a First.
type Record func(context.Context, handler.Tx) error

// shutdownGrace is how long after a shutdown has begun the result of a call may still be saved.
const shutdownGrace = time.Second

// handle calls the handler for the items.
//
// The scheduler sets Tries.Running on an event that may have killed a process before. That mark is saved before
// the call and cleared after it, so a successor that finds it knows that the process died in this very call.
func (r *run) handle(ctx context.Context) error {
	var marked []int
	for i := range r.items {
		if r.items[i].Tries.Running != "" {
			marked = append(marked, i)
		}
	}
	if err := r.saveTries(ctx, marked); err != nil {
		return err
	}

	if r.Handler.First != nil {
		*r.outcome(0) = r.handleInTwoSteps(ctx)
	} else {
		r.handleInTransaction(ctx)
	}

	// A failure during a shutdown is nobody's fault, unless the handler ignored the shutdown altogether.
	if ctx.Err() != nil && !r.lastCallAbandoned {
		for i := range r.items {
			if !r.outcome(i).Kind.Finishes() {
				*r.outcome(i) = schedule.Outcome{Kind: schedule.NotRun}
			}
		}
	}
	r.clearMarks(ctx, marked)
	return nil
}

// clearMarks saves that the items with these indexes did not kill the process. A finished item has nothing to save.
func (r *run) clearMarks(ctx context.Context, marked []int) {
	var unfinished []int
	for _, i := range marked {
		r.items[i].Tries.Running = ""
		if !r.outcome(i).Kind.Finishes() {
			unfinished = append(unfinished, i)
		}
	}
	if len(unfinished) == 0 {
		return
	}
	ctx, cancel := pause.Outlive(ctx, shutdownGrace)
	defer cancel()
	_ = r.saveTries(ctx, unfinished) // if a mark stays, the event only runs alone next time
}

// handleInTransaction runs One or Batch in the transaction that claims the items.
func (r *run) handleInTransaction(ctx context.Context) {
	r.setCauses()
	callHandler := func(tx handler.Tx, indexes []int) handler.Result {
		batch := r.deliveries(indexes)
		return r.call(ctx, r.items[indexes[0]].Cause, batch, func(ctx context.Context) error {
			if r.Handler.Batch != nil {
				return r.Handler.Batch(ctx, tx, batch)
			}
			return r.Handler.One(ctx, tx, batch[0])
		})
	}
	results := r.Store.Apply(ctx, r.items, store.Work{
		Call:        callHandler,
		OneAtATime:  r.Handler.One != nil,
		Predecessor: r.job.Predecessor,
		Offer:       r.job.Offer,
	})
	for i, result := range results {
		*r.outcome(i) = outcomeOfApply(result)
	}
}

// handleInTwoSteps looks the job's one item up, calls First with no transaction open, and then records the id.
func (r *run) handleInTwoSteps(ctx context.Context) schedule.Outcome {
	found := schedule.Outcome{Kind: schedule.NotRun}
	if !r.lookahead.knowsNew(&r.items[0]) {
		found = r.runCombined(ctx, &r.looks, r.lookUpIDs)
	}
	if found.Kind != schedule.NotRun || ctx.Err() != nil {
		return found
	}

	batch := r.deliveries([]int{0})
	cause := r.subscription().CauseOf(r.items[0].Decoded)
	var secondStep Record
	firstResult := r.call(ctx, cause, batch, func(ctx context.Context) error {
		var err error
		secondStep, err = r.Handler.First(ctx, batch[0])
		return err
	})
	if firstResult.Status != handler.Succeeded {
		return outcomeOfCall(firstResult)
	}

	// The call has had its effect, so it is recorded even during a shutdown.
	recordCtx, cancel := pause.Outlive(ctx, shutdownGrace)
	defer cancel()
	if secondStep == nil {
		return r.runCombined(recordCtx, &r.records, r.recordIDs)
	}
	r.items[0].Cause = cause
	callSecondStep := func(tx handler.Tx, _ []int) handler.Result {
		return r.call(ctx, cause, batch, func(ctx context.Context) error { return secondStep(ctx, tx) })
	}
	results := r.Store.Apply(recordCtx, r.items, store.Work{Call: callSecondStep})
	return outcomeOfApply(results[0])
}

// runCombined runs a statement for the job's one item. An entry shares it with other jobs' entries.
// A stored event does not, because the items of a statement must be in one place.
func (r *run) runCombined(ctx context.Context, c *combiner, run statement) schedule.Outcome {
	if r.items[0].Place != store.InStream {
		return run(ctx, r.items)[0]
	}
	return c.submit(ctx, r.items[0], r.Timeout+2*r.Statement, run)
}

// lookUpIDs is the statement before the first step. The outcome of an item that is new is NotRun.
func (x *Executor) lookUpIDs(ctx context.Context, items []store.Item) []schedule.Outcome {
	verdicts, err := x.Store.Look(ctx, items)
	if err != nil {
		return slices.Repeat([]schedule.Outcome{outcomeOfError(err)}, len(items))
	}
	outcomes := make([]schedule.Outcome, len(items))
	for i, verdict := range verdicts {
		outcomes[i] = outcomeOfVerdict(verdict)
	}
	return outcomes
}

// recordIDs is the statement after a first step that has left nothing to do in the transaction.
func (x *Executor) recordIDs(ctx context.Context, items []store.Item) []schedule.Outcome {
	doNothing := func(handler.Tx, []int) handler.Result { return handler.Result{Status: handler.Succeeded} }
	results := x.Store.Apply(ctx, items, store.Work{Call: doNothing})
	outcomes := make([]schedule.Outcome, len(items))
	for i, result := range results {
		outcomes[i] = outcomeOfApply(result)
	}
	return outcomes
}

// deliveries returns the items with these indexes as a handler gets them.
func (r *run) deliveries(indexes []int) []Delivery {
	batch := make([]Delivery, len(indexes))
	for n, i := range indexes {
		item := &r.items[i]
		batch[n] = Delivery{Event: item.Decoded, Stream: r.Stream, Attempt: item.Tries.Failures + 1, Fields: item.Fields}
	}
	return batch
}

// call runs a piece of the user's code for these events, under the guard and in a span.
func (r *run) call(
	ctx context.Context, cause *lineage.Cause, batch []Delivery, f func(context.Context) error,
) handler.Result {
	ctx = lineage.With(ctx, cause)
	result := r.Telemetry.observe(ctx, batch, func(ctx context.Context) handler.Result {
		return r.Guard.Call(ctx, r.Timeout, f)
	})
	r.lastCallAbandoned = result.Abandoned
	return result
}
