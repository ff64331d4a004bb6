-- Records a replica's wait if it is the group's longest. Returns what is left of the longest, in milliseconds.
local wait_key = KEYS[1] -- the end of the longest wait, by Redis's clock
local own_ms = tonumber(ARGV[1])

local now = now_ms()
local group_until = redis.call('GET', wait_key) or 0
local group_ms = math.max(group_until - now, 0)
if own_ms <= group_ms then
  return group_ms
end

-- The deletion comes first, which lets the write through in a full Redis.
redis.call('DEL', wait_key)
redis.call('SET', wait_key, integer(now + own_ms), 'PX', integer(own_ms))
return own_ms
