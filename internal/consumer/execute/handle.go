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

// A Handler is the user's, in one of three shapes.
type Handler struct {
	// One and Batch run in the transaction that records the ids.
	One   func(context.Context, handler.Tx, Delivery) error
	Batch func(context.Context, handler.Tx, []Delivery) error
	// First runs before that transaction, and may leave something to do in it.
	First func(context.Context, Delivery) (Record, error)
}

// A Record is the second step of a Handler that has a First.
type Record func(context.Context, handler.Tx) error

func (r *run) handle(ctx context.Context) ([]schedule.Outcome, error) {
	var marked []int
	for i := range r.items {
		if r.items[i].Tries.Running != "" {
			marked = append(marked, i)
		}
	}
	if err := r.note(ctx, marked); err != nil {
		return nil, err
	}

	abandoned := false
	call := func(batch []Delivery, f func(context.Context) error) handler.Result {
		result := r.call(ctx, batch, f)
		abandoned = result.Abandoned
		return result
	}
	var outcomes []schedule.Outcome
	if r.Handler.First != nil {
		outcomes = r.twoSteps(ctx, call)
	} else {
		outcomes = r.oneStep(ctx, call)
	}
	for i, o := range outcomes {
		if ctx.Err() != nil && !abandoned && !o.Kind.Finishes() {
			outcomes[i] = schedule.Outcome{} // a shutdown is nobody's failure
		}
	}

	// Whatever has come back killed nothing. If that cannot be noted, it only runs alone next time.
	marked = slices.DeleteFunc(marked, func(i int) bool {
		r.items[i].Tries.Running = ""
		return outcomes[i].Kind.Finishes()
	})
	if len(marked) > 0 {
		parting, cancel := pause.Outlive(ctx, time.Second)
		defer cancel()
		_ = r.note(parting, marked)
	}
	return outcomes, nil
}

// A caller runs a piece of the user's code for these events.
type caller func([]Delivery, func(context.Context) error) handler.Result

func (r *run) oneStep(ctx context.Context, call caller) []schedule.Outcome {
	return r.Store.Apply(ctx, r.items, store.Work{Each: r.Handler.One != nil, Call: func(tx handler.Tx, fresh []int) handler.Result {
		batch := r.deliveries(fresh)
		return call(batch, func(ctx context.Context) error {
			if r.Handler.Batch != nil {
				return r.Handler.Batch(ctx, tx, batch)
			}
			return r.Handler.One(ctx, tx, batch[0])
		})
	}})
}

func (r *run) twoSteps(ctx context.Context, call caller) []schedule.Outcome {
	if found := r.together(ctx, &r.looks, r.look); found.Kind != schedule.NotRun || ctx.Err() != nil {
		return []schedule.Outcome{found}
	}
	batch := r.deliveries([]int{0})
	var record Record
	first := call(batch, func(ctx context.Context) (err error) {
		record, err = r.Handler.First(ctx, batch[0])
		return err
	})
	if first.Kind != schedule.Done {
		return []schedule.Outcome{first.Outcome}
	}
	// The call has had its effect, so it is recorded even during a shutdown.
	recording, cancel := pause.Outlive(ctx, time.Second)
	defer cancel()
	if record == nil {
		return []schedule.Outcome{r.together(recording, &r.records, r.record)}
	}
	return r.Store.Apply(recording, r.items, store.Work{Call: func(tx handler.Tx, _ []int) handler.Result {
		return call(batch, func(ctx context.Context) error { return record(ctx, tx) })
	}})
}

// together runs a statement for the job's one item, along with other jobs' if it is an entry.
func (r *run) together(ctx context.Context, c *combiner, run statement) schedule.Outcome {
	if r.items[0].Place != schedule.InStream {
		return run(ctx, r.items)[0]
	}
	return c.do(ctx, r.items[0], r.Timeout+2*r.Statement, run)
}

func (x *Executor) look(ctx context.Context, items []store.Item) []schedule.Outcome {
	found, err := x.Store.Look(ctx, items)
	if err != nil {
		return slices.Repeat([]schedule.Outcome{store.Interrupted(err)}, len(items))
	}
	return outcomesOf(found...)
}

func (x *Executor) record(ctx context.Context, items []store.Item) []schedule.Outcome {
	done := handler.Result{Outcome: schedule.Outcome{Kind: schedule.Done}}
	return x.Store.Apply(ctx, items, store.Work{Call: func(handler.Tx, []int) handler.Result { return done }})
}

func (r *run) deliveries(indexes []int) []Delivery {
	batch := make([]Delivery, len(indexes))
	for n, i := range indexes {
		it := &r.items[i]
		batch[n] = Delivery{Event: it.Decoded, Stream: r.Stream, Attempt: it.Tries.Failures + 1, Fields: it.Fields}
	}
	return batch
}

func (x *Executor) call(ctx context.Context, batch []Delivery, f func(context.Context) error) handler.Result {
	// A batch has no one cause, and must not seem to when it happens to be of one event.
	if x.Handler.Batch == nil {
		ctx = lineage.With(ctx, batch[0].ID, batch[0].Headers)
	}
	return x.Telemetry.observe(ctx, batch, func(ctx context.Context) handler.Result { return x.Guard.Call(ctx, x.Timeout, f) })
}
