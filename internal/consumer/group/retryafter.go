package group

import (
	"context"
	"time"

	"github.com/tailpost/tailpost/internal/redisrun"
	"github.com/tailpost/tailpost/internal/wire"
)

// longestSharedWait is how far ahead a replica passes a wait on. It renews a longer one for as long
// as it runs, so restarting it is a way out of a wait that was asked for by mistake.
const longestSharedWait = 90 * time.Second

// The key holds the end of the wait, by Redis's clock. The deletion lets the write through in a full Redis.
var shareWaitScript = redisrun.NewScript(redisrun.Helpers + `
	local now = now_ms()
	local own = tonumber(ARGV[1])
	local left = math.max((redis.call('GET', KEYS[1]) or 0) - now, 0)
	if own <= left then return left end
	redis.call('DEL', KEYS[1])
	redis.call('SET', KEYS[1], integer(now + own), 'PX', ARGV[1])
	return own`)

// ShareWait tells a group's other replicas how much is left of a wait that a service has asked this
// one for, if any. It returns what is left of the longest that any of them has told of.
func ShareWait(ctx context.Context, r *redisrun.Runner, name Name, own time.Duration) (time.Duration, error) {
	key := wire.GroupKey(name.Stream, "wait", name.Group)
	own = min(max(own, 0), longestSharedWait)
	left, err := r.One(ctx, shareWaitScript.Call([]string{key}, own.Milliseconds())).Int64()
	return min(time.Duration(left)*time.Millisecond, longestSharedWait), err
}
