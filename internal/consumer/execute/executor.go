// Package execute carries out the scheduler's jobs, and says what became of each event. It decides
// nothing: whether an outcome costs an attempt, and what comes next, is the scheduler's to say.
//
// The store and the handler know nothing of the scheduler. translate.go turns their values into its own.
package execute

import (
	"context"
	"errors"
	"sync/atomic"

	"github.com/tailpost/tailpost/internal/consumer/group"
	"github.com/tailpost/tailpost/internal/consumer/handler"
	"github.com/tailpost/tailpost/internal/consumer/schedule"
	"github.com/tailpost/tailpost/internal/consumer/store"
	"github.com/tailpost/tailpost/internal/redisrun"
	"github.com/tailpost/tailpost/internal/support/lineage"
	"github.com/tailpost/tailpost/internal/wire"
)

// An Executor serves one stream. It is safe for concurrent use.
type Executor struct {
	store.Scope
	// SubscriptionID is zero if the consumer has no database.
	SubscriptionID int32
	Handler        Handler
	// Foreign, unless nil, reads the entries that Tailpost did not write.
	Foreign func(fields map[string]string) (wire.Event, error)

	Store     store.Store
	Redis     *redisrun.Runner
	Guard     *handler.Guard
	Telemetry *Telemetry

	// The jobs of a two-step handler have one event each. These let many of them share the statement
	// that looks an id up before the call, and the one that records it afterwards.
	looks, records combiner
	lookahead      lookahead
	tally          lineage.Tally
	// hasWaitedInVain means that no relay said in time where the group began.
	hasWaitedInVain atomic.Bool
}

// A Job is one of the scheduler's. Sessions[i] is the session through which Events[i] was read.
type Job struct {
	schedule.Job
	Sessions []*group.Session
	// Predecessor and Offer are for the job's store.Work.
	Predecessor *store.Handover
	Offer       func(*store.Handover)
}

// A Result has an outcome for each event of a job.
type Result struct {
	Outcomes []schedule.Outcome
	// Lost, unless nil, is a session that was found to be over.
	Lost *group.Session
}

// A run is one job under way. Each event's outcome is NotRun until a step sets another.
type run struct {
	*Executor
	job    Job
	result Result
	// items are the job's events that are fit to go on, decoded. items[i] is job.Events[eventIndex[i]].
	items      []store.Item
	eventIndex []int
	// lastCallAbandoned means that the latest call of the user's code did not return.
	lastCallAbandoned bool
}

// outcome points to the outcome of items[i].
func (r *run) outcome(i int) *schedule.Outcome { return &r.result.Outcomes[r.eventIndex[i]] }

// Run carries out a job, and returns in bounded time. A handler that fails because ctx has ended is not to blame.
func (x *Executor) Run(ctx context.Context, job Job) Result {
	handler.GrowStack()
	if job.Predecessor != nil {
		defer job.Predecessor.Close() // in case the job never gets to the store
	}
	r := &run{Executor: x, job: job}
	r.result.Outcomes = make([]schedule.Outcome, len(job.Events))
	if x.Handler.First != nil {
		defer r.updateLookahead()
	}

	if err := r.fetchFields(ctx); err != nil {
		interrupted := r.interrupt(ctx, err)
		for i := range r.result.Outcomes {
			r.result.Outcomes[i] = interrupted
		}
		return r.result
	}
	r.prepareItems(ctx)
	if len(r.items) == 0 {
		return r.result
	}

	if err := r.act(ctx); err != nil {
		interrupted := r.interrupt(ctx, err)
		for i := range r.items {
			*r.outcome(i) = interrupted
		}
	}
	for i := range r.items {
		x.Telemetry.reportOutcome(job.Action, &r.items[i], *r.outcome(i))
	}
	return r.result
}

// act carries out the job's action on the items. It sets their outcomes, or returns an error of the kit's own.
func (r *run) act(ctx context.Context) error {
	switch r.job.Action {
	case schedule.Handle:
		return r.handle(ctx)
	case schedule.SaveTries:
		return r.saveAttempt(ctx)
	case schedule.Park:
		return r.park(ctx)
	case schedule.Bury:
		return r.bury(ctx)
	}
	return nil
}

// interrupt returns the outcome of an error of the kit's own. If the error says that a session is over,
// it also puts that in the result.
func (r *run) interrupt(ctx context.Context, err error) schedule.Outcome {
	if lost, ok := errors.AsType[group.Lost](err); ok {
		r.result.Lost = lost.Session
	}
	if r.result.Lost != nil || ctx.Err() != nil {
		return schedule.Outcome{Kind: schedule.NotRun}
	}
	return outcomeOfError(err)
}

// fetchFields reads again the entries whose fields the scheduler has let go to save memory.
// Those that do not fit in one reply are left without fields.
func (r *run) fetchFields(ctx context.Context) error {
	var missing []group.Pending
	var targets []*wire.Fields
	for i := range r.job.Events {
		event := &r.job.Events[i]
		if event.Fields == nil {
			missing = append(missing, group.Pending{Session: r.job.Sessions[i], ID: event.Entry})
			targets = append(targets, &event.Fields)
		}
	}
	fetched, err := group.Fetch(ctx, r.Redis, missing)
	for i, fields := range fetched {
		*targets[i] = fields
	}
	return err
}

// prepareItems decodes the job's events, and makes items of those that can go on.
// An event that has to stay behind keeps the later events of its key behind too.
func (r *run) prepareItems(ctx context.Context) {
	r.items = make([]store.Item, 0, len(r.job.Events))
	r.eventIndex = make([]int, 0, len(r.job.Events))
	keysBehind := map[string]bool{}
	idsTaken := map[string]bool{}

	for i, event := range r.job.Events {
		if event.Fields == nil || (event.Key != "" && keysBehind[event.Key]) {
			keysBehind[event.Key] = true
			continue
		}
		if event.Place == schedule.InStream {
			session := r.job.Sessions[i]
			if len(event.Fields) == 0 {
				r.Telemetry.reportTrimmed(session.Key(), event.Entry)
				r.result.Outcomes[i] = schedule.Outcome{Kind: schedule.Skipped}
				continue
			}
			event.Row.EntryName = session.EntryName(event.Entry)
		}

		item, failure := r.decodeAgain(ctx, event)
		switch {
		case ctx.Err() != nil:
			keysBehind[event.Key] = true
		case failure != "" && r.job.Action == schedule.Handle:
			keysBehind[event.Key] = true
			r.result.Outcomes[i] = schedule.Outcome{Kind: schedule.Permanent, Error: failure}
		case idsTaken[item.Decoded.ID]:
			// The store takes an id only once in a call. The next job will find that this one has a known id.
			keysBehind[event.Key] = true
		default:
			idsTaken[item.Decoded.ID] = true
			r.items = append(r.items, item)
			r.eventIndex = append(r.eventIndex, i)
		}
	}
}
