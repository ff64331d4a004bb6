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

// Layouts reads the shard count that Redis announces for each of the streams.
func Layouts(ctx context.Context, r *redisrun.Runner, streams []string) []wire.Layout {
	calls := make([]redisrun.Call, len(streams))
	for i, stream := range streams {
		calls[i] = redisrun.Command("get", wire.ShardsKey(stream))
	}
	layouts := make([]wire.Layout, len(streams))
	for i, reply := range r.Run(ctx, calls) {
		layouts[i] = parseLayout(streams[i], reply)
	}
	return layouts
}

func parseLayout(stream string, reply redisrun.Reply) wire.Layout {
	count, err := reply.Int()
	switch {
	case errors.Is(err, redis.Nil):
		return wire.Layout{}
	case err != nil:
		return wire.Layout{Err: err}
	case count < 1 || count > wire.MaxShards:
		err := fmt.Errorf("key %q holds %d, which is no shard count: delete it", wire.ShardsKey(stream), count)
		return wire.Layout{Err: err}
	default:
		return wire.Layout{Announced: count}
	}
}

var announceScript = redisrun.NewScript(`
	local shards_key = KEYS[1]
	local expected_count = ARGV[1] -- '' if there should be none
	local new_count = ARGV[2]

	local stored_count = redis.call('GET', shards_key) or ''
	if stored_count ~= expected_count then
	  return 0
	end
	redis.call('SET', shards_key, new_count)
	return 1`)

// Announce changes a stream's shard count, provided that it is still the one that was seen. It reports
// whether it did.
func Announce(ctx context.Context, r *redisrun.Runner, stream string, seen wire.Layout, shards int) (bool, error) {
	expected := ""
	if seen.Announced > 0 {
		expected = strconv.Itoa(seen.Announced)
	}
	return r.One(ctx, announceScript.Call([]string{wire.ShardsKey(stream)}, expected, shards)).Bool()
}

var removeIfEmptyScript = redisrun.NewScript(`
	local key = KEYS[1]

	if redis.call('XLEN', key) > 0 then
	  return 0
	end
	return redis.call('DEL', key)`)

// RemoveIfEmpty deletes those of the keys that have no entries.
func RemoveIfEmpty(ctx context.Context, r *redisrun.Runner, keys []string) error {
	return runOnEach(ctx, r, removeIfEmptyScript, keys)
}

var deleteIfStreamScript = redisrun.NewScript(`
	local key = KEYS[1]

	if redis.call('TYPE', key).ok ~= 'stream' then
	  return 0
	end
	return redis.call('DEL', key)`)

// DeleteKeys deletes the keys. A key whose name the user chose is deleted only if it is a stream, since
// anything else under that name belongs to another program.
func DeleteKeys(ctx context.Context, r *redisrun.Runner, keys []string) error {
	var streams, others []redisrun.Call
	for _, key := range keys {
		if strings.HasPrefix(key, wire.Reserved) {
			others = append(others, redisrun.Command("del", key))
		} else {
			streams = append(streams, deleteIfStreamScript.Call([]string{key}))
		}
	}
	// The streams go first, in pipelines of their own. As long as one is there, a relay's check of it would
	// write its groups' controls again.
	const keysPerPipeline = 2000
	for _, calls := range [][]redisrun.Call{streams, others} {
		for some := range slices.Chunk(calls, keysPerPipeline) {
			if err := r.All(ctx, some); err != nil {
				return err
			}
		}
	}
	return nil
}
