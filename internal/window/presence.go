package window

import (
	"context"
	"time"

	"github.com/tailpost/tailpost/internal/redisrun"
	"github.com/tailpost/tailpost/internal/wire"
)

// The sources of a stream may share nothing but Redis, so that is where each relay shows that it works. This key has
// the time until which the source counts as working. A TTL would not do, because a full Redis would evict it first.
func presenceKey(source string) string { return wire.Reserved + "relay:" + source }

var showPresenceScript = redisrun.NewScript(redisrun.Helpers + `
	local lifetime_ms = tonumber(ARGV[1])
	return redis.call('SET', KEYS[1], integer(now_ms() + lifetime_ms))`)

var isAbsentScript = redisrun.NewScript(redisrun.Helpers + `
	local deadline = redis.call('GET', KEYS[1])
	if deadline and tonumber(deadline) < now_ms() then
	  return 1
	end
	return 0`)

// ShowPresence says that a relay works for the source, and will say so again within the lifetime.
func ShowPresence(ctx context.Context, r *redisrun.Runner, source string, lifetime time.Duration) error {
	return r.One(ctx, showPresenceScript.Call([]string{presenceKey(source)}, lifetime.Milliseconds())).Err()
}

// Absent returns those of the sources whose relay has stopped calling ShowPresence. It leaves out any that Redis has
// never heard from, since nothing is known of those.
func Absent(ctx context.Context, r *redisrun.Runner, sources []string) ([]string, error) {
	calls := make([]redisrun.Call, len(sources))
	for i, source := range sources {
		calls[i] = isAbsentScript.Call([]string{presenceKey(source)})
	}
	var absent []string
	for i, reply := range r.Run(ctx, calls) {
		isAbsent, err := reply.Bool()
		if err != nil {
			return nil, err
		}
		if isAbsent {
			absent = append(absent, sources[i])
		}
	}
	return absent, nil
}
