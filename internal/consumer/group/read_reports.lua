-- Returns the time in milliseconds, followed by each field of a hash of reports and its value.
local reports_key = KEYS[1]

local reply = {integer(now_ms())}
local cursor = '0'
repeat
  -- HSCAN, because the relay's ACL has no HGETALL.
  local page = redis.call('HSCAN', reports_key, cursor, 'COUNT', 500)
  cursor = page[1]
  for _, word in ipairs(page[2]) do
    table.insert(reply, word)
  end
until cursor == '0'
return reply
