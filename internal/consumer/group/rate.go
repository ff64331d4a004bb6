package group

import (
	"context"
	"time"

	"github.com/tailpost/tailpost/internal/redisrun"
	"github.com/tailpost/tailpost/internal/wire"
)

func rateKey(stream, group string) string { return wire.GroupKey(stream, "rate", group) }

// The key holds the time, in microseconds, up to which the rate is spoken for, and when that was
// reserved. If that is in the future, the clock has been set back. The deletion lets the write
// through in a full Redis.
var reserveScript = redisrun.NewScript(redisrun.Helpers + `
	local time = redis.call('TIME')
	local now = time[1] * 1000000 + time[2]
	local taken, at = (redis.call('GET', KEYS[1]) or '0@0'):match('(%d+)@(%d+)')
	local from = math.max(now, taken - math.max(at - now, 0))
	redis.call('DEL', KEYS[1])
	redis.call('SET', KEYS[1], integer(from + ARGV[1]) .. '@' .. integer(now))
	return from - now`)

// Reserve takes the next stretch of a group's time, and returns how long it is until that begins.
func Reserve(ctx context.Context, r *redisrun.Runner, stream, group string, stretch time.Duration) (time.Duration, error) {
	wait, err := r.One(ctx, reserveScript.Call([]string{rateKey(stream, group)}, stretch.Microseconds())).Int64()
	return time.Duration(wait) * time.Microsecond, err
}
