package group

import (
	"context"
	"errors"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tailpost/tailpost/internal/redisrun"
)

// A Watch is a key that had nothing to read after an entry id.
type Watch struct{ Key, After string }

// WaitsAtOnce is how many keys one Wait can watch. In a Cluster they would have to share a slot.
func WaitsAtOnce(r *redisrun.Runner) int {
	if _, single := r.Client.(*redis.Client); single {
		return MaxIDs
	}
	return 1
}

// Wait returns the keys that have a new entry: when one has, or soon in any case. It holds a
// connection, because a script cannot block.
func Wait(ctx context.Context, r *redisrun.Runner, watches []Watch) (map[string]bool, error) {
	args := make([]string, 2*len(watches))
	for i, w := range watches {
		args[i], args[len(watches)+i] = r.Namespace.Key(w.Key), w.After
	}
	streams, err := redisrun.Await(ctx, func(ctx context.Context) ([]redis.XStream, error) {
		return r.Client.XRead(ctx, &redis.XReadArgs{Streams: args, Count: 1, Block: 500 * time.Millisecond}).Result()
	})
	if err != nil && !errors.Is(err, redis.Nil) {
		return nil, err
	}
	woken := map[string]bool{}
	for _, s := range streams {
		woken[strings.TrimPrefix(s.Stream, r.Namespace.Key(""))] = true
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
