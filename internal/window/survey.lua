-- Describes a stream, and changes nothing. It uses notes.lua and groups.lua. The reply is rows of text, which
-- survey.go reads. A missing key has no rows.
--
--   {'stream', length, Redis's time in milliseconds}
--   {'source', id, marker, since, "ENTRY MARKER" for each mark...}
--   {'group', name, unread, quality of that count, pending, oldest unacknowledged entry, last delivered entry,
--    when the oldest was written, id of the next unread event, "IDLE NAME" for each active consumer...}
local key = KEYS[1]
local count_limit = tonumber(ARGV[1]) -- about how many unread entries to count for each group
local only_group = ARGV[2] -- nil for all groups

local BYTE_LIMIT = 4 * 1024 * 1024 -- counting also stops once it has read this much
local PAGE_SIZE = 16
local ACTIVE_WITHIN_MS = 30000

if redis.call('EXISTS', key) == 0 then
  return {}
end
local stream = record(redis.call('XINFO', 'STREAM', key))

-- Counts the entries after an id, of which there is at least one, up to the limits.
-- Returns the count, whether that is all of them, and the first of them.
local function count_after(id)
  local last_id = stream['last-entry'][1]
  local count = 0
  local size = 0
  local first_entry = nil
  while count < count_limit and size < BYTE_LIMIT and id ~= last_id do
    -- Pages start small, because each entry may be megabytes.
    local page = redis.call('XRANGE', key, '(' .. id, '+', 'COUNT', math.min(count + 1, PAGE_SIZE))
    for _, entry in ipairs(page) do
      count = count + 1
      size = size + bytes(entry[2])
      first_entry = first_entry or entry
      id = entry[1]
    end
  end
  return count, id == last_id, first_entry
end

-- Describes what a group has yet to read: a count, its quality, the oldest entry's id and, if the count is not
-- exact, that entry's event id.
local function unread_by(group)
  local delivered = group['last-delivered-id']
  if stream.length == 0 or not before(delivered, stream['last-entry'][1]) then
    return {count = 0, quality = 'exact', oldest = '', event_id = ''}
  end
  local first_id = stream['first-entry'][1]
  if before(delivered, first_id) then
    return {count = stream.length, quality = 'exact', oldest = first_id, event_id = ''}
  end

  local count, counted_all, oldest = count_after(delivered)
  if counted_all then
    return {count = count, quality = 'exact', oldest = oldest[1], event_id = ''}
  end
  local event_id = (record(oldest[2]).event_id or ''):sub(1, 256)
  -- Redis's own lag is only an estimate. It is missing on 6.2 and after a deletion, and too high once trimming
  -- has passed the group.
  if group.lag and group.lag > count and group.lag < stream.length then
    return {count = group.lag, quality = 'estimate', oldest = oldest[1], event_id = event_id}
  end
  return {count = count, quality = 'floor', oldest = oldest[1], event_id = event_id}
end

-- An entry's id usually tells its age, and this returns ''. But once another program has added an entry that is
-- dated in the future, all later ids are too. For those it returns the entry's field created_at.
local function created_at_if_id_is_future(id)
  if id == '' or tonumber(id:match('%d+')) <= now_ms() then
    return ''
  end
  local entry = redis.call('XRANGE', key, id, '+', 'COUNT', 1)[1]
  if not entry then
    return ''
  end
  return (record(entry[2]).created_at or ''):sub(1, 40)
end

local function source_row(source_group)
  local notes = read_notes(key, source_group)
  local row = {'source', source_of(source_group), notes.marker, notes.since}
  for _, mark in ipairs(notes.marks) do
    table.insert(row, mark.entry .. ' ' .. mark.marker)
  end
  return row
end

local function group_row(group)
  local unread = unread_by(group)
  local oldest = unread.oldest
  if group.pending > 0 then
    oldest = oldest_needed(key, group)
  end
  local row = {
    'group', group.name, integer(unread.count), unread.quality, integer(group.pending),
    oldest, group['last-delivered-id'], created_at_if_id_is_future(oldest), unread.event_id,
  }
  for _, flat in ipairs(redis.call('XINFO', 'CONSUMERS', key, group.name)) do
    local consumer = record(flat)
    if consumer.idle < ACTIVE_WITHIN_MS then
      table.insert(row, integer(consumer.idle) .. ' ' .. consumer.name)
    end
  end
  return row
end

local rows = {{'stream', integer(stream.length), integer(now_ms())}}
for _, flat in ipairs(redis.call('XINFO', 'GROUPS', key)) do
  local group = record(flat)
  if reserved(group.name) then
    table.insert(rows, source_row(group.name))
  elseif not only_group or only_group == group.name then
    table.insert(rows, group_row(group))
  end
end
return rows
