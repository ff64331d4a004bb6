-- Returns the millisecond of the entry ids near which the events that were written at a given time lie.
-- Entries are nearly in the order of their writing, so a binary search gets close.
local key = KEYS[1]
local low = tonumber(ARGV[1]) -- the milliseconds of the lowest and highest ids to consider
local high = math.min(tonumber(ARGV[2]), now_ms())
local written = ARGV[3] -- in UTC and RFC 3339, without the final Z, so that times compare as text

local function written_earlier(entry)
  local created_at = record(entry[2]).created_at or ''
  return created_at:sub(1, -2) < written
end

while high - low > 1 do
  local middle = math.floor((low + high) / 2)
  local entry = redis.call('XRANGE', key, integer(middle), '+', 'COUNT', 1)[1]
  if entry and written_earlier(entry) then
    -- There is nothing between the middle and this entry, so the search can skip ahead to it.
    local entry_ms = tonumber(entry[1]:match('%d+'))
    low = math.max(middle, math.min(entry_ms, high - 1))
  else
    high = middle
  end
end
return low
