-- Records why a group is stopped, unless an operator has lifted that very stop. Returns 1 if the stop is new.
local recovery_key = KEYS[1]
local stop_id = ARGV[1]
local stop = ARGV[2]

local stored = redis.call('HGET', recovery_key, 'stop')
local is_known = stored and cjson.decode(stored).id == stop_id
if is_known or redis.call('HGET', recovery_key, 'lifted') == stop_id then
  return 0
end
-- The deletion comes first, which lets the write through in a full Redis.
redis.call('HDEL', recovery_key, 'stop')
redis.call('HSET', recovery_key, 'stop', stop)
return 1
