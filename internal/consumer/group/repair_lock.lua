-- Takes the lock on a group's repairs, or releases it if the length is 0. Returns 0 if another has it.
local recovery_key = KEYS[1] -- its field `repairer` is "HOLDER@DEADLINE"; a full Redis would evict a key with a TTL
local holder = ARGV[1]
local length_ms = tonumber(ARGV[2])

local now = now_ms()
local lock = redis.call('HGET', recovery_key, 'repairer') or '@0'
local present_holder, deadline = lock:match('(.*)@(%d+)')
if present_holder ~= holder then
  local left_ms = tonumber(deadline) - now
  -- A deadline that is further off than a lock is long was set before Redis's clock went back.
  local is_held = left_ms > 0 and left_ms <= length_ms
  if is_held or length_ms == 0 then
    return 0
  end
end

-- The deletion comes first, which lets the write through in a full Redis.
redis.call('HDEL', recovery_key, 'repairer')
if length_ms > 0 then
  redis.call('HSET', recovery_key, 'repairer', holder .. '@' .. integer(now + length_ms))
end
return 1
