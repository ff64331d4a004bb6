package group

import (
	"context"
	"crypto/rand"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/tailpost/tailpost/internal/redisrun"
	"github.com/tailpost/tailpost/internal/wire"
)

// The deletion comes first, which lets the rest through in a full Redis.
var heartbeatScript = redisrun.NewScript(redisrun.Helpers + `
	local now = now_ms()
	redis.call('ZREMRANGEBYSCORE', KEYS[1], '-inf', integer(now))
	redis.call('ZADD', KEYS[1], integer(now + ARGV[2]), ARGV[1])
	redis.call('PEXPIRE', KEYS[1], ARGV[2])
	local reply = redis.call('ZRANGE', KEYS[1], 0, -1)
	table.insert(reply, 1, redis.call('GET', KEYS[2]) or '1')
	return reply`)

// A Member is one of the consumers among which a group's shards are shared.
type Member struct {
	redis *redisrun.Runner
	keys  []string
	// id sorts by age.
	id string
}

// NewMember returns a member that joins with its first heartbeat.
func NewMember(r *redisrun.Runner, stream, group string) Member {
	return Member{r, []string{wire.GroupKey(stream, "members", group), wire.ShardsKey(stream)},
		fmt.Sprintf("%020d-%s", time.Now().UnixNano(), rand.Text())}
}

// Heartbeat returns the stream's shard count, and how many shards this member should hold.
func (m Member) Heartbeat(ctx context.Context) (shards, quota int, err error) {
	reply, err := m.redis.One(ctx, heartbeatScript.Call(m.keys, m.id, LeaseTime.Milliseconds())).StringSlice()
	if err != nil {
		return 0, 0, err
	}
	if shards, _ = strconv.Atoi(reply[0]); shards < 1 || shards > wire.MaxShards {
		return 0, 0, fmt.Errorf("key %q holds %.40q, which is no shard count: delete it", m.keys[1], reply[0])
	}
	members := slices.Sorted(slices.Values(reply[1:]))
	return shards, Quota(shards, len(members), slices.Index(members, m.id)), nil
}

// Leave lets the others share out this member's shards at once.
func (m Member) Leave(ctx context.Context) error {
	return m.redis.One(ctx, redisrun.Command("zrem", m.keys[0], m.id)).Err()
}

// Quota is the share of the member with the given rank by age. The oldest get the remainder, so
// a newcomer takes as few shards as evenness allows.
func Quota(shards, members, rank int) int {
	if rank < shards%members {
		return shards/members + 1
	}
	return shards / members
}
