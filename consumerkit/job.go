package consumerkit

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/tailpost/tailpost/internal/deadletter"
	"github.com/tailpost/tailpost/internal/group"
	"github.com/tailpost/tailpost/internal/inbox"
	"github.com/tailpost/tailpost/internal/keyqueue"
	"github.com/tailpost/tailpost/internal/pause"
	"github.com/tailpost/tailpost/internal/wire"
)

// A task is one entry in a job. Unless it ends up finished, it goes back to its place in the queue.
type task struct {
	keyqueue.Ticket
	name     string
	history  history
	finished bool
}

// A job handles one entry, or one batch of them, in a goroutine of its own.
type job struct {
	*Consumer
	session *group.Session
	tasks   []task

	// stuck has the keys of unfinished tasks, whose later tasks must not overtake them.
	stuck map[string]bool
	// outage ends the job, and pauses the shard.
	outage       error
	sawDuplicate bool
}

var errKilled = errors.New("the process died while this event was the only one in a handler")

// run gives up waiting for a worker when ctx ends, and gives up the work when working does.
func (j *job) run(ctx, working context.Context) {
	// An event that kills the process takes its neighbours with it. So an entry that was pending
	// at one death is marked while it runs; one found marked runs alone; and only a death while
	// alone counts against it.
	first, company, workers := &j.tasks[0], group.WithOthers, int64(1)
	if first.history.Running != "" {
		company, workers = group.Alone, int64(j.cfg.Concurrency)
	}
	if j.workers.Acquire(ctx, workers) != nil {
		return
	}
	defer j.workers.Release(workers)

	tasks := j.fetch(working)
	if len(tasks) == 0 {
		return
	}
	if first.history.Running == group.Alone {
		if attempt := first.history.Failures + 1; attempt >= j.cfg.MaxAttempts {
			j.bury(working, first, attempt, errKilled)
			return
		}
		first.history.Failures++
		first.history.Error = errKilled.Error()
	}
	if j.outage = j.mark(working, tasks, company); j.outage == nil {
		j.attempt(working, tasks)
	}
	// Whatever did not run, or was interrupted, did not kill anything.
	parting, cancel := outlive(working, time.Second)
	defer cancel()
	_ = j.mark(parting, slices.DeleteFunc(tasks, func(t *task) bool { return t.finished }), "")
}

// fetch returns the tasks to attempt, with the fields that the queue let go read again.
func (j *job) fetch(ctx context.Context) (tasks []*task) {
	var ids []wire.EntryID
	for _, t := range j.tasks {
		if t.Fields == nil {
			ids = append(ids, t.ID)
		}
	}
	var found [][]string
	if len(ids) > 0 {
		if found, j.outage = j.session.Fetch(ctx, ids); j.outage != nil {
			return nil
		}
	}
	for i := range j.tasks {
		t := &j.tasks[i]
		if t.Fields == nil {
			if len(found) == 0 {
				break // the page is full; the rest go back to the queue
			}
			t.Fields, found = found[0], found[1:]
		}
		if t.finished = len(t.Fields) == 0; t.finished {
			j.telemetry.trimmed(j.session.Key, t.ID)
		} else {
			tasks = append(tasks, t)
		}
	}
	return tasks
}

func (j *job) mark(ctx context.Context, tasks []*task, company group.Company) error {
	marks := map[wire.EntryID]group.Tries{}
	for _, t := range tasks {
		if t.history.suspect && (company != "" || t.history.Running != "") {
			t.history.Running = company
			marks[t.ID] = t.history.Tries
		}
	}
	if len(marks) == 0 {
		return nil
	}
	return j.session.Note(ctx, marks)
}

// attempt applies the tasks in one transaction. If that fails it tries each half in turn, so that
// only the event at fault uses up an attempt.
func (j *job) attempt(ctx context.Context, all []*task) {
	tasks, batch := make([]*task, 0, len(all)), make([]Message, 0, len(all))
	for _, t := range all {
		if j.outage != nil || ctx.Err() != nil {
			return
		}
		if t.finished || j.stuck[t.Key()] {
			continue
		}
		// Decoded afresh, because the last attempt may have changed its message.
		m, err := j.decode(t.name, t.Fields)
		if m.Attempt = t.history.Failures + 1; err != nil {
			j.bury(ctx, t, m.Attempt, err)
			continue
		}
		tasks, batch = append(tasks, t), append(batch, m)
	}
	if len(tasks) == 0 || j.outage != nil {
		return
	}

	fresh, err := j.apply(ctx, batch, "")
	switch {
	case err == nil:
		j.telemetry.count(applied, fresh)
		j.telemetry.count(duplicate, len(tasks)-fresh)
		j.sawDuplicate = j.sawDuplicate || fresh < len(tasks)
		for _, t := range tasks {
			t.finished = true
		}
	case ctx.Err() != nil: // a shutdown is nobody's failure
	case len(tasks) > 1 && !isOutage(err):
		j.attempt(ctx, tasks[:len(tasks)/2])
		j.attempt(ctx, tasks[len(tasks)/2:])
	case !j.interrupted(tasks[0], err):
		j.fail(ctx, tasks[0], err)
	}
}

func isOutage(err error) bool {
	i, ok := errors.AsType[inbox.Interruption](err)
	return ok && i.Wait == 0
}

// interrupted deals with an error that is not the event's fault.
func (j *job) interrupted(t *task, err error) bool {
	i, ok := errors.AsType[inbox.Interruption](err)
	switch {
	case !ok:
		return false
	case i.Wait == 0:
		j.outage = err
		return true
	case i.Excuses > 0:
		if t.history.excused++; t.history.excused > i.Excuses {
			t.history.excused = 0
			return false
		}
	}
	j.delay(t, pause.Jitter(i.Wait))
	return true
}

func (j *job) delay(t *task, wait time.Duration) {
	t.Due = time.Now().Add(wait)
	if t.Key() != "" {
		if j.stuck == nil {
			j.stuck = map[string]bool{}
		}
		j.stuck[t.Key()] = true
	}
}

// fail leaves the entry pending where it is. Adding it to the stream again would reorder it, and
// show it to every other group.
func (j *job) fail(ctx context.Context, t *task, err error) {
	attempt := t.history.Failures + 1
	_, permanent := errors.AsType[permanentError](err)
	tries := group.Tries{Failures: attempt, Error: errorText(err, 1<<10)}
	var wait time.Duration
	if asked, ok := errors.AsType[delayError](err); ok {
		wait = asked.delay
	} else if !permanent && attempt < j.cfg.MaxAttempts {
		wait = j.cfg.Backoff(attempt)
	}
	j.delay(t, wait)
	tries.Due, t.Alone = t.Due, true

	// An attempt counts only once Redis has recorded it. So none does while Redis is out, which may
	// be why the handler failed, nor one by an owner that has been replaced.
	if j.outage = j.session.Note(ctx, map[wire.EntryID]group.Tries{t.ID: tries}); j.outage != nil {
		return
	}
	t.history.Tries = tries
	if permanent || attempt >= j.cfg.MaxAttempts {
		j.bury(ctx, t, attempt, err)
		return
	}
	m, _ := j.decode(t.name, t.Fields)
	j.telemetry.retrying(m, attempt, wait, err)
}

func (j *job) bury(ctx context.Context, t *task, attempts int, cause error) {
	m, _ := j.decode(t.name, t.Fields)
	letter := deadletter.Letter{
		Ref: deadletter.Ref{Stream: j.cfg.Stream, Group: j.cfg.Group, EventID: m.ID},
		Key: wire.MakeStorable(m.Key, wire.MaxKey), Type: wire.MakeStorable(m.Type, wire.MaxName),
		EntryID: t.name, Error: errorText(cause, 16<<10), Attempts: attempts, Fields: t.Fields,
	}
	buried, err := j.inbox.Bury(ctx, letter)
	if t.finished = err == nil; !t.finished {
		j.interrupted(t, err)
		return
	}
	delete(j.stuck, t.Key())
	if !buried {
		j.telemetry.count(duplicate, 1)
		return
	}
	j.telemetry.died(letter)
	if err := deadletter.Copy(ctx, j.redis, letter); err != nil {
		j.cfg.Logger.Warn("dead letter stored, but not copied to "+wire.DeadStream(j.cfg.Stream), "event_id", m.ID, "error", err)
	}
}

func errorText(err error, limit int) string { return wire.MakeStorable(err.Error(), limit) }
