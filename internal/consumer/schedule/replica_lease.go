package schedule

import (
	"maps"
	"slices"
	"time"

	"github.com/tailpost/tailpost/internal/wire"
)

// A leaseState is how far a shard has come between being taken and being released.
//
//	leaseNew ──▶ leaseOpen ──▶ leaseClosing ──▶ leaseDrained ──▶ leaseReleasing
//	    └───────── closed before it was open ────────▲
type leaseState uint8

const (
	// leaseNew waits for the shard's first step, which says whether the group is paused. The Scheduler does not
	// know of the shard yet, or it might start parked events of a paused group.
	leaseNew leaseState = iota
	// leaseOpen is read, and its events run.
	leaseOpen
	// leaseClosing starts no more events. Its lease is renewed until those that have started have ended, so that
	// no other replica runs their keys meanwhile.
	leaseClosing
	// leaseDrained has no event in a job. It is released as soon as it has no step or checkpoint to wait for.
	leaseDrained
	// leaseReleasing waits for the answer to its ShardRelease, and is then forgotten.
	leaseReleasing
)

// A leasedShard is one ownership of one shard.
type leasedShard struct {
	ownership Ownership
	stream    *replicaStream
	// index and shardCount say that it is shard so-and-so of so many. key is its name in Redis.
	index, shardCount int
	key               string
	takenAt           time.Time

	state leaseState
	// lost means that the shard may have another owner, or that Redis has lost data. An entry id may then name
	// another entry than it did, so nothing more is acknowledged. A lost shard is never new or open.
	lost bool
	// leaseUntil is the earliest time at which Redis may let the lease run out.
	leaseUntil time.Time
	// interruptAt, unless zero, is when the handlers of a closing shard have had their time.
	interruptAt time.Time

	progress shardProgress
	// gap, unless empty, says why Redis gives the shard no entries until an operator has spoken.
	gap string
	// acks has the finished entries that are ready to be sent.
	acks []wire.EntryID
	// unacked has every entry that a competing consumer has read and not acknowledged. It keeps them alive, or
	// its competitors would take them. It is empty unless consumers compete.
	unacked map[wire.EntryID]bool
	// idleAfter is empty while the shard may have unread entries. Otherwise it is the entry id to wait from.
	idleAfter string
	// retryAt is the earliest time for its next step, after one that failed.
	retryAt time.Time
	// inRound means that it has a step in flight, and inWatch that a blocking watch covers it.
	inRound, inWatch bool
}

// isWanted reports whether the replica means to keep the shard.
func (s *leasedShard) isWanted() bool { return s.state == leaseNew || s.state == leaseOpen }

// takesSteps reports whether the shard's lease is still renewed.
func (s *leasedShard) takesSteps() bool { return !s.lost && (s.isWanted() || s.state == leaseClosing) }

func (s *leasedShard) unackedIDs() []wire.EntryID {
	if len(s.unacked) == 0 {
		return nil
	}
	ids := make([]wire.EntryID, 0, len(s.unacked))
	return slices.AppendSeq(ids, maps.Keys(s.unacked))
}

// A ShardRelease gives up a shard's lease, so that a successor can start at once.
type ShardRelease struct {
	Ownership Ownership
	// Acks are to be acknowledged first, and Checkpoint, unless zero, is to be stored with them.
	Acks       []wire.EntryID
	Checkpoint wire.Checkpoint
	// Unhandled has the entries that competitors may take at once, in no particular order.
	Unhandled []wire.EntryID
}

// ReleaseEnded answers a plan's Releases. A failure needs no retry, because the leases expire.
type ReleaseEnded struct{ Ownerships []Ownership }

func (r *Replica) addShard(st *replicaStream, taken TakenShard, claimedAt time.Time) *leasedShard {
	shard := &leasedShard{
		ownership:  taken.Ownership,
		stream:     st,
		index:      taken.Index,
		shardCount: taken.Shards,
		key:        wire.ShardKey(st.name, taken.Index, taken.Shards),
		takenAt:    r.now,
		state:      leaseNew,
		leaseUntil: claimedAt.Add(r.policy.ShardLease),
		progress:   shardProgress{saved: wire.Checkpoint{History: taken.History, Shard: taken.Index, Shards: taken.Shards}},
		unacked:    map[wire.EntryID]bool{},
	}
	r.shards = append(r.shards, shard)
	r.byOwnership[shard.ownership] = shard
	if taken.WentBack {
		r.notifyWentBack(shard)
	}
	return shard
}

func (r *Replica) notifyWentBack(shard *leasedShard) {
	r.notify(ReplicaNotice{Kind: NoticeWentBack, Stream: shard.stream.index, Detail: shard.key})
}

// closeShard begins to give a shard up, unless that has begun already.
func (r *Replica) closeShard(shard *leasedShard) {
	switch shard.state {
	case leaseNew:
		shard.state = leaseDrained
	case leaseOpen:
		shard.state = leaseClosing
		shard.interruptAt = r.now.Add(r.policy.ShutdownTimeout)
		r.tellScheduler(Closing{Ownership: shard.ownership})
	case leaseClosing, leaseDrained, leaseReleasing:
	}
}

// loseShard closes a shard that can no longer be trusted. Its next owner gets the unacknowledged entries again, and
// skips those whose ids are recorded.
func (r *Replica) loseShard(shard *leasedShard) {
	r.closeShard(shard)
	shard.lost = true
	shard.acks = nil
	shard.progress = shardProgress{}
	shard.stream.comparison.history = "" // the reason may be that the shard is in another history now
	r.tellScheduler(Closing{Ownership: shard.ownership, Lost: true})
}

// enforceDeadlines gives up the shards whose leases were not renewed in time, and interrupts the handlers that keep
// a closing shard for too long.
func (r *Replica) enforceDeadlines() {
	for _, shard := range r.shards {
		// An owner that may have been replaced would only get in its successor's way.
		if !shard.lost && r.hasCome(shard.leaseUntil) {
			r.loseShard(shard)
		}
		if shard.state == leaseClosing && !shard.interruptAt.IsZero() && r.hasCome(shard.interruptAt) {
			shard.interruptAt = time.Time{}
			r.next.Interrupts = append(r.next.Interrupts, shard.ownership)
		}
	}
}

// planReleases releases the drained shards. That includes the lost ones: a lease that was only thought to be lost
// is still in Redis, and the replica would have to wait for it to run out before it could take the shard again.
func (r *Replica) planReleases() {
	for _, shard := range r.shards {
		if shard.state != leaseDrained || shard.inRound || shard.awaitsCheckpoint() {
			continue
		}
		for _, id := range shard.acks {
			delete(shard.unacked, id)
		}
		release := ShardRelease{Ownership: shard.ownership, Acks: shard.acks, Unhandled: shard.unackedIDs()}
		if shard.progress.isUnsent {
			release.Checkpoint = shard.progress.saved
		}
		r.next.Releases = append(r.next.Releases, release)
		shard.state = leaseReleasing
		shard.acks = nil
	}
}

func (in ReleaseEnded) applyToReplica(r *Replica) {
	for _, ownership := range in.Ownerships {
		delete(r.byOwnership, ownership)
	}
	r.shards = slices.DeleteFunc(r.shards, func(shard *leasedShard) bool {
		return r.byOwnership[shard.ownership] == nil
	})
	// Claims follow heartbeats. After a loss, this takes the shards again at once.
	r.membership.nextHeartbeat = r.now
}
