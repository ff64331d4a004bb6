package group

import (
	"context"

	"github.com/tailpost/tailpost/internal/redisrun"
	"github.com/tailpost/tailpost/internal/wire"
)

// frontierIDs is how many finished entries a Frontier takes into account. A busy shard has more, and its frontier
// then lags by one checkpoint, which costs less than to have Redis walk them all.
const frontierIDs = 256

// A Frontier is where a group stands on a shard. The zero value means that this is not known.
type Frontier struct {
	// Needed is the lowest id of an entry that the group still needs.
	Needed wire.EntryID
	// Entry, unless zero, is a real one from which it could read again.
	Entry wire.EntryID
}

// Finished are entries that a session has yet to acknowledge.
type Finished struct {
	Session *Session
	IDs     []wire.EntryID
}

// Frontiers returns where each group will stand once the entries are acknowledged.
// An error leaves that shard's frontier unknown. The sessions' steps will report it.
func Frontiers(ctx context.Context, r *redisrun.Runner, shards []Finished) []Frontier {
	calls := make([]redisrun.Call, len(shards))
	for i, shard := range shards {
		ids := shard.IDs[:min(len(shard.IDs), frontierIDs)]
		calls[i] = shard.Session.call(frontierScript).With(formatIDs(ids)...)
	}
	frontiers := make([]Frontier, len(shards))
	for i, reply := range r.Run(ctx, calls) {
		ids, err := reply.StringSlice()
		if err == nil && len(ids) == 2 {
			frontiers[i] = Frontier{Needed: wire.ParseEntryID(ids[0]), Entry: wire.ParseEntryID(ids[1])}
		}
	}
	return frontiers
}

// ReadCheckpoints returns the group's checkpoint on each of the shards that has one, by the shard's key.
func ReadCheckpoints(
	ctx context.Context, r *redisrun.Runner, group string, shardKeys []string,
) (map[string]wire.Checkpoint, error) {
	calls := make([]redisrun.Call, len(shardKeys))
	for i, key := range shardKeys {
		calls[i] = readCheckpointScript.Call([]string{checkpointKey(key, group)})
	}
	checkpoints := map[string]wire.Checkpoint{}
	for i, reply := range r.Run(ctx, calls) {
		text, err := reply.Text()
		if err != nil {
			return nil, err
		}
		if checkpoint := wire.ParseCheckpoint(text); checkpoint.History != "" {
			checkpoints[shardKeys[i]] = checkpoint
		}
	}
	return checkpoints, nil
}

// CountPending returns how many entries of the shards the group has read and not acknowledged.
func CountPending(ctx context.Context, r *redisrun.Runner, group string, shardKeys []string) (int64, error) {
	calls := make([]redisrun.Call, len(shardKeys))
	for i, key := range shardKeys {
		calls[i] = countPendingScript.Call([]string{key}, group)
	}
	var total int64
	for _, reply := range r.Run(ctx, calls) {
		count, err := reply.Int64()
		if err != nil {
			return 0, err
		}
		total += count
	}
	return total, nil
}

// A Relabeling moves a shard into the database's history.
type Relabeling struct {
	ShardKey string
	// Seen is the checkpoint that Redis had when the two were compared, and Saved is the database's.
	Seen, Saved wire.Checkpoint
	// WentBack means that the group has been set back, so that what it noted about its entries is void.
	WentBack bool
}

// Relabel carries out the relabelings. It reports whether it could do all; if not, a shard has changed meanwhile.
func Relabel(ctx context.Context, r *redisrun.Runner, group string, relabelings []Relabeling) (bool, error) {
	calls := make([]redisrun.Call, len(relabelings))
	for i, shard := range relabelings {
		key := shard.ShardKey
		keys := []string{checkpointKey(key, group), triesKey(key, group), RecordKey(key, group)}
		calls[i] = relabelScript.Call(keys, shard.Seen.Encode(), shard.Saved.Encode(), shard.WentBack)
	}
	for _, reply := range r.Run(ctx, calls) {
		isDone, err := reply.Bool()
		if err != nil || !isDone {
			return false, err
		}
	}
	return true, nil
}

// DeleteCheckpoints is for keys that are no longer shards of their stream.
func DeleteCheckpoints(ctx context.Context, r *redisrun.Runner, group string, shardKeys []string) error {
	calls := make([]redisrun.Call, len(shardKeys))
	for i, key := range shardKeys {
		calls[i] = redisrun.Command("del", checkpointKey(key, group))
	}
	return r.All(ctx, calls)
}
