package schedule

import (
	"cmp"
	"time"

	"github.com/tailpost/tailpost/internal/wire"
)

// The replicas of a group share a stream's shards without a leader. Each sends heartbeats, and learns from the
// answers how many members there are and where it ranks among them. That gives it a quota of shards. It gives up
// what it has beyond its quota, and takes free shards while it has fewer.

// heartbeatPeriod is also how soon a replica notices a new member, or a shard that has come free.
const heartbeatPeriod = 200 * time.Millisecond

// A membershipState says whether the replica is in its group. Heartbeats and the leaving never overlap, because a
// heartbeat that reached Redis after the leaving would make the replica a member again.
//
//	notInGroup ──▶ heartbeatInFlight ◀──▶ inGroup ──▶ leaveInFlight ──▶ notInGroup
type membershipState uint8

const (
	notInGroup membershipState = iota
	heartbeatInFlight
	// inGroup also follows a heartbeat that failed, since Redis may have carried it out.
	inGroup
	leaveInFlight
)

type replicaMembership struct {
	state         membershipState
	nextHeartbeat time.Time
	failures      failureStreak
}

// A StreamRoster is what a heartbeat has learnt of one stream.
type StreamRoster struct {
	// Shards is how many the stream has.
	Shards int
	// Members is how many the group has, and Rank is this replica's place among them by age, from 0.
	Members, Rank int
	// Err, unless nil, means that the rest is unknown.
	Err error
}

// HeartbeatEnded has a roster for each stream.
type HeartbeatEnded struct{ Rosters []StreamRoster }

// LeaveEnded answers a plan's Leave. A failure needs no retry, because a membership expires.
type LeaveEnded struct{}

// A ShardClaim asks for the leases of some of a stream's shards.
type ShardClaim struct {
	Stream int
	// Shards is how many the stream has.
	Shards int
	// Candidates has the indexes of those that this replica does not hold.
	Candidates []int
	// Most is how many of them to take, if so many are free.
	Most int
	// History is the id of the one in which their sessions are to work. It is empty if there is no database.
	History string
}

// ClaimEnded answers a ShardClaim. It may have both shards and an error.
type ClaimEnded struct {
	Stream int
	// Began is when the claim was sent. The leases cannot have begun earlier.
	Began time.Time
	Taken []TakenShard
	Err   error
}

// A TakenShard is one whose lease has just been granted.
type TakenShard struct {
	// Ownership is a number that has not been used before.
	Ownership Ownership
	// Index and Shards say that it is shard so-and-so of so many.
	Index, Shards int
	// History is the claim's.
	History string
	// WentBack means that someone had dropped its pending entries, and that they will be read again.
	WentBack bool
}

func (r *Replica) wantsShards() bool { return !r.stopping && !r.health.standsAside() }

// planMembership keeps the replica in its group while it can work. Otherwise it gives up its shards and leaves.
func (r *Replica) planMembership() {
	m := &r.membership
	if r.wantsShards() {
		idle := m.state == notInGroup || m.state == inGroup
		if idle && r.hasCome(m.nextHeartbeat) {
			m.state = heartbeatInFlight
			r.next.Heartbeat = true
		}
		return
	}

	for _, shard := range r.shards {
		r.closeShard(shard)
	}
	// Leaving deletes the replica's report. A report in flight could bring it back.
	if m.state == inGroup && !r.health.reportInFlight {
		m.state = leaveInFlight
		r.next.Leave = true
	}
}

func (LeaveEnded) applyToReplica(r *Replica) { r.membership.state = notInGroup }

func (in HeartbeatEnded) applyToReplica(r *Replica) {
	var firstErr error
	for index, roster := range in.Rosters {
		st := r.streams[index]
		firstErr = cmp.Or(firstErr, roster.Err)
		// Without an answer the last roster stands. In a Cluster, the shards may be on nodes that still work.
		if roster.Err == nil {
			st.roster = roster
		}
		if r.wantsShards() && st.roster.Shards > 0 {
			r.rebalance(st)
		}
	}

	retryWait := r.recordTry(&r.membership.failures, firstErr)
	r.membership.state = inGroup
	r.membership.nextHeartbeat = r.now.Add(max(retryWait, heartbeatPeriod))
}

// rebalance brings the replica towards its quota of a stream's shards. It gives a shard up only when it has too
// many, and takes only free ones, so a change of members moves as few shards as it can.
func (r *Replica) rebalance(st *replicaStream) {
	quota := st.roster.Shards // competing consumers all read every shard
	if !r.policy.Competing {
		quota = shardQuota(st.roster.Shards, st.roster.Members, st.roster.Rank)
	}

	// heldKeys includes the shards that are being given up. They count against the quota and cannot be taken
	// again until they are released, since their handlers may still be running.
	heldKeys := map[string]bool{}
	kept := 0
	for _, shard := range r.shards {
		if shard.stream != st {
			continue
		}
		heldKeys[shard.key] = true
		if shard.isWanted() && shard.shardCount == st.roster.Shards && kept < quota {
			kept++
		} else {
			r.closeShard(shard)
		}
	}

	if st.claimInFlight {
		return
	}
	missing := quota - len(heldKeys)
	if missing <= 0 {
		r.recordSuccess(&st.claimFailures) // with nothing to take, an earlier failure no longer matters
		r.forgetComparisonTrouble(st)
		return
	}
	if r.needsComparison(st) {
		r.planComparison(st)
		return
	}
	claim := ShardClaim{Stream: st.index, Shards: st.roster.Shards, Most: missing, History: st.comparison.history}
	for index := range st.roster.Shards {
		if !heldKeys[wire.ShardKey(st.name, index, st.roster.Shards)] {
			claim.Candidates = append(claim.Candidates, index)
		}
	}
	st.claimInFlight = true
	r.next.Claims = append(r.next.Claims, claim)
}

// shardQuota is the number of shards for the member with the given rank by age. The oldest members get the
// remainder, so a newcomer takes as few shards as evenness allows.
func shardQuota(shards, members, rank int) int {
	if rank < shards%members {
		return shards/members + 1
	}
	return shards / members
}

func (in ClaimEnded) applyToReplica(r *Replica) {
	st := r.streams[in.Stream]
	st.claimInFlight = false
	r.recordTry(&st.claimFailures, in.Err)
	for _, taken := range in.Taken {
		shard := r.addShard(st, taken, in.Began)
		if taken.Shards != st.roster.Shards {
			r.closeShard(shard) // the number of shards changed while the claim was in flight
		}
	}
}
