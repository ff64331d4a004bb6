package schedule

import "slices"

// apply takes in the outcomes of a job, and enlists the job's queues for whatever they need next.
func (in Ended) apply(s *Scheduler) {
	job := s.endJob(in.Job)
	s.servers.observe(s.now, job, in.Outcomes)

	suspects := 0
	for _, o := range in.Outcomes {
		if o.Kind.mayBeEventsFault() {
			suspects++
		}
	}
	remaining := in.Outcomes
	for _, q := range job.queues {
		count := q.inJob
		s.applyOutcomes(job, q, remaining[:count], suspects)
		remaining = remaining[count:]
	}

	// Go backwards, so that the queues which are put at the front of a worklist keep their order.
	for _, q := range slices.Backward(job.queues) {
		if len(s.closing) > 0 {
			q.evict(isOrphan) // The events of a shard that is being given up are left to its next owner.
		}
		s.enlist(q)
	}

	if job.action != Handle {
		return
	}
	s.throttleAfterBatch(job, in.Outcomes)
	if job.isProbe {
		s.probeEnded(job, in.Outcomes[0])
	}
	if job.isTroubled {
		s.troubledJobEnded(job, in.Outcomes)
	}
	if s.policy.Shared {
		s.resizeTransactions(job.stream, in.Outcomes)
	}
}

// endJob forgets a running job, and frees what it occupied.
func (s *Scheduler) endJob(id int) *runningJob {
	job := s.jobs[id]
	delete(s.jobs, id)
	if job.action == Handle {
		s.handlerJobs--
		s.endHandovers(id)
		s.runningAlone = false // A job that had to run alone can only have been this one.
	} else {
		s.writeJobs--
	}
	if job.action == Park {
		job.stream.parking.inFlight = false
	}
	return job
}

// applyOutcomes takes in the outcomes of the events that one queue had in a job, and takes the queue out of the job.
// suspects is how many events of the whole job have an outcome that may be their own fault.
func (s *Scheduler) applyOutcomes(job *runningJob, q *keyQueue, outcomes []Outcome, suspects int) {
	action := job.action
	items := *q.jobItems
	// unfinished counts the events that stay in the queue. The loop moves them to the start of items.
	unfinished := 0
	// unloadParked means that Postgres now has the key waiting, so its parked events are loaded again when it is due.
	unloadParked := false

	for i, o := range outcomes {
		it := &items[i]
		place := it.readHistory().place
		leavesMemory := false

		switch {
		case action == SaveTries && o.Kind == Done:
			it.history.markSaved()
			if place == Parked {
				unloadParked = true
				s.recordParkedWait(q.stream, it)
			}
			// A dead letter that was retried and has failed again is still stored as one, so nothing is left to do.
			leavesMemory = place == Dead
		case o.Kind.Finishes():
			s.finish(job, q, it, o.Kind)
			leavesMemory = true
		case o.Kind == Waits:
			// Postgres has older events of this key, or a dead letter that holds it.
			q.waitsInPostgres = true
			it.editHistory().awaitHandler()
			if place == Parked {
				unloadParked = true
			}
		case o.Kind == Free:
			// The event was to be parked behind those, but they have gone meanwhile.
			q.waitsInPostgres = false
		case action != Handle:
			s.retryWrite(it, o.Kind)
		case job.isSuccessor && o.Kind == NotRun:
			// Its own claim may have been the trouble. So it keeps its turn, and waits for a worker of its own.
			it.editHistory().maxJobSize = 1
		case !o.Kind.mayBeEventsFault():
			// The event did not run, or met an outage. It stays as it was.
		case suspects > 1 || unfinished > 0:
			// Any of several events may be at fault, or an older event of this key has to run again first.
			// None is blamed yet: they run again in jobs of half the size.
			it.editHistory().maxJobSize = max(suspects/2, 1)
		default:
			s.blame(job, q, it, o)
		}

		if leavesMemory {
			it.removeFromTotals()
			continue
		}
		if action == Handle && it.history != nil {
			it.history.tries.Running = "" // The job has ended, so the event did not kill the process.
		}
		items[unfinished] = *it
		unfinished++
	}

	q.leaveJob(unfinished)
	if unloadParked {
		q.evict(isParked)
	}
}

func isParked(it *item) bool {
	return it.readHistory().place == Parked
}

// finish does what follows when nothing is left to do for an event in its present place.
func (s *Scheduler) finish(job *runningJob, q *keyQueue, it *item, kind Kind) {
	if job.action == Handle && kind == Done {
		s.recordSuccess(q.stream, it.eventType, job.beganStamp)
	}
	parking := &q.stream.parking
	switch it.readHistory().place {
	case InStream:
		if !it.shard.lost {
			s.acks = append(s.acks, Ack{Ownership: it.shard.ownership, Entry: it.entry})
		}
		if job.action == Park && kind == Done {
			q.waitsInPostgres = true
			parking.countIn(it)
			s.recordParkedWait(q.stream, it)
		}
	case Parked:
		parking.countOut(it)
		// A job works on the queue's own slice, so a parked item is an element of q.loaded.
		wasLastLoaded := it == &q.loaded[len(q.loaded)-1]
		if wasLastLoaded {
			parking.loadBy(s.now) // The key may have more events in Postgres.
		}
	case Dead:
		// The key's parked events may have waited for this letter, and have been due for a long time.
		// A thorough load finds keys however long ago they fell due.
		parking.loadThoroughlyBy(s.now)
	}
}

// retryWrite deals with an event that could not be saved, parked or buried. Unless it says otherwise, the event
// keeps its state, and so the same write is planned again.
func (s *Scheduler) retryWrite(it *item, kind Kind) {
	h := it.editHistory()
	switch {
	case h.state.action() == SaveTries && kind == Outage:
		// That may be why the handler failed, so the attempt does not count.
		h.awaitHandler()
	case kind.mayBeEventsFault():
		// Another transaction had the event or its key, and the write lost to it.
		h.excuses.notBefore = s.now.Add(waitAfterBusy)
	case it.shard.closing:
		// A closing shard tries each write once. Any notBefore marks the event as put off, and isOrphan then
		// leaves it to the next owner.
		h.excuses.notBefore = s.now
	}
}

// hasKind reports whether any of the outcomes is of this kind.
func hasKind(outcomes []Outcome, kind Kind) bool {
	return slices.ContainsFunc(outcomes, func(o Outcome) bool { return o.Kind == kind })
}
