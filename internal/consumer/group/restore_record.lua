-- Adds a page of a restoration to a record. Returns 0, and does nothing, if Redis has lost any of the earlier pages, or
-- another session has made the record whole. It follows record.lua.
local record_key = KEYS[1]
local opened = ARGV[1] -- the field `opened`, as it was before the store was read
local count_field = 'restore:' .. ARGV[2]
local earlier_pages = tonumber(ARGV[3])
local whole = ARGV[4] -- on the last page, the value of the field `whole`; otherwise ''
local FIRST_CHANGE = 5

local stored_pages = tonumber(redis.call('HGET', record_key, count_field) or '0')
local is_whole = redis.call('HEXISTS', record_key, 'whole') == 1
if is_whole or redis.call('HGET', record_key, 'opened') ~= opened or stored_pages < earlier_pages then
  return 0
end

change_record(record_key, FIRST_CHANGE)
if whole == '' then
  redis.call('HSET', record_key, count_field, earlier_pages + 1)
else
  redis.call('HDEL', record_key, count_field)
  redis.call('HSET', record_key, 'whole', whole)
end
return 1
