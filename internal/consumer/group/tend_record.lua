-- Opens the group's record of a shard unless it is open, and reads a page of it. It follows session.lua, and record.go
-- describes the record. It returns {} if the session is over, and otherwise rows of text:
--
--   {the field `opened`, the field `whole` or '', the next cursor}
--   {a field, its value, ...}
local skipped_key = KEYS[#KEYS - 1] -- the id through which the group has skipped all but other programs' entries
local record_key = KEYS[#KEYS]
local shards = ARGV[5]
local cursor = ARGV[6]
local PAGE_SIZE = 1000

-- Returns the oldest entry that the group needs, of those after which it has skipped none.
local function oldest_needed()
  local oldest_pending = redis.call('XPENDING', key, group)[2]
  local oldest = oldest_pending or successor(last_delivered(key, group))
  local skipped_through = redis.call('GET', skipped_key)
  if skipped_through and not before(skipped_through, oldest) then
    return successor(skipped_through)
  end
  return oldest
end

-- Says when and where the record began: the shard count, the oldest entry that the group needed, the time, when that
-- entry's event was written or '-', and a token. The group may have been moved past earlier entries without reading them.
local function describe_opening()
  local from = oldest_needed()
  local entry = redis.call('XRANGE', key, from, '+', 'COUNT', 1)[1]
  local created_at = entry and record(entry[2]).created_at or ''
  created_at = created_at:sub(1, 40):match('^%S+$') or '-'
  return table.concat({shards, from, integer(now_ms()), created_at, token}, ' ')
end

-- A start that is moved back does not bring back the events that were skipped.
local function keep_latest_start()
  local control = redis.call('GET', control_key) or ''
  local start = control:match('^%d+:%a+:(%d+)')
  local latest = redis.call('HGET', record_key, 'start') or '0'
  if start and tonumber(start) > tonumber(latest) then
    redis.call('HSET', record_key, 'start', start)
  end
end

if not verify_session() then
  return {}
end

local opened = redis.call('HGET', record_key, 'opened') or ''
if opened:match('^%d+') ~= shards then
  -- Under another shard count, this key had other events.
  opened = describe_opening()
  redis.call('HDEL', record_key, 'whole')
  redis.call('HSET', record_key, 'opened', opened)
end
keep_latest_start()

local whole = redis.call('HGET', record_key, 'whole') or ''
local page = redis.call('HSCAN', record_key, cursor, 'COUNT', PAGE_SIZE)
local fields = page[2]
if whole ~= '' then
  -- A session that ended while it restored the record has left its count behind.
  for i = 1, #fields, 2 do
    if fields[i]:find('^restore:') then
      redis.call('HDEL', record_key, fields[i])
    end
  end
end
return {{opened, whole, page[1]}, fields}
