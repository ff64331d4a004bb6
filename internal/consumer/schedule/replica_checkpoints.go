package schedule

import (
	"cmp"
	"slices"
	"time"

	"github.com/tailpost/tailpost/internal/wire"
)

// A finished entry is acknowledged only after a checkpoint: one durable write of each busy shard's progress. Postgres
// writes its log in order, so that makes every earlier commit durable too. Redis stores the checkpoint with the
// acknowledgements, and whoever later finds the database without it knows that the database has gone back.
//
//	job returns ──▶ shardProgress.finished ──▶ checkpoint ──▶ leasedShard.acks ──▶ step
//
// One checkpoint is in flight at a time. A replica without a database has none, and acknowledges at once.

const (
	// A checkpoint is followed by a rest of checkpointRestFactor times its own length, up to longestCheckpointRest.
	// That bounds what many shards, or many replicas, cost the database.
	checkpointRestFactor  = 3
	longestCheckpointRest = 200 * time.Millisecond
	// checkpointOverdue is how long one may take before no more events start.
	checkpointOverdue = time.Second
	// settleTime is how long after its acknowledgements a shard that has fallen idle saves its exact place.
	settleTime = 100 * time.Millisecond
	// longestCallPause is the most that the time between two outside calls adds to the time spent on them.
	longestCallPause = time.Second
)

type replicaCheckpoints struct {
	// parts is the checkpoint in flight, if any, and began is when it was planned.
	parts []ShardCheckpoint
	began time.Time
	// dueAt is when to take the next. It is zero while no shard needs one.
	dueAt time.Time
	// hasWork means that some event has finished since the last began.
	hasWork bool
	// restUntil is the earliest time for it.
	restUntil time.Time

	// inDoubt means that the database may be unable to record an event. Only a checkpoint that begins later, and
	// probes, can show that it is able. isProbing means that such a one is in flight.
	inDoubt, isProbing bool
	// holdsEvents means that the Scheduler has been told to start none.
	holdsEvents bool
	// failingSince, unless zero, is when checkpoints began to fail.
	failingSince time.Time
	failures     failureStreak
}

func (c *replicaCheckpoints) inFlight() bool { return len(c.parts) > 0 }

// shardProgress is what a shard has done that Redis has yet to hear of.
type shardProgress struct {
	// isDue means that the shard needs a checkpoint, which is to cover finished and outside.
	isDue    bool
	finished []wire.EntryID
	outside  wire.OutsideEffects
	// hasWorked means that this is so because an event has finished, and not only to bring its place up to date.
	hasWorked    bool
	inCheckpoint bool

	// saved is its latest checkpoint, and isUnsent means that no step has stored that in Redis yet.
	saved    wire.Checkpoint
	isUnsent bool
	// lags means that saved names an earlier place in the stream than the shard has reached.
	lags bool
}

// A Checkpoint asks for the progress of some shards to be saved, durably and in one statement.
type Checkpoint struct {
	Shards []ShardCheckpoint
	// Probe also asks to show that the database can record an event's id.
	Probe bool
}

// A ShardCheckpoint is one shard's part of a Checkpoint.
type ShardCheckpoint struct {
	Ownership Ownership
	Stream    int
	// After is the latest checkpoint that the replica knows the shard to have. The database must still have it.
	After wire.Checkpoint
	// Finished has the entries that are to be acknowledged afterwards.
	Finished []wire.EntryID
	// Outside is to be added to the shard's totals.
	Outside wire.OutsideEffects
}

// CheckpointEnded answers a Checkpoint. Unless it has an error, it has a result for each shard, in the same order.
type CheckpointEnded struct {
	Shards []ShardSaved
	Err    error
}

// ShardSaved is what became of a ShardCheckpoint.
type ShardSaved struct {
	// Checkpoint is the new one. It is zero if the database is no longer in the shard's history.
	Checkpoint wire.Checkpoint
	// Needed is the oldest entry that it says the group needs. It is zero if Redis could not tell.
	Needed wire.EntryID
}

// finishEntry is called only after the entry's commit. Dying between the commit and the acknowledgement costs one
// redelivery, which the recorded id absorbs. The other order would lose the event.
func (r *Replica) finishEntry(shard *leasedShard, id wire.EntryID) {
	if !r.policy.HasDatabase {
		r.queueAck(shard, id)
		return
	}
	if !shard.lost {
		shard.progress.finished = append(shard.progress.finished, id)
		r.noteWork(shard)
	}
}

// noteJob takes in what a job has done besides finishing entries. A parked event or a dead letter has no entry to
// acknowledge, but Redis must hear of its checkpoint too, or nobody would know that its effects were repeated.
func (r *Replica) noteJob(job replicaJob, returned JobReturned) {
	if !r.policy.HasDatabase {
		return
	}
	for i, outcome := range returned.Outcomes {
		if outcome.Kind == Outage && r.policy.CallsOutside {
			r.checkpoints.inDoubt = true // each further try would make its call, and fail to record it
		}
		shard := r.byOwnership[job.events[i].Ownership]
		wasApplied := job.inHandler && outcome.Kind == Done
		if !wasApplied || shard.lost {
			continue
		}
		if r.policy.CallsOutside {
			shard.progress.outside.Calls++
		}
		if returned.Underived {
			shard.progress.outside.Underived++
		}
		r.noteWork(shard)
	}
}

func (r *Replica) noteWork(shard *leasedShard) {
	shard.progress.hasWorked = true
	r.checkpoints.hasWork = true
	r.wantCheckpoint(shard, r.now.Add(ackGatherTime))
}

func (r *Replica) wantCheckpoint(shard *leasedShard, by time.Time) {
	shard.progress.isDue = true
	c := &r.checkpoints
	if c.dueAt.IsZero() || by.Before(c.dueAt) {
		c.dueAt = by
	}
}

// noteSent takes in that a step has stored a checkpoint in Redis.
func (r *Replica) noteSent(shard *leasedShard, sent wire.Checkpoint) {
	progress := &shard.progress
	if sent != progress.saved {
		return
	}
	progress.isUnsent = false
	// A place that lags is safe. But if the shard now stays idle beyond the retention, it would look like a gap.
	if progress.lags && len(shard.acks) == 0 {
		progress.lags = false
		r.wantCheckpoint(shard, r.now.Add(settleTime))
	}
}

// awaitsCheckpoint reports whether a drained shard has to be kept, so that what it has finished can be acknowledged.
func (s *leasedShard) awaitsCheckpoint() bool {
	return !s.lost && (s.progress.hasWorked || s.progress.inCheckpoint)
}

// planCheckpoint starts a checkpoint of the shards that need one, if it is time.
func (r *Replica) planCheckpoint() {
	c := &r.checkpoints
	if c.inFlight() || !r.isCheckpointDue() {
		return
	}
	for _, shard := range r.shards {
		if shard.lost || shard.state == leaseNew || shard.state == leaseReleasing {
			continue
		}
		carriesProbe := c.inDoubt && len(c.parts) == 0
		if shard.progress.isDue || carriesProbe {
			c.parts = append(c.parts, r.takeProgress(shard))
		}
	}
	c.dueAt = time.Time{}
	c.hasWork = false
	if !c.inFlight() {
		return
	}
	c.began = r.now
	c.isProbing = c.inDoubt
	c.inDoubt = false
	r.next.Checkpoint = &Checkpoint{Shards: c.parts, Probe: c.isProbing}
}

func (r *Replica) isCheckpointDue() bool {
	c := &r.checkpoints
	if c.dueAt.IsZero() && !c.inDoubt {
		return false
	}
	// A shard's next owner is waiting for it.
	holdsUpRelease := func(shard *leasedShard) bool { return shard.state == leaseDrained && shard.awaitsCheckpoint() }
	if slices.ContainsFunc(r.shards, holdsUpRelease) {
		return true
	}
	// With no job left, nothing more would gather, and someone may be waiting for the acknowledgement.
	hasFallenIdle := c.hasWork && len(r.work.jobs) == 0 && r.hasCome(c.began.Add(ackGatherTime))
	return r.hasCome(c.restUntil) && (c.inDoubt || hasFallenIdle || r.hasCome(c.dueAt))
}

// takeProgress moves what a shard has gathered into its part of a checkpoint.
func (r *Replica) takeProgress(shard *leasedShard) ShardCheckpoint {
	progress := &shard.progress
	if progress.outside.Calls > 0 {
		progress.outside.CallMillis += r.takeCallTime(shard.stream).Milliseconds()
	}
	part := ShardCheckpoint{
		Ownership: shard.ownership,
		Stream:    shard.stream.index,
		After:     progress.saved,
		Finished:  progress.finished,
		Outside:   progress.outside,
	}
	progress.isDue = false
	progress.hasWorked = false
	progress.finished = nil
	progress.outside = wire.OutsideEffects{}
	progress.inCheckpoint = true
	return part
}

// takeCallTime returns this replica's share of the time since the stream's last checkpoint that counted calls. The sum
// over all shards is then about how long the group has been calling, however many replicas it has.
func (r *Replica) takeCallTime(st *replicaStream) time.Duration {
	elapsed := min(r.now.Sub(st.callsCountedAt), longestCallPause)
	st.callsCountedAt = r.now
	return elapsed / time.Duration(max(st.roster.Members, 1))
}

func (in CheckpointEnded) applyToReplica(r *Replica) {
	c := &r.checkpoints
	parts := c.parts
	c.parts = nil
	c.isProbing = false

	retryWait := r.recordTry(&c.failures, in.Err)
	if in.Err != nil {
		c.inDoubt = true
		c.failingSince = cmp.Or(c.failingSince, r.now)
		c.restUntil = r.now.Add(retryWait)
	} else {
		c.failingSince = time.Time{}
		c.restUntil = r.now.Add(min(checkpointRestFactor*r.now.Sub(c.began), longestCheckpointRest))
	}

	for i, part := range parts {
		shard := r.byOwnership[part.Ownership]
		if shard == nil || shard.lost {
			continue
		}
		shard.progress.inCheckpoint = false
		switch {
		case in.Err != nil:
			r.putBack(shard, part)
		case in.Shards[i].Checkpoint.History == "":
			r.loseShard(shard)
		default:
			r.acceptCheckpoint(shard, part, in.Shards[i])
		}
	}
}

// putBack leaves a part that could not be saved for the next checkpoint. A shard that is being given up does not wait
// for that. Its next owner gets the entries again, and skips those whose ids are recorded.
func (r *Replica) putBack(shard *leasedShard, part ShardCheckpoint) {
	progress := &shard.progress
	if shard.state == leaseDrained {
		*progress = shardProgress{saved: progress.saved, isUnsent: progress.isUnsent}
		return
	}
	progress.finished = slices.Concat(part.Finished, progress.finished)
	progress.outside = progress.outside.Plus(part.Outside)
	progress.hasWorked = progress.hasWorked || len(part.Finished) > 0 || part.Outside != (wire.OutsideEffects{})
	r.wantCheckpoint(shard, r.now)
}

func (r *Replica) acceptCheckpoint(shard *leasedShard, part ShardCheckpoint, saved ShardSaved) {
	progress := &shard.progress
	progress.saved = saved.Checkpoint
	progress.isUnsent = true
	progress.lags = slices.ContainsFunc(part.Finished, func(id wire.EntryID) bool { return id.Compare(saved.Needed) >= 0 })
	shard.acks = append(shard.acks, part.Finished...)
	r.rounds.ackAt = r.now // they have gathered long enough
}

// overdueAt returns when the checkpoint in flight will have taken too long, or zero if there is none.
func (r *Replica) overdueAt() time.Time {
	if !r.checkpoints.inFlight() {
		return time.Time{}
	}
	return r.checkpoints.began.Add(checkpointOverdue)
}

// updateHold keeps events from starting while nothing shows that their results can be recorded and kept.
func (r *Replica) updateHold() {
	c := &r.checkpoints
	isOverdue := c.inFlight() && r.hasCome(r.overdueAt())
	mustHold := c.inDoubt || c.isProbing || isOverdue
	if mustHold == c.holdsEvents {
		return
	}
	c.holdsEvents = mustHold
	for _, st := range r.streams {
		r.passOnPause(st)
	}
}

// passOnPause tells the Scheduler whether the stream's events may start.
func (r *Replica) passOnPause(st *replicaStream) {
	r.tellScheduler(Paused{Stream: st.index, Paused: st.control.Paused || r.checkpoints.holdsEvents})
}
