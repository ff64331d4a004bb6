package schedule

import (
	"cmp"
	"time"
)

// A replica takes no shard before it has compared the database's checkpoints with Redis's, as replica_verdict.go does.
// The comparison leaves every shard in Redis in the database's history, and Redis refuses the steps of a session that
// is of another. So one comparison holds until a shard is lost, or the stream has another shard count.

// stoppedPeriod is how often a stopped group compares again. An operator may have lifted the stop, or brought the
// right database back.
const stoppedPeriod = time.Second

type replicaComparison struct {
	inFlight bool
	// shards is the shard count of the latest comparison.
	shards int
	// history is the one in which the replica may work. It is empty while a comparison is needed.
	history string
	// retryAt is the earliest time for the next, after one that failed or found the group stopped.
	retryAt time.Time
	// stop says why the group is stopped, if it is.
	stop     string
	failures failureStreak
}

// A Comparison asks for a stream's Accounts to be compared, and for each Verdict to be carried out.
type Comparison struct{ Stream, Shards int }

// ComparisonEnded answers a Comparison. It has no more than one of its last three fields, and none if the stream turned
// out to have another shard count.
type ComparisonEnded struct {
	Stream int
	// History is the id of the one in which the group may work.
	History string
	// Stop says why it may not.
	Stop string
	Err  error
}

// needsComparison reports whether the replica has to compare before it takes a shard of the stream.
func (r *Replica) needsComparison(st *replicaStream) bool {
	holds := st.comparison.history != "" && st.comparison.shards == st.roster.Shards
	return r.policy.HasDatabase && !holds
}

func (r *Replica) planComparison(st *replicaStream) {
	c := &st.comparison
	mustWait := c.shards == st.roster.Shards && !r.hasCome(c.retryAt)
	if c.inFlight || mustWait {
		return
	}
	c.inFlight = true
	c.shards = st.roster.Shards
	c.history = ""
	r.next.Comparisons = append(r.next.Comparisons, Comparison{Stream: st.index, Shards: c.shards})
}

// forgetComparisonTrouble is for a replica that has no shard to take, and so would never learn that the trouble is over.
func (r *Replica) forgetComparisonTrouble(st *replicaStream) {
	r.recordSuccess(&st.comparison.failures)
	st.comparison.stop = ""
}

func (in ComparisonEnded) applyToReplica(r *Replica) {
	st := r.streams[in.Stream]
	c := &st.comparison
	c.inFlight = false
	c.history = in.History
	c.retryAt = r.now.Add(r.recordTry(&c.failures, in.Err))
	if in.Err != nil {
		return
	}

	if in.Stop != "" && c.stop == "" {
		r.notify(ReplicaNotice{Kind: NoticeStopped, Stream: st.index, Detail: in.Stop})
	}
	c.stop = in.Stop
	if in.Stop != "" {
		c.retryAt = r.now.Add(stoppedPeriod)
		r.closeShardsOf(st)
	}
	if in.History != "" && r.wantsShards() {
		r.rebalance(st)
	}
}

func (r *Replica) closeShardsOf(st *replicaStream) {
	for _, shard := range r.shards {
		if shard.stream == st {
			r.closeShard(shard)
		}
	}
}

// noteGap takes in whether a shard's relays have said that they no longer have events which the database lacks.
// Redis gives such a shard no entries until an operator has accepted the gap.
func (r *Replica) noteGap(shard *leasedShard, gap string) {
	if gap != "" && r.findGap(shard.stream) == "" {
		r.notify(ReplicaNotice{Kind: NoticeStopped, Stream: shard.stream.index, Detail: gap})
	}
	shard.gap = gap
}

func (r *Replica) findGap(st *replicaStream) string {
	for _, shard := range r.shards {
		if shard.gap != "" && shard.stream == st {
			return shard.gap
		}
	}
	return ""
}

// findStop says why the stream's group waits for an operator. It returns an empty string if it does not.
func (r *Replica) findStop(st *replicaStream) string {
	reason := cmp.Or(st.comparison.stop, r.findGap(st))
	if reason == "" {
		return ""
	}
	return "the group is stopped until `tailpost group recover`: " + reason
}
