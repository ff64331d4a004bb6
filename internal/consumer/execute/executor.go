// Package execute carries out the scheduler's jobs, and says what became of each event. It decides
// nothing: whether an outcome costs an attempt, and what comes next, is the scheduler's to say.
package execute

import (
	"context"
	"errors"
	"slices"

	"github.com/tailpost/tailpost/internal/consumer/group"
	"github.com/tailpost/tailpost/internal/consumer/handler"
	"github.com/tailpost/tailpost/internal/consumer/schedule"
	"github.com/tailpost/tailpost/internal/consumer/store"
	"github.com/tailpost/tailpost/internal/redisrun"
	"github.com/tailpost/tailpost/internal/wire"
)

// An Executor serves one stream. It is safe for concurrent use.
type Executor struct {
	store.Scope
	Handler Handler
	// Foreign, unless nil, reads the entries that Tailpost did not write.
	Foreign func(fields map[string]string) (wire.Event, error)

	Store     store.Store
	Redis     *redisrun.Runner
	Guard     *handler.Guard
	Telemetry *Telemetry

	looks, records combiner
}

// A Job has the session of each of its events.
type Job struct {
	schedule.Job
	Sessions []*group.Session
}

// A Result has an outcome for each event of a job.
type Result struct {
	Outcomes []schedule.Outcome
	// Lost, unless nil, is a session that was found to be over.
	Lost *group.Session
}

// A run is one job under way.
type run struct {
	*Executor
	job    Job
	result Result
	// items are the events that are fit to go on, and at has their indexes in the job.
	items []store.Item
	at    []int
}

// Run returns in bounded time. A handler that fails because ctx has ended is not to blame.
func (x *Executor) Run(ctx context.Context, job Job) Result {
	handler.GrowStack()
	r := &run{Executor: x, job: job, result: Result{Outcomes: make([]schedule.Outcome, len(job.Events))}}
	if err := r.fetch(ctx); err != nil {
		r.result.Outcomes = slices.Repeat([]schedule.Outcome{r.interrupted(ctx, err)}, len(job.Events))
		return r.result
	}
	if r.prepare(ctx); len(r.items) == 0 {
		return r.result
	}

	var outcomes []schedule.Outcome
	var err error
	switch job.Action {
	case schedule.Handle:
		outcomes, err = r.handle(ctx)
	case schedule.SaveTries:
		outcomes, err = r.noteAttempt(ctx)
	case schedule.Park:
		outcomes, err = r.park(ctx)
	case schedule.Bury:
		outcomes, err = r.bury(ctx)
	}
	if err != nil {
		outcomes = slices.Repeat([]schedule.Outcome{r.interrupted(ctx, err)}, len(r.items))
	}
	for i, o := range outcomes {
		r.result.Outcomes[r.at[i]] = o
		x.Telemetry.settled(job.Action, &r.items[i], o)
	}
	return r.result
}

// interrupted is the outcome of an error of the kit's own.
func (r *run) interrupted(ctx context.Context, err error) schedule.Outcome {
	if lost, ok := errors.AsType[group.Lost](err); ok {
		r.result.Lost = lost.Session
	}
	if r.result.Lost != nil || ctx.Err() != nil {
		return schedule.Outcome{}
	}
	return store.Interrupted(err)
}

// fetch reads the fields again that the scheduler has let go, as far as they fit in a page.
func (r *run) fetch(ctx context.Context) error {
	var missing []group.Pending
	var into []*wire.Fields
	for i := range r.job.Events {
		if e := &r.job.Events[i]; e.Fields == nil {
			missing, into = append(missing, group.Pending{Session: r.job.Sessions[i], ID: e.Entry}), append(into, &e.Fields)
		}
	}
	found, err := group.Fetch(ctx, r.Redis, missing)
	for i, fields := range found {
		*into[i] = fields
	}
	return err
}

const errFickle = "decode: Config.Decode failed on this entry before, or gave another key or id: it must always give the same"

// prepare decodes the events. One that has to stay behind keeps the later ones of its key there too.
func (r *run) prepare(ctx context.Context) {
	behind, seen := map[string]bool{}, map[string]bool{}
	r.items, r.at = make([]store.Item, 0, len(r.job.Events)), make([]int, 0, len(r.job.Events))
	for i, e := range r.job.Events {
		if e.Fields == nil || e.Key != "" && behind[e.Key] {
			behind[e.Key] = true
			continue
		}
		if e.Place == schedule.InStream {
			if e.Row.EntryName = r.job.Sessions[i].EntryName(e.Entry); len(e.Fields) == 0 {
				r.Telemetry.trimmed(r.job.Sessions[i].Key(), e.Entry)
				r.result.Outcomes[i].Kind = schedule.Skipped
				continue
			}
		}
		// Decoded afresh, because the last attempt may have changed its message.
		decoded, failure := r.decode(ctx, e.Row.EntryName, e.Fields)
		if failure == "" && (e.Place == schedule.Parked && decoded.ID != e.Row.ID || e.Place != schedule.Parked && r.orderKey(decoded) != e.Key) {
			failure = errFickle // it has waited in the wrong queue, or been recorded under the wrong id
		}
		switch {
		case ctx.Err() != nil:
			behind[e.Key] = true
		case failure != "" && r.job.Action == schedule.Handle:
			behind[e.Key], r.result.Outcomes[i] = true, schedule.Outcome{Kind: schedule.Permanent, Error: failure}
		case seen[decoded.ID]:
			behind[e.Key] = true
		default:
			seen[decoded.ID] = true
			r.items = append(r.items, store.Item{Event: e, Decoded: decoded, Unreadable: failure != ""})
			r.at = append(r.at, i)
		}
	}
}

func outcomesOf(kinds ...schedule.Kind) []schedule.Outcome {
	outcomes := make([]schedule.Outcome, len(kinds))
	for i, kind := range kinds {
		outcomes[i].Kind = kind
	}
	return outcomes
}
