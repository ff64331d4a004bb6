package schedule

// A shard that had nothing to read is idle, and rounds do not read it again until a watch has seen a new entry.

// maxBlockingWatches limits the connections that block in Redis. Shards beyond their reach are polled.
const maxBlockingWatches = 4

// replicaWatches counts the watches in flight.
type replicaWatches struct {
	blocking int
	polling  bool
}

// A ShardWatch waits a short while for new entries on idle shards.
type ShardWatch struct {
	Shards []WatchedShard
	// Blocking holds a connection, and returns as soon as there is an entry. Otherwise the watch sleeps briefly
	// and then looks once.
	Blocking bool
}

// A WatchedShard had nothing to read after an entry id.
type WatchedShard struct {
	Ownership Ownership
	Key       string
	After     string
}

// WatchEnded answers a ShardWatch.
type WatchEnded struct {
	Watch ShardWatch
	// HasNews has the keys that are worth reading again.
	HasNews map[string]bool
}

// planWatches covers the idle shards with blocking watches as far as those go, and polls the rest. A shard that is
// being polled does not count as watched, so the next blocking watch that comes free takes it over.
func (r *Replica) planWatches() {
	var idle []WatchedShard
	for _, shard := range r.shards {
		if shard.state == leaseOpen && shard.idleAfter != "" && !shard.inWatch {
			idle = append(idle, WatchedShard{Ownership: shard.ownership, Key: shard.key, After: shard.idleAfter})
		}
	}

	for len(idle) > 0 && r.watches.blocking < maxBlockingWatches {
		count := min(len(idle), r.policy.ShardsPerWatch)
		covered := idle[:count]
		idle = idle[count:]
		for _, watched := range covered {
			r.byOwnership[watched.Ownership].inWatch = true
		}
		r.watches.blocking++
		r.next.Watches = append(r.next.Watches, ShardWatch{Shards: covered, Blocking: true})
	}
	if len(idle) > 0 && !r.watches.polling {
		r.watches.polling = true
		r.next.Watches = append(r.next.Watches, ShardWatch{Shards: idle})
	}
}

func (in WatchEnded) applyToReplica(r *Replica) {
	if in.Watch.Blocking {
		r.watches.blocking--
	} else {
		r.watches.polling = false
	}
	for _, watched := range in.Watch.Shards {
		shard := r.byOwnership[watched.Ownership]
		if shard == nil {
			continue // it has been released meanwhile
		}
		if in.Watch.Blocking {
			shard.inWatch = false
		}
		if in.HasNews[watched.Key] {
			shard.idleAfter = ""
		}
	}
}
