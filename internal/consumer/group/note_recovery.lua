-- Sets fields of a group's recovery hash, and deletes a stop that no longer holds.
local recovery_key = KEYS[1]
local ended_stop_id = ARGV[1] -- or '', to leave any stop
local FIRST_PAIR = 2 -- the remaining arguments are pairs of a field and its value

if redis.call('HGET', recovery_key, 'stop_id') == ended_stop_id then
  redis.call('HDEL', recovery_key, 'stop', 'stop_id') -- the id alone would mean that an operator has lifted it
end
for i = FIRST_PAIR, #ARGV, 2 do
  -- The deletion comes first, which lets the write through in a full Redis.
  redis.call('HDEL', recovery_key, ARGV[i])
  redis.call('HSET', recovery_key, ARGV[i], ARGV[i + 1])
end
return 1
