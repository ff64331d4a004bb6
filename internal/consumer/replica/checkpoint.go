package replica

import (
	"github.com/tailpost/tailpost/internal/consumer/group"
	"github.com/tailpost/tailpost/internal/consumer/schedule"
	"github.com/tailpost/tailpost/internal/consumer/store"
	"github.com/tailpost/tailpost/internal/window"
	"github.com/tailpost/tailpost/internal/wire"
)

// startCheckpoint asks Redis where each shard will stand once its finished entries are acknowledged, and saves that
// in the database.
func (l *loop) startCheckpoint(checkpoint schedule.Checkpoint) {
	finished := make([]group.Finished, len(checkpoint.Shards))
	for i, shard := range checkpoint.Shards {
		finished[i] = group.Finished{Session: l.sessions[shard.Ownership], IDs: shard.Finished}
	}

	l.start(func() result {
		frontiers := group.Frontiers(l.ioCtx, l.redis, finished)
		positions := l.locate(finished, frontiers)
		advances := make([]store.Advance, len(checkpoint.Shards))
		for i, shard := range checkpoint.Shards {
			advances[i] = store.Advance{
				Subscription: l.databases[shard.Stream].Subscription.ID,
				After:        shard.After,
				Place:        store.ShardPlace{Entry: frontiers[i].Entry, Positions: positions[i]},
				Outside:      shard.Outside,
			}
		}

		// The streams share a pool and a ticket, so the first one's store serves for all.
		taken, err := l.databases[0].TakeCheckpoints(l.ioCtx, advances, checkpoint.Probe)
		ended := schedule.CheckpointEnded{Err: err}
		for i := range taken {
			saved := schedule.ShardSaved{Checkpoint: taken[i]}
			if positions[i] != nil {
				saved.Needed = frontiers[i].Needed
			}
			ended.Shards = append(ended.Shards, saved)
		}
		return result{input: ended}
	})
}

// locate returns the sources' positions below each frontier. They are nil where Redis has not answered. That is safe,
// because the database then keeps earlier ones, and the shard's next step reports what is wrong with Redis.
func (l *loop) locate(shards []group.Finished, frontiers []group.Frontier) []window.Positions {
	var needs []window.Need
	var shardOfNeed []int
	for i, frontier := range frontiers {
		if frontier.Needed != (wire.EntryID{}) {
			reader := window.Reader{Key: shards[i].Session.Key(), Group: l.config.Group}
			needs = append(needs, window.Need{Reader: reader, Needed: frontier.Needed})
			shardOfNeed = append(shardOfNeed, i)
		}
	}
	positions := make([]window.Positions, len(shards))
	for i, located := range window.Locate(l.ioCtx, l.redis, needs) {
		positions[shardOfNeed[i]] = located.Positions
	}
	return positions
}
