package schedule

import (
	"fmt"
	"slices"
	"strings"

	"github.com/stretchr/testify/require"

	"github.com/tailpost/tailpost/internal/wire"
)

// A rigDatabase is the part of a replicaRig's servers that only a consumer with a database uses.
type rigDatabase struct {
	// durable has the entries that a checkpoint has covered.
	durable map[wire.EntryID]bool
	// stop is what comparisons find, and gap what steps find.
	stop, gap string
	// writesUnderived means that every job writes an event whose id cannot be derived.
	writesUnderived bool
}

// rigFrontierIDs is how many finished entries the rig's Redis takes into account when it says where a shard stands.
const rigFrontierIDs = 2

func (g *replicaRig) beginComparison(comparison Comparison) {
	g.begin("compare", g.streams[comparison.Stream], func(fault rigFault) ReplicaInput {
		ended := ComparisonEnded{Stream: comparison.Stream, Stop: g.database.stop, Err: fault.err}
		if fault.err == nil && ended.Stop == "" {
			ended.History = "h"
		}
		return ended
	})
}

func (g *replicaRig) beginCheckpoint(checkpoint Checkpoint) {
	require.Negative(g.t, g.findWaiting("checkpoint"), "checkpoints must not overlap")
	var details []string
	for _, shard := range checkpoint.Shards {
		require.NotEmpty(g.t, shard.After.History, "a shard was taken without a comparison")
		detail := g.leases[shard.Ownership].key + g.list("after", shard.Finished)
		if shard.Outside != (wire.OutsideEffects{}) {
			detail += fmt.Sprintf(" %+v", shard.Outside)
		}
		details = append(details, detail)
	}
	if checkpoint.Probe {
		details = append(details, "probe")
	}
	g.begin("checkpoint", strings.Join(details, "; "), func(fault rigFault) ReplicaInput {
		if fault.err != nil {
			return CheckpointEnded{Err: fault.err}
		}
		ended := CheckpointEnded{Shards: make([]ShardSaved, len(checkpoint.Shards))}
		if !fault.lost {
			for i, shard := range checkpoint.Shards {
				ended.Shards[i] = g.saveCheckpoint(shard)
			}
		}
		return ended
	})
}

func (g *replicaRig) saveCheckpoint(shard ShardCheckpoint) ShardSaved {
	lease := g.leases[shard.Ownership]
	lease.saved++
	for _, id := range shard.Finished {
		require.True(g.t, g.done[id], "%s is in a checkpoint before it is finished", g.names[id])
		g.database.durable[id] = true
	}

	saved := ShardSaved{Checkpoint: shard.After, Needed: wire.EntryID{Millis: 1}}
	saved.Checkpoint.Number = lease.saved
	told := shard.Finished[:min(len(shard.Finished), rigFrontierIDs)]
	for _, id := range g.pending[lease.key] {
		if !slices.Contains(told, id) {
			saved.Needed = id
			break
		}
	}
	return saved
}

// checkSent requires that Redis gets a shard's latest checkpoint no later than its acknowledgements.
func (g *replicaRig) checkSent(ownership Ownership, acks []wire.EntryID, sent wire.Checkpoint) {
	lease := g.leases[ownership]
	if len(acks) > 0 {
		require.Equal(g.t, lease.saved, max(lease.stored, sent.Number), "acknowledged without the checkpoint")
	}
}

func describeSent(checkpoint wire.Checkpoint) string {
	if checkpoint.History == "" {
		return ""
	}
	return fmt.Sprintf(" store #%d", checkpoint.Number)
}
