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

// The deletion comes first, which lets the rest through in a full Redis. The key has no TTL, which
// would make it the first to be evicted. A deadline beyond the one that is set now was set before
// the clock went back, and is brought forward so that a member which has died is soon dropped.
var heartbeatScript = redisrun.NewScript(redisrun.Helpers + `
	local now = now_ms()
	redis.call('ZREMRANGEBYSCORE', KEYS[1], '-inf', integer(now))
	local deadline = integer(now + ARGV[2])
	redis.call('ZADD', KEYS[1], deadline, ARGV[1])
	for _, member in ipairs(redis.call('ZRANGEBYSCORE', KEYS[1], '(' .. deadline, '+inf')) do
	  redis.call('ZADD', KEYS[1], deadline, member)
	end
	local reply = redis.call('ZRANGE', KEYS[1], 0, -1)
	table.insert(reply, 1, redis.call('GET', KEYS[2]) or '1')
	return reply`)

func membersKey(stream, group string) string { return wire.GroupKey(stream, "members", group) }

// idSuffix is part of the format of a member's id. Consumers that have no database share a group across releases.
const idSuffix = "/5"

// A Member is one of the consumers among which the shards of a group's streams are shared.
type Member struct {
	Redis   *redisrun.Runner
	Streams []string
	Group   string
	// ID is from NewID.
	ID    string
	Lease time.Duration
}

// NewID returns a member's id. Ids sort by age.
func NewID() string {
	return fmt.Sprintf("%020d-%s%s", time.Now().UnixNano(), rand.Text(), idSuffix)
}

// A Roster is what a heartbeat has learnt of one stream.
type Roster struct {
	Shards int
	// Members is how many there are, and Rank is this one's place among them by age, from 0.
	Members, Rank int
	Err           error
}

// Heartbeat joins each stream's group, or stays in it.
func (m Member) Heartbeat(ctx context.Context) []Roster {
	calls := make([]redisrun.Call, len(m.Streams))
	for i, stream := range m.Streams {
		calls[i] = heartbeatScript.Call([]string{membersKey(stream, m.Group), wire.ShardsKey(stream)}, m.ID, m.Lease.Milliseconds())
	}
	rosters := make([]Roster, len(calls))
	for i, reply := range m.Redis.Run(ctx, calls) {
		words, err := reply.StringSlice()
		if err != nil {
			rosters[i].Err = err
		} else if shards, _ := strconv.Atoi(words[0]); shards < 1 || shards > wire.MaxShards {
			rosters[i].Err = fmt.Errorf("key %q holds %.40q, which is no shard count: delete it", wire.ShardsKey(m.Streams[i]), words[0])
		} else {
			members := slices.Sorted(slices.Values(words[1:]))
			rosters[i] = Roster{Shards: shards, Members: len(members), Rank: slices.Index(members, m.ID)}
		}
	}
	return rosters
}

// Leave lets the others share out this member's shards at once.
func (m Member) Leave(ctx context.Context) error {
	var calls []redisrun.Call
	for _, stream := range m.Streams {
		calls = append(calls, redisrun.Command("zrem", membersKey(stream, m.Group), m.ID), redisrun.Command("hdel", reportsKey(stream, m.Group), m.ID))
	}
	return m.Redis.All(ctx, calls)
}
