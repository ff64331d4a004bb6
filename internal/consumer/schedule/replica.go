package schedule

import (
	"time"

	"github.com/tailpost/tailpost/internal/wire"
)

// A ReplicaPolicy is the configuration of a Replica.
type ReplicaPolicy struct {
	// Policy is for the replica's Scheduler.
	Policy
	// StreamNames has the name of each stream, by index.
	StreamNames []string
	// HasDatabase means that the group keeps checkpoints, and CallsOutside that its handler has a first step.
	HasDatabase, CallsOutside bool
	// ShutdownTimeout is how long the handlers of a shard that is being given up may go on.
	ShutdownTimeout time.Duration
	// ClaimAfter is how long a competing consumer may leave an entry untouched before another takes it.
	// It is zero unless consumers compete.
	ClaimAfter time.Duration
	// AcksPerStep is the most entries that one ShardStep acknowledges.
	AcksPerStep int
	// ShardsPerWatch is the most shards that one blocking ShardWatch covers.
	ShardsPerWatch int
	// ServerRetry is the wait before Redis or the store is tried again, after so many failures in a row.
	ServerRetry func(failures int) time.Duration
}

// A Replica makes every decision of one running consumer. Which event runs next is for the Scheduler
// inside it to say. The rest is decided in these files:
//
//	replica_members.go      when to join and leave the group, and which shards to take or give up
//	replica_comparisons.go  when to make sure that the database has not gone back
//	replica_verdict.go      whether it has, and what follows
//	replica_lease.go        the life of one shard, from taking its lease to releasing it
//	replica_rounds.go       when to read, acknowledge and renew the leases, and how much to read
//	replica_pages.go        what follows from the entries that were read
//	replica_watch.go        how to wait for entries on idle shards
//	replica_jobs.go         passing on the Scheduler's jobs, and their results
//	replica_checkpoints.go  when to save the shards' progress, and when to start no event for want of that
//	replica_checks.go       when to visit the store, and which pause to obey
//	replica_health.go       when to stand aside for other replicas, and what to report
//
// Like the Scheduler, it has no I/O and no clock. The caller tells it what has happened with Step, and then
// asks what to do with Plan. It is not safe for concurrent use.
type Replica struct {
	policy    ReplicaPolicy
	scheduler *Scheduler
	now       time.Time
	stopping  bool
	// next gathers what Step and Plan decide, until Plan hands it out.
	next ReplicaPlan

	streams []*replicaStream
	// shards has every shard that has been taken and not yet released, oldest first.
	shards      []*leasedShard
	byOwnership map[Ownership]*leasedShard

	membership  replicaMembership
	rounds      replicaRounds
	watches     replicaWatches
	work        replicaWork
	checkpoints replicaCheckpoints
	health      replicaHealth
}

// A replicaStream is what the replica knows of one of its streams.
type replicaStream struct {
	index int
	name  string
	// roster is from the last heartbeat that was answered. It is zero before the first.
	roster StreamRoster
	// control is the operator's latest order, whether it came from Redis or from the store.
	control wire.Control
	// condition is the Scheduler's as of the last plan.
	condition Condition
	// lookFirst has whole pages looked up in the store before their events are scheduled. That pays while
	// entries turn out to be duplicates, or to have a parked key, as they do after a takeover.
	lookFirst bool
	// examinedBytes, unless zero, is at least the size of the pages of its PageExamination in flight. The stream is not
	// read meanwhile: a later page could overtake an earlier one, and the Scheduler cannot say how much it wants
	// before it has seen them. Other streams are, because an examination may wait for a relay.
	examinedBytes int
	// claimInFlight means that a ShardClaim has yet to be answered.
	claimInFlight bool
	check         replicaCheck
	comparison    replicaComparison
	// callsCountedAt is when a checkpoint last counted outside calls of the stream.
	callsCountedAt time.Time

	claimFailures failureStreak
	loadFailures  failureStreak
}

// NewReplica returns a replica that is not yet a member of its group, and owns no shard.
func NewReplica(policy ReplicaPolicy) *Replica {
	r := &Replica{
		policy:      policy,
		scheduler:   New(policy.Policy),
		byOwnership: map[Ownership]*leasedShard{},
		membership:  replicaMembership{failures: newFailureStreak(AllStreams, "reach the stream in Redis")},
		rounds: replicaRounds{
			width:    usualRoundWidth,
			failures: newFailureStreak(AllStreams, "read from Redis"),
		},
		work: replicaWork{
			jobs:         map[int]replicaJob{},
			rateFailures: newFailureStreak(AllStreams, "reserve the group's rate in Redis"),
		},
		checkpoints: replicaCheckpoints{
			inDoubt:  policy.HasDatabase && policy.CallsOutside,
			failures: newFailureStreak(AllStreams, "save the group's progress"),
		},
		health: replicaHealth{
			asideReason:    troubleStarting,
			jobFailures:    newFailureStreak(AllStreams, "apply events"),
			reportFailures: newFailureStreak(AllStreams, "report to Redis"),
		},
	}
	for index, name := range policy.StreamNames {
		r.streams = append(r.streams, &replicaStream{
			index:         index,
			name:          name,
			lookFirst:     true,
			check:         replicaCheck{failures: newFailureStreak(index, "read what the group has stored")},
			comparison:    replicaComparison{failures: newFailureStreak(index, "compare the group's progress with Redis")},
			claimFailures: newFailureStreak(index, "take a shard in Redis"),
			loadFailures:  newFailureStreak(index, "load parked events and retries"),
		})
	}
	return r
}

// A ReplicaInput is something that has happened. Most answer a part of a ReplicaPlan.
type ReplicaInput interface{ applyToReplica(*Replica) }

// StopRequested says that the replica is to finish what it has started, give up its shards and leave the group.
type StopRequested struct{}

func (StopRequested) applyToReplica(r *Replica) { r.stopping = true }

// Step takes in something that has happened.
func (r *Replica) Step(now time.Time, input ReplicaInput) {
	r.now = now
	input.applyToReplica(r)
}

// A ReplicaPlan is what is to be done now. Its parts may run side by side, and each is handed out only once.
type ReplicaPlan struct {
	// Heartbeat asks to join the group, or to stay in it. HeartbeatEnded answers it.
	Heartbeat bool
	// Leave asks to leave the group. LeaveEnded answers it.
	Leave bool
	// Comparisons make sure that the database has not gone back. ComparisonEnded answers each.
	Comparisons []Comparison
	// Claims ask for shards. ClaimEnded answers each.
	Claims []ShardClaim
	// Releases give shards up. One ReleaseEnded answers them all.
	Releases []ShardRelease

	// Round, unless empty, is one round trip to Redis. RoundEnded answers it.
	Round []ShardStep
	// Examinations turn the last round's entries into events. PagesExamined or PagesIncomplete answers each.
	Examinations []PageExamination
	// Watches wait for entries. WatchEnded answers each.
	Watches []ShardWatch

	// Jobs are to be run. JobReturned answers each.
	Jobs []Job
	// Interrupts has the shards whose handlers have had their time. Their contexts are to be canceled.
	Interrupts []Ownership
	// Loads ask for parked events and retried letters. LoadReturned answers each.
	Loads []ShareLoad
	// Permits, unless zero, is how many starts to reserve of the group's rate. RateReserved answers it.
	Permits int
	// Checkpoint, unless nil, is to be saved. CheckpointEnded answers it.
	Checkpoint *Checkpoint

	// Checks visit the store. CheckEnded answers each.
	Checks []StoreCheck
	// Censuses has the streams whose latest census is to be published. It needs no answer.
	Censuses []int
	// Report, unless nil, is to be published. ReportEnded answers it.
	Report *ReplicaReport
	// Notices are to be logged.
	Notices []ReplicaNotice

	// Trouble says why the replica cannot work. It is empty while all is well.
	Trouble string
	// HandlersEnded means that the replica is stopping, and that its last handler has returned.
	HandlersEnded bool
	// Finished means that it has no shard left either. The caller may return once it has no answer to wait for.
	Finished bool
	// Wake is when to ask again if nothing happens.
	Wake time.Time
}

// Plan says what to do now.
func (r *Replica) Plan(now time.Time) ReplicaPlan {
	r.now = now

	// Each stage may depend on those before it. For example, standing aside closes the shards, the
	// Scheduler then finds them drained, and they are released instead of read.
	r.planHealth()
	r.planMembership()
	r.enforceDeadlines()
	r.updateHold()
	schedulerWake := r.planWork()
	r.planCheckpoint()
	r.planReleases()
	r.planRound()

	plan := r.next
	r.next = ReplicaPlan{}
	plan.HandlersEnded = r.stopping && r.work.handlers == 0
	plan.Finished = plan.HandlersEnded && len(r.shards) == 0
	plan.Wake = r.nextWake(schedulerWake)
	return plan
}

// longestReplicaSleep bounds the time between two plans. No input announces that an abandoned handler has
// returned, for one, so the caller has to look now and then.
const longestReplicaSleep = time.Second

// nextWake returns the earliest of the replica's timers. A timer that has passed is left out: either the plan has
// just acted on it, or it waits for an answer, and every answer leads to a new plan.
func (r *Replica) nextWake(schedulerWake time.Time) time.Time {
	wake := r.now.Add(longestReplicaSleep)
	consider := func(timer time.Time) {
		if timer.After(r.now) && timer.Before(wake) {
			wake = timer
		}
	}

	consider(schedulerWake)
	consider(r.membership.nextHeartbeat)
	consider(r.health.nextReport)
	consider(r.standAsideAt())
	consider(r.checkpoints.dueAt)
	consider(r.checkpoints.restUntil)
	consider(r.overdueAt())
	for _, st := range r.streams {
		consider(st.check.next)
	}
	for _, shard := range r.shards {
		consider(shard.leaseUntil)
		consider(shard.interruptAt)
		consider(shard.retryAt)
	}
	if !r.rounds.inFlight() {
		consider(r.rounds.nextUpkeep)
		consider(r.rounds.ackAt)
	}
	return wake
}

// hasCome reports whether the time is now or in the past. The zero time has always come.
func (r *Replica) hasCome(t time.Time) bool { return !t.After(r.now) }

func (r *Replica) tellScheduler(input Input) { r.scheduler.Step(r.now, input) }
