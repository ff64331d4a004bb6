package replica

import (
	"context"
	"slices"
	"time"

	"github.com/tailpost/tailpost/internal/consumer/execute"
	"github.com/tailpost/tailpost/internal/consumer/group"
	"github.com/tailpost/tailpost/internal/consumer/schedule"
	"github.com/tailpost/tailpost/internal/consumer/store"
)

// These operations run jobs, load stored events, and reserve the group's rate.

// A runningHandler is a job that calls the handler. No other kind of job is ever interrupted.
type runningHandler struct {
	// sessions has that of each event.
	sessions []*group.Session
	cancel   context.CancelFunc
}

func (l *loop) startJob(job schedule.Job) {
	sessions := make([]*group.Session, len(job.Events))
	for i := range job.Events {
		sessions[i] = l.sessions[job.Events[i].Ownership]
	}
	ctx := l.ioCtx
	var forgetHandler func()
	if job.Action == schedule.Handle {
		ctx, forgetHandler = l.trackHandler(job.ID, sessions)
	}
	toRun := execute.Job{Job: job, Sessions: sessions, Predecessor: l.offers[job.Predecessor]}
	delete(l.offers, job.Predecessor)
	if job.MayHandOver {
		toRun.Offer = func(handover *store.Handover) { l.offerWorker(job.ID, handover) }
	}
	l.start(l.jobOperation(ctx, toRun, forgetHandler))
}

// offerWorker tells core that a job has only its commit left. It runs in the job's goroutine.
func (l *loop) offerWorker(jobID int, handover *store.Handover) {
	l.results <- result{
		input:     schedule.Committing{Job: jobID},
		record:    func() { l.offers[jobID] = handover },
		isInterim: true,
	}
}

// declineOffers lets the jobs for which the plan had no successor commit alone.
func (l *loop) declineOffers() {
	for _, handover := range l.offers {
		handover.Close()
	}
	clear(l.offers)
}

// trackHandler returns a context that interruptHandlers can end, and a function to call when the job has returned.
func (l *loop) trackHandler(jobID int, sessions []*group.Session) (_ context.Context, forget func()) {
	ctx, cancel := context.WithCancel(l.ioCtx)
	l.handlers[jobID] = runningHandler{sessions: sessions, cancel: cancel}
	return ctx, func() {
		cancel()
		delete(l.handlers, jobID)
	}
}

func (l *loop) jobOperation(ctx context.Context, job execute.Job, update func()) func() result {
	return func() result {
		executor := l.executors[job.Stream]
		underivableBefore := executor.UnderivableWrites()
		ran := executor.Run(ctx, job)
		l.noteJob(job, ran.Outcomes)
		returned := schedule.JobReturned{Job: job.ID, Outcomes: ran.Outcomes}
		// Another job may have raised the count, which errs towards caution.
		returned.Underived = executor.UnderivableWrites() > underivableBefore
		if ran.Lost != nil {
			event := slices.Index(job.Sessions, ran.Lost)
			returned.Lost = job.Events[event].Ownership
		}
		return result{input: returned, record: update}
	}
}

// interruptHandlers ends the context of each handler that has an event of the shard.
func (l *loop) interruptHandlers(ownership schedule.Ownership) {
	session := l.sessions[ownership]
	for _, running := range l.handlers {
		if slices.Contains(running.sessions, session) {
			running.cancel()
		}
	}
}

func (l *loop) startLoad(load schedule.ShareLoad) {
	share := execute.Share{Parts: load.Parts, Owned: map[int]execute.Owner{}}
	for _, owned := range load.Owned {
		share.Owned[owned.Part] = execute.Owner{Ownership: owned.Ownership, Since: owned.Since}
	}
	stream := load.Load.Stream

	l.start(func() result {
		executor := l.executors[stream]
		var passOnFailing func()
		// The failing keys come first, because those that are loaded no longer count as such.
		if load.Load.WantsFailing {
			keys, err := executor.FailingKeys(l.runCtx, share)
			if err != nil {
				return result{input: schedule.LoadReturned{Stream: stream, Err: err}}
			}
			passOnFailing = func() { l.core.Step(time.Now(), schedule.FoundFailing{Stream: stream, Keys: keys}) }
		}
		events, err := executor.Load(l.runCtx, load.Load, share)
		return result{input: schedule.LoadReturned{Stream: stream, Events: events, Err: err}, record: passOnFailing}
	})
}

func (l *loop) startReserve(permits int) {
	// The rate is for all streams together, and is kept beside the first.
	name := l.groupName(0)
	seconds := float64(permits) / l.config.Rate
	stretch := time.Duration(seconds * float64(time.Second))

	l.start(func() result {
		wait, err := group.Reserve(l.runCtx, l.redis, name, stretch)
		return result{input: schedule.RateReserved{Permits: permits, Wait: wait, Err: err}}
	})
}
