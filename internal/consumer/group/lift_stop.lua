-- Lifts a group's stop if it has the given id. Returns 1 if that stop is lifted, by this call or an earlier one.
--
-- A stop is lifted when its id is in the field `stop_id` and the field `stop` is gone. That takes no HSET, which an
-- operator's ACL may lack.
local recovery_key = KEYS[1]
local stop_id = ARGV[1]

if redis.call('HGET', recovery_key, 'stop_id') ~= stop_id then
  return 0
end
if redis.call('HEXISTS', recovery_key, 'stop') == 1 then
  redis.call('HDEL', recovery_key, 'stop', 'returned_at')
end
return 1
