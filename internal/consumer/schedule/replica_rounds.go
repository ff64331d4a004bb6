package schedule

import (
	"time"

	"github.com/tailpost/tailpost/internal/wire"
)

// A replica talks to its shards in rounds. A round is one round trip to Redis, with a step for each shard that needs
// one. A step renews the shard's lease, acknowledges finished entries and reads new ones. Only one round is in flight
// at a time. This file decides what goes into a round, and replica_pages.go takes in the answer.

const (
	// ackGatherTime is how long a finished entry may wait for others to share its round.
	ackGatherTime = 20 * time.Millisecond
	// A round's width is how many shards it may read.
	usualRoundWidth   = 4
	largestRoundWidth = 32
	// roundByteLimit narrows a round while entries are large, since each shard returns at least one.
	roundByteLimit = 2 << 20
	// examinedByteLimit stops all reading while so much has been read that the Scheduler has yet to see.
	examinedByteLimit = 8 << 20
)

type replicaRounds struct {
	// steps is the round in flight, if any, and began is when it was planned.
	steps []ShardStep
	began time.Time
	// examinedBytes is the sum of the streams' own.
	examinedBytes int

	// nextToRead is the place in Replica.shards where the search for shards to read goes on, so that all get a turn.
	nextToRead int
	width      int
	// ackAt is when to send the acknowledgements that have gathered. It is zero while there are none.
	ackAt time.Time
	// nextUpkeep is when every shard takes a step, even if it has nothing to read or acknowledge.
	// Only a shard that waits to retry a failed step sits it out.
	nextUpkeep time.Time
	failures   failureStreak
}

func (r *replicaRounds) inFlight() bool { return len(r.steps) > 0 }

// A ShardStep is one shard's part of a round. It always renews the lease.
type ShardStep struct {
	Ownership Ownership
	Acks      []wire.EntryID
	// Checkpoint, unless zero, is to be stored with the acknowledgements.
	Checkpoint wire.Checkpoint
	// Read is the most entries to return.
	Read int
	// Revision numbers the latest pause or resume that this replica knows of. An older pause in Redis is ignored.
	Revision int64
	// Upkeep also removes dead consumers and, where consumers compete, looks for entries that they abandoned.
	Upkeep bool
	// KeepAlive has the entries that competitors must not take over, in no particular order.
	KeepAlive []wire.EntryID
	// IdleAfter is the entry id at which the shard last had nothing more to read. It is empty if entries may have come.
	IdleAfter string
}

// queueAck is for an entry that is finished, and needs no further checkpoint.
func (r *Replica) queueAck(shard *leasedShard, id wire.EntryID) {
	if shard.lost {
		return
	}
	shard.acks = append(shard.acks, id)
	if len(shard.acks) >= r.policy.AcksPerStep {
		r.rounds.ackAt = r.now
	} else if r.rounds.ackAt.IsZero() {
		r.rounds.ackAt = r.now.Add(ackGatherTime)
	}
}

// upkeepPeriod leaves room for a few rounds to fail before a lease runs out, or a competitor takes an entry.
func (r *Replica) upkeepPeriod() time.Duration {
	period := min(time.Second, r.policy.ShardLease/4)
	if r.policy.Competing {
		period = min(period, r.policy.ClaimAfter/4)
	}
	return period
}

// planRound starts a round if any shard needs a step. Otherwise it waits for entries.
func (r *Replica) planRound() {
	rounds := &r.rounds
	if rounds.inFlight() {
		return
	}
	upkeepDue := r.hasCome(rounds.nextUpkeep)
	if upkeepDue {
		rounds.nextUpkeep = r.now.Add(r.upkeepPeriod())
	}
	acksDue := !rounds.ackAt.IsZero() && r.hasCome(rounds.ackAt)
	readCounts := r.divideReadCounts(r.pickShardsToRead())

	for _, shard := range r.shards {
		if !shard.takesSteps() || !r.hasCome(shard.retryAt) {
			continue
		}
		mustAck := acksDue && (len(shard.acks) > 0 || shard.progress.isUnsent)
		if upkeepDue || mustAck || shard.state == leaseNew || readCounts[shard] > 0 {
			r.addStep(shard, readCounts[shard], upkeepDue)
		}
	}
	if acksDue {
		rounds.ackAt = r.timeForLeftoverAcks()
	}

	if !rounds.inFlight() {
		r.planWatches()
		return
	}
	rounds.began = r.now
	r.next.Round = rounds.steps
}

// timeForLeftoverAcks says when to send the acknowledgements that were due and are not in this round, because there
// were too many or their shard waits after a failure. It returns zero if there are none.
func (r *Replica) timeForLeftoverAcks() time.Time {
	var earliest time.Time
	for _, shard := range r.shards {
		if !shard.takesSteps() || len(shard.acks) == 0 {
			continue
		}
		if r.hasCome(shard.retryAt) {
			return r.now
		}
		if earliest.IsZero() || shard.retryAt.Before(earliest) {
			earliest = shard.retryAt
		}
	}
	return earliest
}

// mayRead reports whether entries of the shard would be welcome now.
func (r *Replica) mayRead(shard *leasedShard) bool {
	isReadable := shard.isWanted() && shard.gap == ""
	mustWait := shard.stream.examinedBytes > 0 || r.rounds.examinedBytes >= examinedByteLimit
	return !mustWait && isReadable && r.scheduler.ReadCount(shard.stream.index) > 0
}

// pickShardsToRead takes the next shards in turn that may have entries, up to the round's width.
func (r *Replica) pickShardsToRead() []*leasedShard {
	var picked []*leasedShard
	first := r.rounds.nextToRead
	for offset := range r.shards {
		if len(picked) == r.rounds.width {
			break
		}
		place := (first + offset) % len(r.shards)
		shard := r.shards[place]
		if shard.idleAfter == "" && r.mayRead(shard) && r.hasCome(shard.retryAt) {
			picked = append(picked, shard)
			r.rounds.nextToRead = place + 1
		}
	}
	return picked
}

// divideReadCounts divides the number of entries that the Scheduler wants of each stream among its picked shards.
func (r *Replica) divideReadCounts(picked []*leasedShard) map[*leasedShard]int {
	if len(picked) == 0 {
		return nil
	}
	pickedOfStream := make([]int, len(r.streams))
	for _, shard := range picked {
		pickedOfStream[shard.stream.index]++
	}
	counts := make(map[*leasedShard]int, len(picked))
	for _, shard := range picked {
		index := shard.stream.index
		counts[shard] = max(r.scheduler.ReadCount(index)/pickedOfStream[index], 1)
	}
	return counts
}

// addStep puts a shard into the round, with as many of its acknowledgements as fit.
func (r *Replica) addStep(shard *leasedShard, readCount int, upkeep bool) {
	ackCount := min(len(shard.acks), r.policy.AcksPerStep)
	step := ShardStep{
		Ownership: shard.ownership,
		Acks:      shard.acks[:ackCount:ackCount],
		Read:      readCount,
		Revision:  shard.stream.control.Revision,
		Upkeep:    upkeep,
		IdleAfter: shard.idleAfter,
	}
	if shard.progress.isUnsent {
		step.Checkpoint = shard.progress.saved
	}
	if upkeep {
		step.KeepAlive = shard.unackedIDs()
		// An idle shard is watched by a blocking XREAD, which sees only new entries. It takes a read to find
		// one that a competitor has abandoned, or to find that the group was set back.
		if shard.idleAfter != "" && r.mayRead(shard) {
			step.Read = 1
		}
	}
	shard.acks = shard.acks[ackCount:]
	shard.inRound = true
	r.rounds.steps = append(r.rounds.steps, step)
}
