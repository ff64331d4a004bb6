-- Says where the group will stand once some pending entries are acknowledged. It follows session.lua.
--
-- It returns {needed, entry}, or {} if the session is over or the group has yet to get past a gap.
--
--   needed  The lowest id of an entry that the group still needs. No entry may have it yet.
--   entry   A real entry, from which the group could read again: the oldest that it needs, or else the last that it
--           has finished. It is '' if nothing is pending. The group's last delivered id will not do, because after a
--           skip to the stream's end that is of an entry which the group must never get.
local FIRST_ID = 5 -- the remaining arguments are the ids of the finished entries

if not verify_session() or redis.call('EXISTS', gap_key) == 1 then
  return {}
end

local is_finished = {}
for i = FIRST_ID, #ARGV do
  is_finished[ARGV[i]] = true
end
local finished_count = #ARGV - FIRST_ID + 1

local last_finished = ''
for _, pending in ipairs(redis.call('XPENDING', key, group, '-', '+', finished_count + 1)) do
  local id = pending[1]
  if not is_finished[id] then
    return {id, id}
  end
  last_finished = id
end
return {successor(last_delivered(key, group)), last_finished}
