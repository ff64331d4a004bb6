package window

import (
	"context"
	"time"

	"github.com/tailpost/tailpost/internal/redisrun"
	"github.com/tailpost/tailpost/internal/wire"
)

// The sources of a stream may share nothing but Redis, so that is where each relay shows that it works. This sorted set
// has each source's id, with the time until which it counts as working. A key with a TTL would not do, because a full
// Redis would evict it first.
const presenceKey = wire.Reserved + "relays"

var showPresenceScript = redisrun.NewScript(redisrun.Helpers + `
	local source, lifetime_ms = ARGV[1], tonumber(ARGV[2])
	return redis.call('ZADD', KEYS[1], integer(now_ms() + lifetime_ms), source)`)

var absentScript = redisrun.NewScript(redisrun.Helpers + `
	local absent = {}
	for _, source in ipairs(ARGV) do
	  local deadline = redis.call('ZSCORE', KEYS[1], source)
	  if deadline and tonumber(deadline) < now_ms() then
	    table.insert(absent, source)
	  end
	end
	return absent`)

// ShowPresence says that a relay works for the source, and will say so again within the lifetime.
func ShowPresence(ctx context.Context, r *redisrun.Runner, source string, lifetime time.Duration) error {
	return r.One(ctx, showPresenceScript.Call([]string{presenceKey}, source, lifetime.Milliseconds())).Err()
}

// Absent returns those of the sources whose relay has stopped calling ShowPresence. It leaves out any that Redis has never
// heard from, since nothing is known of those.
func Absent(ctx context.Context, r *redisrun.Runner, sources []string) ([]string, error) {
	reply, err := r.One(ctx, absentScript.Call([]string{presenceKey}).With(sources...)).Slice()
	return redisrun.Strings(reply), err
}
