package redisrun

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tailpost/tailpost/internal/support/pause"
)

const (
	// A wait that may not block pauses, and then looks once. The pause grows with the number of such waits, so that
	// together they make about 500 calls a second at most.
	shortestPoll = 25 * time.Millisecond
	pollPerWait  = 2 * time.Millisecond
	// noBlock has go-redis leave BLOCK out of an XREAD.
	noBlock = -1
	// assumedPoolSize is for a client that does not tell its own. It is go-redis's default on one core.
	assumedPoolSize = 10
)

func (c *client) awaitEntries(ctx context.Context, keys, afterIDs []string, block time.Duration) ([]string, error) {
	args := &redis.XReadArgs{Streams: append(keys, afterIDs...), Count: 1, Block: block}
	pool := poolID{standalone: c.standalone, cluster: c.cluster}
	pollAfter := waits.begin(pool)
	isPoll := pollAfter > 0
	defer waits.end(pool, isPoll)
	if isPoll {
		args.Block = noBlock
		pause.For(ctx, min(pollAfter, block))
	}

	streams, err := within(ctx, Timeout, func(ctx context.Context) ([]redis.XStream, error) {
		return c.redis.XRead(ctx, args).Result()
	})
	if err != nil && !errors.Is(err, redis.Nil) {
		return nil, c.namePool(err)
	}
	var woken []string
	for _, stream := range streams {
		woken = append(woken, stream.Stream)
	}
	return woken, nil
}

// A poolID tells one go-redis client from another. All the clients of other types count as one.
type poolID struct {
	standalone *redis.Client
	cluster    *redis.ClusterClient
}

func (p poolID) size() int {
	switch {
	case p.standalone != nil:
		return p.standalone.Options().PoolSize
	case p.cluster != nil:
		return p.cluster.Options().PoolSize
	default:
		return assumedPoolSize
	}
}

// A waitLedger keeps half of each pool for the calls that do not block. Otherwise, a few dozen idle consumers on
// one client would make every call wait its turn behind theirs, until it timed out.
type waitLedger struct {
	mu     sync.Mutex
	byPool map[poolID]waitCount
}

type waitCount struct{ blocking, polling int }

// waits is shared by all runners, because each consumer makes its own from the user's one client.
var waits = waitLedger{byPool: map[poolID]waitCount{}}

// begin counts one more wait. It returns zero if that may block, and otherwise how long it is to pause.
func (l *waitLedger) begin(pool poolID) (pollAfter time.Duration) {
	l.mu.Lock()
	defer l.mu.Unlock()
	count := l.byPool[pool]
	if count.blocking < pool.size()/2 {
		count.blocking++
	} else {
		count.polling++
		pollAfter = max(time.Duration(count.polling)*pollPerWait, shortestPoll)
	}
	l.byPool[pool] = count
	return pollAfter
}

func (l *waitLedger) end(pool poolID, isPoll bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	count := l.byPool[pool]
	if isPoll {
		count.polling--
	} else {
		count.blocking--
	}
	l.byPool[pool] = count
	if count == (waitCount{}) {
		delete(l.byPool, pool) // or the map would keep a closed client alive
	}
}
