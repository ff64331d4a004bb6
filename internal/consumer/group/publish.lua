-- Sets one field of a hash of reports to "MILLISECONDS DOCUMENT", dated by Redis's clock.
local reports_key = KEYS[1]
local field = ARGV[1]
local document = ARGV[2]
local sweep = ARGV[3] == '1' -- whether also to delete the fields that nobody renews
local OLDEST_MS, NEWEST_MS = 60000, -1000 -- the ages between which a sweep keeps a field

local now = now_ms()
-- The deletion comes first, which lets the write through in a full Redis.
redis.call('HDEL', reports_key, field)
redis.call('HSET', reports_key, field, integer(now) .. ' ' .. document)
if not sweep then
  return 1
end

local all = redis.call('HGETALL', reports_key)
for i = 1, #all, 2 do
  local other_field = all[i]
  local written_at = all[i + 1]:match('^%d+')
  local age_ms = now - written_at
  -- A report from before the clock went back would count again once the clock had caught up.
  if age_ms > OLDEST_MS or age_ms < NEWEST_MS then
    redis.call('HDEL', reports_key, other_field)
  end
end
return 1
