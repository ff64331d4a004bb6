-- Has a group read again from an entry on, provided that the stream has that entry and all after it.
-- Returns 1 if it did, and otherwise 0. It uses notes.lua, requests.lua and progress.lua.
local key = KEYS[1]
local requests_key = KEYS[2]
local gap_key = KEYS[3]
local unfinished_key = KEYS[4]
local skipped_key = KEYS[6] -- the id through which the group has skipped all but foreign entries
local group_name = ARGV[1]
local from = ARGV[2]

local has_asked = next(requests_of_group(requests_key, group_name)) ~= nil
if has_asked or redis.call('EXISTS', gap_key) == 1 then
  return 0
end
-- Among the skipped entries are events that would come before their turn.
local skipped_through = redis.call('GET', skipped_key)
if skipped_through and not before(skipped_through, from) then
  return 0
end
-- Trimming takes the oldest entries first, and a refill gives its entries new ids. So one entry vouches for the rest.
if #redis.call('XRANGE', key, from, from) == 0 then
  return 0
end
local last_deleted = record(redis.call('XINFO', 'STREAM', key))['max-deleted-entry-id'] -- nil on Redis 6.2
if last_deleted and before(from, last_deleted) then
  return 0
end

allow_when_full(key)
create_group(key, group_name, '0')
move_group(key, group_name, unfinished_key, predecessor(from))
return 1
