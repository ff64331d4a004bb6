-- Reserves the next stretch of a group's time, and returns how long it is until that begins. Times are in
-- microseconds, by Redis's clock.
local rate_key = KEYS[1] -- "RESERVED-UNTIL@WRITTEN-AT"
local stretch = tonumber(ARGV[1])

local time = redis.call('TIME')
local now = time[1] * 1000000 + time[2]
local saved = redis.call('GET', rate_key) or '0@0'
local reserved_until, written_at = saved:match('(%d+)@(%d+)')

-- If it was written in the future, the clock has been set back, and the reservation moves back as far.
local set_back_by = math.max(written_at - now, 0)
local begins = math.max(now, reserved_until - set_back_by)

-- The deletion comes first, which lets the write through in a full Redis.
redis.call('DEL', rate_key)
redis.call('SET', rate_key, integer(begins + stretch) .. '@' .. integer(now))
return begins - now
