package schedule

import (
	"time"

	"github.com/tailpost/tailpost/internal/wire"
)

// A runningJob is what the scheduler remembers of a Job until it has ended.
type runningJob struct {
	action Action
	stream *stream
	// queues has the key queues that the job's events came from, in the order of the events.
	queues []*keyQueue
	began  time.Time
	// beganStamp tells which failures came before it began.
	beganStamp time.Time
	// firstType is the type of a Handle job's first event.
	firstType string
	// isProbe and isTroubled say which kind of event a Handle job has, unless those are healthy.
	isProbe    bool
	isTroubled bool
	// isSuccessor means that it has taken over another job's worker.
	isSuccessor bool
	// serverRound is the round of the servers' backoff in which it began.
	serverRound int
}

// Plan says what to do now. The caller must answer each job, load and request for permits with an Input.
func (s *Scheduler) Plan(now time.Time) Plan {
	s.now = now
	if s.mustEvictOrphans {
		s.evictOrphans()
	}
	s.wakeSleepers()

	var plan Plan
	if now.Before(s.servers.retryAt) {
		plan.wakeBy(s.servers.retryAt)
	} else {
		for _, st := range s.streams {
			s.planOutages(&plan, st)
		}
		s.planWrites(&plan)
		for _, st := range s.streams {
			s.planParking(&plan, st)
		}
		s.planHandlers(&plan)
		for _, st := range s.streams {
			s.wakeForProbe(&plan, st)
		}
	}
	if len(s.sleepers) > 0 {
		plan.wakeBy(s.sleepers[0].wake)
	}

	s.offers = s.offers[:0]
	s.planDrained(&plan)
	plan.Acks = s.acks
	s.acks = nil
	return plan
}

// wakeBy makes the plan's Wake no later than t.
func (p *Plan) wakeBy(t time.Time) {
	if p.Wake.IsZero() || t.Before(p.Wake) {
		p.Wake = t
	}
}

// beginJob registers a job that has no events yet. It returns the scheduler's record of it, and the caller's.
func (s *Scheduler) beginJob(action Action, st *stream) (*runningJob, Job) {
	if action == Handle {
		s.handlerJobs++
	} else {
		s.writeJobs++
	}
	s.lastJobID++
	running := &runningJob{action: action, stream: st, began: s.now, beganStamp: s.stamp(), serverRound: s.servers.round}
	s.jobs[s.lastJobID] = running
	return running, Job{ID: s.lastJobID, Action: action, Stream: st.index}
}

// takeEvent returns the queue's oldest event that is not yet in the job, and records that it now is.
func (s *Scheduler) takeEvent(running *runningJob, q *keyQueue) Event {
	if !q.isInJob() {
		s.delist(q)
		q.jobItems = q.front()
		running.queues = append(running.queues, q)
	}
	it := &(*q.jobItems)[q.inJob]
	q.inJob++

	h := it.readHistory()
	event := Event{
		Ownership: it.shard.ownership,
		Place:     h.place,
		Key:       q.key,
		Type:      it.eventType,
		Entry:     it.entry,
		Row:       h.row,
		Fields:    it.fields,
		Tries:     h.tries,
	}
	event.Tries.Running = "" // In a job this field asks for a new mark, so the old one is left out.
	return event
}

// planWrites plans a SaveTries or Bury job for each event that needs one, up to as many at once as there are workers.
func (s *Scheduler) planWrites(plan *Plan) {
	for !s.toWrite.isEmpty() && s.writeJobs < s.policy.Workers {
		q := s.toWrite.first()
		head := q.head().readHistory()

		running, job := s.beginJob(head.state.action(), q.stream)
		event := s.takeEvent(running, q)
		event.Tries = head.unsaved
		if head.place == Parked {
			event.Tries.Due = s.dueInPostgres(event.Tries)
		}
		job.Events = []Event{event}
		job.Cause = head.saveCause
		job.Last = head.state != savingTries
		plan.Jobs = append(plan.Jobs, job)
	}
}

// planHandlers gives each idle or offered worker a job, from each stream in turn, until no stream has anything to run.
func (s *Scheduler) planHandlers(plan *Plan) {
	idleStreams := 0
	for idleStreams < len(s.streams) && (s.hasIdleWorker() || len(s.offers) > 0) && !s.runningAlone {
		st := s.streams[s.nextStream]
		q, maxEvents := s.chooseQueue(plan, st)
		if q == nil {
			idleStreams++
			s.passTurn()
			continue
		}

		// At each of these returns the stream keeps its turn, so that other streams cannot starve it.
		permitted := s.planPermits(plan)
		if permitted == 0 {
			return
		}
		mustRunAlone := q.head().readHistory().isMarked()
		if mustRunAlone && s.handlerJobs > 0 {
			return
		}
		fitsHandover := s.fitsHandover(q)
		isSuccessor := !s.hasIdleWorker()
		if isSuccessor && !fitsHandover {
			return
		}

		s.runningAlone = mustRunAlone
		job := s.beginHandlerJob(q, min(maxEvents, permitted))
		job.MayHandOver = fitsHandover && !st.ready.isEmpty()
		if isSuccessor {
			job.Predecessor = s.takeOffer(job.ID)
			s.jobs[job.ID].isSuccessor = true
		}
		plan.Jobs = append(plan.Jobs, job)
		idleStreams = 0
		s.passTurn()
	}
}

func (s *Scheduler) passTurn() {
	s.nextStream = (s.nextStream + 1) % len(s.streams)
}

// chooseQueue returns the queue that the stream would run next, and the most events that its job may have.
// It returns nil if the stream can run nothing now. If only time stands in the way, it sets the plan to wake then.
func (s *Scheduler) chooseQueue(plan *Plan, st *stream) (q *keyQueue, maxEvents int) {
	switch {
	case st.paused:
		return nil, 0
	case s.now.Before(st.throttle.end()):
		plan.wakeBy(st.throttle.end())
		return nil, 0
	case !st.probing.chosen.isEmpty():
		return st.probing.chosen.first(), 1
	}
	if troubled := s.nextTroubled(st); troubled != nil {
		return troubled, s.maxJobSize(st)
	}
	return st.ready.first(), s.maxJobSize(st)
}

// beginHandlerJob makes a job of the first queue's oldest events, and of as many events of the queues on its worklist
// as fit. Each event that joins may lower the job's size.
func (s *Scheduler) beginHandlerJob(first *keyQueue, maxEvents int) Job {
	st := first.stream
	head := first.head().readHistory()
	running, job := s.beginJob(Handle, st)
	job.Events = make([]Event, 0, min(maxEvents, first.worklist.events))

	running.firstType = first.head().eventType
	source := first.worklist
	st.countHandlerJob(running, source)

	// Taking a queue's first event takes the queue off the worklist, so source.first is another queue each time.
	for q := first; q != nil && len(job.Events) < maxEvents; q = source.first() {
		items := *q.front()
		for i := range items {
			h := items[i].readHistory()
			allowed := h.limitJobSize(maxEvents)
			if h.place != head.place || len(job.Events) >= allowed || st.outageToAwait(&items[i]) != nil {
				break
			}
			maxEvents = allowed

			event := s.takeEvent(running, q)
			event.Tries.Running = s.markFor(h)
			job.Events = append(job.Events, event)
		}
		if !q.isInJob() {
			break // Not even its oldest event fits. It stays first for the next job.
		}
	}

	if running.isProbe {
		first.head().history.isProbe = false
	}
	s.permits.use(len(job.Events))
	return job
}

// countHandlerJob records which kind of events a new job has, by the worklist that they come from.
func (st *stream) countHandlerJob(job *runningJob, source *worklist) {
	switch source {
	case &st.ready:
		st.troubled.goesNext = true
		st.troubled.lastHealthyAt = job.began
	case &st.probing.chosen:
		job.isProbe = true
		st.probing.running++
	default:
		job.isTroubled = true
		st.troubled.running++
		st.troubled.started++
		st.troubled.goesNext = false
	}
}

// markFor returns the mark to save while a handler has the event, or "" if it needs none. If the process dies
// meanwhile, the mark tells the next owner how far the event is to blame.
func (s *Scheduler) markFor(h *history) wire.RunMode {
	switch {
	case s.runningAlone:
		return wire.Alone
	case h.suspect:
		return wire.WithOthers
	default:
		return ""
	}
}
