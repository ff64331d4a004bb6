-- Sets the idle time of pending entries, by which competing consumers decide whether to take them over.
-- Returns 0 if the session is over. It follows session.lua.
local idle_ms = ARGV[5]
local FIRST_ID = 6 -- the remaining arguments are entry ids

if not verify_session() then
  return 0
end
for i = FIRST_ID, #ARGV do
  local id = ARGV[i]
  -- XCLAIM does not ask whose an entry is, and would take back one that a competitor has taken over.
  local own = redis.call('XPENDING', key, group, id, id, 1, consumer)
  if #own > 0 then
    redis.call('XCLAIM', key, group, consumer, 0, id, 'IDLE', idle_ms, 'JUSTID')
  end
end
return 1
