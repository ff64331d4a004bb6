package window

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/redis/go-redis/v9"

	"github.com/tailpost/tailpost/internal/redisrun"
	"github.com/tailpost/tailpost/internal/wire"
)

var (
	announceScript = redisrun.NewScript(`
		if (redis.call('GET', KEYS[1]) or '') ~= ARGV[1] then return 0 end
		redis.call('SET', KEYS[1], ARGV[2])
		return 1`)
	removeIfEmptyScript = redisrun.NewScript(`
		return redis.call('XLEN', KEYS[1]) == 0 and redis.call('DEL', KEYS[1]) or 0`)
)

// Layouts reads the streams' shard counts.
func Layouts(ctx context.Context, r *redisrun.Runner, streams []string) []Layout {
	calls := make([]redisrun.Call, len(streams))
	for i, stream := range streams {
		calls[i] = redisrun.Command("get", wire.ShardsKey(stream))
	}
	layouts := make([]Layout, len(streams))
	for i, reply := range r.Run(ctx, calls) {
		switch count, err := reply.Int(); {
		case errors.Is(err, redis.Nil):
		case err == nil && (count < 1 || count > wire.MaxShards):
			layouts[i].Err = fmt.Errorf("key %q holds %d, which is no shard count: delete it", wire.ShardsKey(streams[i]), count)
		default:
			layouts[i] = Layout{Announced: count, Err: err}
		}
	}
	return layouts
}

// Announce changes a stream's shard count, and reports whether it still was the one seen.
func Announce(ctx context.Context, r *redisrun.Runner, stream string, seen Layout, shards int) (bool, error) {
	expected := ""
	if seen.Announced > 0 {
		expected = strconv.Itoa(seen.Announced)
	}
	return r.One(ctx, announceScript.Call([]string{wire.ShardsKey(stream)}, expected, shards)).Bool()
}

// RemoveIfEmpty deletes those of the keys that have no entries.
func RemoveIfEmpty(ctx context.Context, r *redisrun.Runner, keys []string) error {
	return onEach(ctx, r, removeIfEmptyScript, keys)
}

var deleteStreamScript = redisrun.NewScript(`return redis.call('TYPE', KEYS[1]).ok == 'stream' and redis.call('DEL', KEYS[1]) or 0`)

// DeleteKeys deletes the keys. One with a name of the user's choosing is someone else's unless it is a stream.
func DeleteKeys(ctx context.Context, r *redisrun.Runner, keys []string) error {
	for some := range slices.Chunk(keys, 2000) {
		calls := make([]redisrun.Call, len(some))
		for i, key := range some {
			if calls[i] = redisrun.Command("del", key); !strings.HasPrefix(key, wire.Reserved) {
				calls[i] = deleteStreamScript.Call([]string{key})
			}
		}
		if err := r.All(ctx, calls); err != nil {
			return err
		}
	}
	return nil
}
