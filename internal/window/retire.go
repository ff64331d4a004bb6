package window

import (
	"context"

	"github.com/tailpost/tailpost/internal/redisrun"
	"github.com/tailpost/tailpost/internal/wire"
)

// retiredKey names the Redis key that says how far each of a shard's retired sources had got.
func retiredKey(key string) string { return wire.GroupKey(key, "retired", "") }

// retireScript returns the groups that wait for the source to send their events again.
var retireScript = withHelpers(lua("notes.lua", "requests.lua", "retired.lua") + `
	local key = KEYS[1]
	local requests_key = KEYS[2]
	local retired_key = KEYS[3]
	local source = ARGV[1]

	local kind = redis.call('TYPE', key).ok
	if kind ~= 'stream' and kind ~= 'none' then
	  return {}
	end
	local notes = read_notes(key, 'tailpost:' .. source)
	local retired = read_retired(retired_key)
	if notes.exist then
	  local stream = record(redis.call('XINFO', 'STREAM', key))
	  retired[source] = {marker = notes.marker, last_entry = stream['last-generated-id']}
	  redis.call('XGROUP', 'DESTROY', key, notes.source_group)
	elseif not retired[source] then
	  retired[source] = {marker = '', last_entry = '0-0'}
	end
	redis.call('DEL', retired_key) -- a script that has deleted something may write even in a full Redis
	redis.call('SET', retired_key, cjson.encode(retired))

	local groups = {}
	for _, request in ipairs(cjson.decode(read_requests(requests_key)[source] or '[]')) do
	  if not request.precaution then
	    table.insert(groups, request.group)
	  end
	end
	return groups`)

var refuseRequestsScript = withHelpers(lua("requests.lua", "retired.lua") + `
	local key = KEYS[1]
	local requests_key = KEYS[2]
	local source = ARGV[1]
	local gap_keys = {unpack(KEYS, 3)}
	local groups = {unpack(ARGV, 2)} -- one for each of gap_keys

	write_requests(requests_key, source, nil)
	for i, group in ipairs(groups) do
	  local group_exists = consumer_names(key, group) ~= nil
	  if group_exists then
	    add_gap(gap_keys[i], retirement_gap(source))
	  end
	end
	return 1`)

// Retire removes the notes of a source that is gone for good. A group that waits for its events, or asks for them
// later, is stopped by a gap. It is safe to call again.
func Retire(ctx context.Context, r *redisrun.Runner, shardKeys []string, source string) error {
	retirements := make([]redisrun.Call, len(shardKeys))
	for i, key := range shardKeys {
		retirements[i] = retireScript.Call([]string{key, RequestsKey(key), retiredKey(key)}, source)
	}

	// From here on, no group makes a new request to the source.
	refusals := make([]redisrun.Call, len(shardKeys))
	replies := r.Run(ctx, retirements)
	for i, key := range shardKeys {
		groups, err := replies[i].StringSlice()
		if err != nil {
			return err
		}
		keys := []string{key, RequestsKey(key)}
		for _, group := range groups {
			keys = append(keys, GapKey(key, group))
		}
		refusals[i] = refuseRequestsScript.Call(keys, source).With(groups...)
	}
	return r.All(ctx, refusals)
}
