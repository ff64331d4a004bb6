package schedule

import "slices"

// An ownedShard is a shard for the time of one Ownership: from Opened until a plan lists it as Drained.
type ownedShard struct {
	ownership Ownership
	stream    *stream
	// events counts its events in memory.
	events int
	// closing means that it is being given up. Its running jobs end, but no handler starts for it.
	closing bool
	// lost means that it is closing, and that another replica may own it already.
	lost bool
}

func (in Opened) apply(s *Scheduler) {
	st := s.streams[in.Stream]
	s.shards[in.Ownership] = &ownedShard{ownership: in.Ownership, stream: st}
	st.openShards++
	// The shard's parked keys may have fallen due long ago, while it had no owner.
	st.parking.loadThoroughlyBy(s.now)
	// Some of them may wait for an outage that this replica is in too.
	for _, t := range st.inOutage {
		t.outage.mayHaveParked = s.policy.CanPark
	}
}

func (in Closing) apply(s *Scheduler) {
	shard := s.shards[in.Ownership]
	if shard == nil {
		return // It has been drained already.
	}
	if !shard.closing {
		shard.closing = true
		shard.stream.openShards--
		s.closing = append(s.closing, shard)
	}
	if in.Lost {
		shard.lost = true
	}
	s.mustEvictOrphans = true
}

// isOrphan reports whether the event is to be left to its shard's next owner.
//
// A shard that is given up in good order first saves its failures and buries its dead, or the next owner would
// repeat those attempts. It does not wait for a write that has been put off.
func isOrphan(it *item) bool {
	if it.shard.lost {
		return true
	}
	if !it.shard.closing {
		return false
	}
	h := it.readHistory()
	wasPutOff := !h.excuses.notBefore.IsZero()
	return h.state.action() == Handle || wasPutOff
}

// evictOrphans removes the orphans from memory. Those in a job are removed when it ends.
// It runs once for a plan, and not for each Closing, since many shards close together and it visits every queue.
func (s *Scheduler) evictOrphans() {
	for _, st := range s.streams {
		mayHaveOrphans := slices.ContainsFunc(s.closing, func(shard *ownedShard) bool {
			return shard.stream == st && shard.events > 0
		})
		if mayHaveOrphans {
			s.relistAll(st, func(q *keyQueue) { q.evict(isOrphan) })
		}
	}
	s.mustEvictOrphans = false
}

// planDrained lists the closing shards that have no events left, and forgets them.
func (s *Scheduler) planDrained(plan *Plan) {
	stillClosing := s.closing[:0]
	for _, shard := range s.closing {
		if shard.events > 0 {
			stillClosing = append(stillClosing, shard)
			continue
		}
		plan.Drained = append(plan.Drained, shard.ownership)
		delete(s.shards, shard.ownership)
	}
	s.closing = stillClosing
}
