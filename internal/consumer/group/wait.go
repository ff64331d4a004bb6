package group

import (
	"context"
	"time"

	"github.com/tailpost/tailpost/internal/redisrun"
)

// A Watch is a key that had nothing to read after an entry id.
type Watch struct{ Key, After string }

// WaitsAtOnce is how many keys one Wait can watch. In a Cluster they would have to share a slot.
func WaitsAtOnce(r *redisrun.Runner) int {
	if r.Topology().Standalone {
		return MaxIDs
	}
	return 1
}

// Wait returns the keys that have a new entry: when one has, or soon in any case. It holds a
// connection, because a script cannot block.
func Wait(ctx context.Context, r *redisrun.Runner, watches []Watch) (map[string]bool, error) {
	keys := make([]string, len(watches))
	afterIDs := make([]string, len(watches))
	for i, w := range watches {
		keys[i] = w.Key
		afterIDs[i] = w.After
	}
	withEntries, err := r.AwaitEntries(ctx, keys, afterIDs, 500*time.Millisecond)
	if err != nil {
		return nil, err
	}
	woken := map[string]bool{}
	for _, key := range withEntries {
		woken[key] = true
	}
	return woken, nil
}

var pollScript = redisrun.NewScript(`return #redis.call('XRANGE', KEYS[1], '(' .. ARGV[1], '+', 'COUNT', 1)`)

// Poll is Wait without the waiting. A key that gives an error counts as new, for a step to report.
func Poll(ctx context.Context, r *redisrun.Runner, watches []Watch) map[string]bool {
	calls := make([]redisrun.Call, len(watches))
	for i, w := range watches {
		calls[i] = pollScript.Call([]string{w.Key}, w.After)
	}
	woken := map[string]bool{}
	for i, reply := range r.Run(ctx, calls) {
		if found, err := reply.Bool(); err != nil || found {
			woken[watches[i].Key] = true
		}
	}
	return woken
}
