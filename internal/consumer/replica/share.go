package replica

import (
	"cmp"
	"math/rand/v2"
	"time"

	"github.com/tailpost/tailpost/internal/consumer/group"
	"github.com/tailpost/tailpost/internal/support/pause"
)

const heartbeat = 200 * time.Millisecond

// sharing is the replica's membership of its group.
type sharing struct {
	joined, talking bool
	next            time.Time
	outage          *pause.Outage
}

func (l *loop) wantsShards() bool { return !l.stopping && l.health.aside == "" }

// share keeps the replica a member while it can work. Heartbeats and the leaving take turns, so
// that none comes after it.
func (l *loop) share() {
	s := &l.sharing
	if !l.wantsShards() {
		for _, t := range l.tenures {
			l.close(t)
		}
	}
	switch {
	case s.talking:
	case l.wantsShards() && l.due(s.next):
		s.joined, s.talking = true, true
		l.start(func() result { return rosters(l.member.Heartbeat(l.talking)) })
	case !l.wantsShards() && s.joined && !l.health.publishing:
		s.joined, s.talking = false, true
		l.start(func() result {
			_ = l.member.Leave(l.talking) // failing that, it expires
			return rosters{}
		})
	}
}

type rosters []group.Roster

func (r rosters) arrive(l *loop) {
	var err error
	for i, roster := range r {
		// Without an answer the last one stands: in a Cluster, the shards may be on other nodes.
		st := l.streams[i]
		if err = cmp.Or(err, roster.Err); roster.Err == nil {
			st.roster = roster
		}
		if l.wantsShards() && st.roster.Shards > 0 {
			l.rebalance(st)
		}
	}
	if l.sharing.talking = false; len(r) > 0 {
		l.sharing.next = l.now.Add(max(l.observe(l.sharing.outage, err), heartbeat))
	}
}

func (st *stream) quota() int {
	if st.Unordered {
		return st.roster.Shards
	}
	return group.Quota(st.roster.Shards, st.roster.Members, st.roster.Rank)
}

// rebalance gives a shard up only when the replica has too many, and takes only free ones, so a
// change of replicas moves as few as it can.
func (l *loop) rebalance(st *stream) {
	wanted, held := st.quota(), map[string]bool{}
	for _, t := range l.tenures {
		if t.stream != st {
			continue
		}
		// A key is taken again only when the handlers of its last tenure have ended.
		if held[t.session.Key()] = true; t.state <= open && t.session.Shards == st.roster.Shards && wanted > 0 {
			wanted--
		} else {
			l.close(t)
		}
	}
	if st.acquiring {
		return
	}
	var others []group.Shard
	if wanted = min(wanted, st.quota()-len(held)); wanted <= 0 {
		st.taking.Over()
		return
	}
	for _, index := range rand.Perm(st.roster.Shards) { //nolint:gosec // no secret
		shard := group.Shard{Stream: st.Stream, Group: l.Group, Consumer: l.Name, Index: index, Shards: st.roster.Shards, Lease: l.ShardLease, ClaimAfter: l.ClaimAfter}
		if !held[shard.Key()] {
			others = append(others, shard)
		}
	}
	st.acquiring = true
	asked := l.now
	l.start(func() result {
		// Not cut short by a stop: a lease taken unawares would make the successor wait for it.
		sessions, err := group.Acquire(l.talking, l.Redis, others, wanted)
		return acquired{st, sessions, asked, err}
	})
}

type acquired struct {
	stream   *stream
	sessions []*group.Session
	asked    time.Time
	err      error
}

func (r acquired) arrive(l *loop) {
	r.stream.acquiring = false
	l.observe(r.stream.taking, r.err)
	for _, session := range r.sessions {
		l.hold(r.stream, session, r.asked)
		if session.Shards != r.stream.roster.Shards {
			l.close(l.bySource[l.lastSource])
		}
	}
}
