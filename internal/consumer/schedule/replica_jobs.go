package schedule

import (
	"slices"
	"time"
)

// replicaWork is what the replica has started for its Scheduler.
type replicaWork struct {
	// jobs has those in flight, by id. handlers counts the ones that call the handler.
	jobs     map[int]replicaJob
	handlers int

	rateFailures failureStreak
}

type replicaJob struct {
	stream    *replicaStream
	events    []Event
	inHandler bool
}

// JobReturned answers a Job, with an outcome for each of its events.
type JobReturned struct {
	Job      int
	Outcomes []Outcome
	// Lost, unless zero, is a shard of the job whose lease turned out to be gone.
	Lost Ownership
	// Underived means that its handler may have written an event to which a rerun would give another id.
	Underived bool
}

// A ShareLoad is a Load of this replica's share of what the group has stored. The store divides the parked keys and
// the dead letters into Parts, in the way in which the relay divides keys among shards.
type ShareLoad struct {
	Load  Load
	Parts int
	Owned []OwnedPart
}

// An OwnedPart is one part of a ShareLoad.
type OwnedPart struct {
	Part int
	// Ownership is the one that the loaded events are to have, and Since is when it began.
	Ownership Ownership
	Since     time.Time
}

// LoadReturned answers a ShareLoad.
type LoadReturned struct {
	Stream int
	Events []Event
	Err    error
}

// RateReserved answers a plan's Permits. Unless it has an error, so many events may start after the wait.
type RateReserved struct {
	Permits int
	Wait    time.Duration
	Err     error
}

// planWork passes on the Scheduler's plan, and returns when the Scheduler wants to be asked again.
func (r *Replica) planWork() (wake time.Time) {
	plan := r.scheduler.Plan(r.now)
	for _, ack := range plan.Acks {
		r.finishEntry(r.byOwnership[ack.Ownership], ack.Entry)
	}
	for _, ownership := range plan.Drained {
		r.byOwnership[ownership].state = leaseDrained
	}
	for i := range plan.Jobs {
		next := &plan.Jobs[i]
		inHandler := next.Action == Handle
		r.work.jobs[next.ID] = replicaJob{stream: r.streams[next.Stream], events: next.Events, inHandler: inHandler}
		if inHandler {
			r.work.handlers++
		}
	}
	for _, load := range plan.Loads {
		r.next.Loads = append(r.next.Loads, r.withShare(load))
	}
	r.next.Jobs = plan.Jobs
	r.next.Permits = plan.Permits
	return plan.Wake
}

// withShare limits a load to the keys of the replica's open shards, so that one Scheduler sees both the parked and
// the live events of a key. Competing consumers all read every shard, so each takes the part of its rank instead.
func (r *Replica) withShare(load Load) ShareLoad {
	st := r.streams[load.Stream]
	share := ShareLoad{Load: load, Parts: st.roster.Shards}
	for _, shard := range r.shards {
		if shard.stream != st || shard.state != leaseOpen {
			continue
		}
		part := OwnedPart{Part: shard.index, Ownership: shard.ownership, Since: shard.takenAt}
		if r.policy.Competing {
			part.Part = st.roster.Rank
			return ShareLoad{Load: load, Parts: st.roster.Members, Owned: []OwnedPart{part}}
		}
		share.Owned = append(share.Owned, part)
	}
	return share
}

func (in JobReturned) applyToReplica(r *Replica) {
	returned := r.work.jobs[in.Job]
	delete(r.work.jobs, in.Job)
	if returned.inHandler {
		r.work.handlers--
	}
	if in.Lost != 0 {
		r.loseShard(r.byOwnership[in.Lost])
	}
	r.judgeServers(in.Outcomes)
	r.noteJob(returned, in)
	if slices.ContainsFunc(in.Outcomes, func(o Outcome) bool { return makesLookingPay(o.Kind) }) {
		returned.stream.lookFirst = true
	}
	r.tellScheduler(Ended{Job: in.Job, Outcomes: in.Outcomes})
}

func (in LoadReturned) applyToReplica(r *Replica) {
	r.recordTry(&r.streams[in.Stream].loadFailures, in.Err)
	r.tellScheduler(Loaded{Stream: in.Stream, Events: in.Events})
}

func (in RateReserved) applyToReplica(r *Replica) {
	retryWait := r.recordTry(&r.work.rateFailures, in.Err)
	if in.Err != nil {
		// Given no permits, the Scheduler asks again when the wait is over.
		r.tellScheduler(Permitted{Events: 0, From: r.now.Add(retryWait)})
		return
	}
	r.tellScheduler(Permitted{Events: in.Permits, From: r.now.Add(in.Wait)})
}
