-- Records why a group is stopped, unless an operator has lifted that very stop. Returns 1 if the stop is new.
local recovery_key = KEYS[1]
local stop_id = ARGV[1]
local stop = ARGV[2]

if redis.call('HGET', recovery_key, 'stop_id') == stop_id then
  return 0
end
-- The deletion comes first, which lets the write through in a full Redis.
redis.call('HDEL', recovery_key, 'stop')
redis.call('HSET', recovery_key, 'stop', stop, 'stop_id', stop_id)
return 1
