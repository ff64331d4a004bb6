package replica

import (
	"math/rand/v2"
	"time"

	"github.com/tailpost/tailpost/internal/consumer/group"
	"github.com/tailpost/tailpost/internal/consumer/schedule"
)

// These operations join and leave the group, and take and release shards.

func (l *loop) startHeartbeat() {
	l.start(func() result {
		var ended schedule.HeartbeatEnded
		for _, roster := range l.member.Heartbeat(l.ioCtx) {
			ended.Rosters = append(ended.Rosters, schedule.StreamRoster(roster))
		}
		return result{input: ended}
	})
}

func (l *loop) startLeave() {
	l.start(func() result {
		_ = l.member.Leave(l.ioCtx) // if this fails, the membership expires
		return result{input: schedule.LeaveEnded{}}
	})
}

func (l *loop) startClaim(claim schedule.ShardClaim) {
	shards := make([]group.Shard, len(claim.Candidates))
	// In random order, so that replicas which start together do not all reach for the same shards.
	for i, place := range rand.Perm(len(shards)) { //nolint:gosec // no secret
		shards[place] = group.Shard{
			Stream:     l.config.Streams[claim.Stream].Name,
			Group:      l.config.Group,
			Consumer:   l.config.Name,
			Index:      claim.Candidates[i],
			Shards:     claim.Shards,
			Lease:      l.config.ShardLease,
			ClaimAfter: l.config.ClaimAfter,
			History:    claim.History,
		}
	}

	l.start(func() result {
		ended := schedule.ClaimEnded{Stream: claim.Stream, Began: time.Now()}
		// A stop does not cut this short. A lease that was granted unnoticed would make the successor wait for it.
		sessions, err := group.Acquire(l.ioCtx, l.redis, shards, claim.Most)
		ended.Err = err
		l.keeperOf(claim.Stream).Adopt(l.ioCtx, sessions)
		for _, session := range sessions {
			ownership := schedule.Ownership(l.lastOwnership.Add(1))
			ended.Taken = append(ended.Taken, schedule.TakenShard{
				Ownership: ownership,
				Index:     session.Index,
				Shards:    session.Shards,
				History:   session.History,
				WentBack:  session.WentBack,
			})
		}
		keepSessions := func() {
			for i, taken := range ended.Taken {
				l.sessions[taken.Ownership] = sessions[i]
			}
		}
		return result{input: ended, record: keepSessions}
	})
}

func (l *loop) startRelease(releases []schedule.ShardRelease) {
	ownerships := make([]schedule.Ownership, len(releases))
	partings := make([]group.Parting, len(releases))
	for i, release := range releases {
		ownerships[i] = release.Ownership
		partings[i] = group.Parting{
			Session:    l.sessions[release.Ownership],
			Ack:        release.Acks,
			Checkpoint: release.Checkpoint,
			Unhandled:  release.Unhandled,
		}
	}
	forgetSessions := func() {
		for _, ownership := range ownerships {
			delete(l.sessions, ownership)
		}
	}

	l.start(func() result {
		_ = l.release(partings) // if this fails, the leases expire
		return result{input: schedule.ReleaseEnded{Ownerships: ownerships}, record: forgetSessions}
	})
}
