-- Lifts a group's stop if it has the given id. Returns 1 if that stop is lifted, by this call or an earlier one.
local recovery_key = KEYS[1]
local stop_id = ARGV[1]

local stop = redis.call('HGET', recovery_key, 'stop')
if stop and cjson.decode(stop).id == stop_id then
  -- The deletion comes first, which lets the write through in a full Redis.
  redis.call('HDEL', recovery_key, 'stop', 'returned_at')
  redis.call('HSET', recovery_key, 'lifted', stop_id)
end
if redis.call('HGET', recovery_key, 'lifted') == stop_id then
  return 1
end
return 0
