package schedule

import "slices"

// A job that has only its commit left can offer its worker. The next plan may give that to a successor, whose
// transaction then begins in the round trip of the commit. The successor is chosen only at that moment, and as any
// other job is. So no event waits behind a handler, and whatever stops new jobs stops successors too.
//
// The predecessor's key stays in its job until the job has ended, so the successor always has another key.

// Committing says that a job which MayHandOver has only its commit left. The offer holds for the next plan alone.
type Committing struct{ Job int }

func (in Committing) apply(s *Scheduler) { s.offers = append(s.offers, in.Job) }

func (in Committing) applyToReplica(r *Replica) { r.tellScheduler(in) }

// A handover is a pair of running jobs that share one worker.
type handover struct{ predecessor, successor int }

func (s *Scheduler) hasIdleWorker() bool { return s.handlerJobs-len(s.handovers) < s.policy.Workers }

// fitsHandover reports whether the queue's next job can be on either side of a handover. Only the plainest can: that
// of a single entry to which nothing has happened, in a transaction of its own.
func (s *Scheduler) fitsHandover(q *keyQueue) bool {
	isTransactionEach := s.policy.Shared && s.policy.Batch == 1
	head := q.head()
	return isTransactionEach && s.policy.Rate == 0 && head.history == nil && head.fields != nil
}

// takeOffer gives the job the worker that was offered first, and returns the id of the job that offered it.
func (s *Scheduler) takeOffer(successor int) (predecessor int) {
	predecessor = s.offers[0]
	s.offers = slices.Delete(s.offers, 0, 1)
	s.handovers = append(s.handovers, handover{predecessor: predecessor, successor: successor})
	return predecessor
}

// endHandovers forgets the part that a job, which has ended, had in handovers.
func (s *Scheduler) endHandovers(job int) {
	s.offers = slices.DeleteFunc(s.offers, func(offered int) bool { return offered == job })
	s.handovers = slices.DeleteFunc(s.handovers, func(h handover) bool { return h.predecessor == job || h.successor == job })
}
