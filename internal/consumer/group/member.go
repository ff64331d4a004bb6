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

// idSuffix is part of the format of a member's id. It must stay, because consumers that have no database may share
// a group with those of an earlier release.
const idSuffix = "/5"

// A Member is one of the consumers among which the shards of a group's streams are shared.
type Member struct {
	Redis   *redisrun.Runner
	Streams []string
	Group   string
	// ID is from NewID.
	ID string
	// Lease is how long it stays a member after a heartbeat.
	Lease time.Duration
}

// NewID returns a member's id. Ids sort by age.
func NewID() string {
	return fmt.Sprintf("%020d-%s%s", time.Now().UnixNano(), rand.Text(), idSuffix)
}

// A Roster is what a heartbeat has learnt of one stream.
type Roster struct {
	// Shards is how many the stream has.
	Shards int
	// Members is how many the group has, and Rank is this one's place among them by age, from 0.
	Members, Rank int
	// Err, unless nil, means that the rest is unknown.
	Err error
}

// Heartbeat joins each stream's group, or stays in it. It returns a roster for each stream.
func (m Member) Heartbeat(ctx context.Context) []Roster {
	calls := make([]redisrun.Call, len(m.Streams))
	for i, stream := range m.Streams {
		keys := []string{membersKey(stream, m.Group), wire.ShardsKey(stream)}
		calls[i] = heartbeatScript.Call(keys, m.ID, m.Lease.Milliseconds())
	}

	rosters := make([]Roster, len(calls))
	for i, reply := range m.Redis.Run(ctx, calls) {
		words, err := reply.StringSlice()
		if err != nil {
			rosters[i] = Roster{Err: err}
			continue
		}
		rosters[i] = m.parseRoster(m.Streams[i], words[0], words[1:])
	}
	return rosters
}

func (m Member) parseRoster(stream, shardCount string, memberIDs []string) Roster {
	shards, err := strconv.Atoi(shardCount)
	if err != nil || shards < 1 || shards > wire.MaxShards {
		key := wire.ShardsKey(stream)
		return Roster{Err: fmt.Errorf("key %q holds %.40q, which is no shard count: delete it", key, shardCount)}
	}
	slices.Sort(memberIDs)
	return Roster{Shards: shards, Members: len(memberIDs), Rank: slices.Index(memberIDs, m.ID)}
}

// Leave deletes the member and its reports, so that the others share out its shards at once.
func (m Member) Leave(ctx context.Context) error {
	var calls []redisrun.Call
	for _, stream := range m.Streams {
		calls = append(calls,
			redisrun.Command("zrem", membersKey(stream, m.Group), m.ID),
			redisrun.Command("hdel", reportsKey(stream, m.Group), m.ID),
		)
	}
	return m.Redis.All(ctx, calls)
}
