package group

import (
	"context"
	"time"

	"github.com/tailpost/tailpost/internal/redisrun"
)

// longestBlock is how long Wait blocks if no entry comes.
const longestBlock = 500 * time.Millisecond

// A Watch is a key that had nothing to read after an entry id.
type Watch struct{ Key, After string }

// WaitsAtOnce is how many keys one Wait can watch. In a Cluster they would have to share a slot.
func WaitsAtOnce(r *redisrun.Runner) int {
	if r.Topology().Standalone {
		return MaxIDs
	}
	return 1
}

// Wait returns the keys that have a new entry: as soon as one has, and after longestBlock in any case. It holds a
// connection meanwhile, because a script cannot block.
func Wait(ctx context.Context, r *redisrun.Runner, watches []Watch) (map[string]bool, error) {
	keys := make([]string, len(watches))
	afterIDs := make([]string, len(watches))
	for i, watch := range watches {
		keys[i] = watch.Key
		afterIDs[i] = watch.After
	}
	withEntries, err := r.AwaitEntries(ctx, keys, afterIDs, longestBlock)
	if err != nil {
		return nil, err
	}
	hasNews := map[string]bool{}
	for _, key := range withEntries {
		hasNews[key] = true
	}
	return hasNews, nil
}

// Poll is Wait without the waiting. A key that gives an error counts as having news, so that a step reads it and
// reports the error.
func Poll(ctx context.Context, r *redisrun.Runner, watches []Watch) map[string]bool {
	calls := make([]redisrun.Call, len(watches))
	for i, watch := range watches {
		calls[i] = pollScript.Call([]string{watch.Key}, watch.After)
	}
	hasNews := map[string]bool{}
	for i, reply := range r.Run(ctx, calls) {
		hasEntry, err := reply.Bool()
		if err != nil || hasEntry {
			hasNews[watches[i].Key] = true
		}
	}
	return hasNews
}
