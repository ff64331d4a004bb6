-- Says, at one moment, how far a source has got in a shard, how far a group has, and what the group has made of some
-- events. It changes nothing. It follows window.NotesLua, and shard.go reads its reply, which is rows of text:
--
--   {marker, floor, checked, whether another source may drop, the entry and the marker of each mark...}
--   {the name of each group...}
--   {exists, oldest needed entry, is idle, may lack entries, seems plain, control, gap,
--    and the record's opened, whole and start}
--   {standing, consumer, tries, repeat, mention, mention under a reused id, the letter that holds its key} for each event
local key = KEYS[1]
local record_key = KEYS[2] -- see group/record.go
local tries_key = KEYS[3]
local owners_key = KEYS[4]
local control_key = KEYS[5]
local gap_key = KEYS[6]
local unfinished_key = KEYS[7]
local source_group = ARGV[1]
local group_name = ARGV[2] -- '' for none, and then the reply has only its first two rows
local FIRST_EVENT = 3 -- each event is three arguments: its id, the hash of its key, and its entry's id or ''

local function flag(value)
  return value and '1' or ''
end

local function from_record(field)
  return redis.call('HGET', record_key, field) or ''
end

-- Returns none for a key that is missing or is no stream.
local function read_groups()
  local groups = redis.pcall('XINFO', 'GROUPS', key)
  if not groups.err then
    return groups
  end
  if groups.err:find('no such key') or groups.err:find('WRONGTYPE') then
    return {}
  end
  return redis.call('XINFO', 'GROUPS', key) -- fails again, and ends the script with Redis's own error
end

local names = {}
local reader = nil
local notes = {marker = '', floor = '', check = '', marks = {}}
local another_may_drop = false
local removed_by_sources = 0
for _, flat in ipairs(read_groups()) do
  local group = record(flat)
  if group.name == source_group then
    notes = read_notes(key, source_group)
    removed_by_sources = removed_by_sources + tonumber(notes.removed)
  elseif reserved(group.name) then
    local other_notes = read_notes(key, group.name)
    another_may_drop = another_may_drop or other_notes.check == ''
    removed_by_sources = removed_by_sources + tonumber(other_notes.removed)
  else
    table.insert(names, group.name)
    if group.name == group_name then
      reader = group
    end
  end
end

local function source_row()
  local snapshot = parse_snapshot(notes.check)
  local row = {notes.marker, notes.floor, snapshot and snapshot.needed or '', flag(another_may_drop)}
  for _, mark in ipairs(notes.marks) do
    table.insert(row, mark.entry)
    table.insert(row, mark.marker)
  end
  return row
end

if group_name == '' then
  return {source_row(), names}
end

-- A group whose pending entries were dropped is about to be set back. It is described as if it had been.
local _, oldest_dropped = find_dropped(key, group_name, unfinished_key)
if oldest_dropped then
  reader['last-delivered-id'] = predecessor(oldest_dropped)
end
local needed = reader and oldest_needed(key, reader) or ''
local asks_about_events = #ARGV >= FIRST_EVENT

local function is_idle()
  if not reader or reader.pending > 0 or asks_about_events then
    return false
  end
  return #redis.call('XRANGE', key, needed, '+', 'COUNT', 1) == 0
end

-- Reports whether the relay's next check will find that another program has removed entries which may be needed.
local function may_lack_entries()
  local previous = parse_snapshot(notes.check)
  if not previous or another_may_drop or asks_about_events then
    return false
  end
  local current = take_snapshot(key, nil, true, 0, removed_by_sources)
  if not current.last_deleted then
    current.added = previous.added -- Redis 6.2 does not count what was added, so that can hide removals
  end
  return needed_entry_was_removed(previous, current)
end

-- A client may delete its consumer when it stops. From version 7 on, Redis still tells that the group has been read.
local function has_started()
  return reader and (reader.consumers > 0 or (reader['entries-read'] or 0) > 0)
end

local function reader_row()
  local seems_plain = has_started() and redis.call('EXISTS', record_key, owners_key) == 0
  local control = redis.call('GET', control_key) or ''
  local gap = redis.call('GET', gap_key) or ''
  return {
    flag(reader), needed, flag(is_idle()), flag(may_lack_entries()), flag(seems_plain), control, gap,
    from_record('opened'), from_record('whole'), from_record('start'),
  }
end

-- Returns an entry's standing. A pending one comes with its consumer and its tries, and a delivered one with its field
-- `repeat`.
local function standing_of(event_id, entry_id)
  if entry_id == '' then
    return {standing = 'gone'}
  end
  if not reader or before(reader['last-delivered-id'], entry_id) then
    return {standing = 'not delivered'}
  end
  if not before(entry_id, needed) then
    local pending = redis.call('XPENDING', key, group_name, entry_id, entry_id, 1)[1]
    if pending then
      return {standing = 'pending', consumer = pending[2], tries = redis.call('HGET', tries_key, entry_id)}
    end
  end
  -- If Redis has lost data since the entry was found, its id may now be another event's.
  local entry = redis.call('XRANGE', key, entry_id, entry_id)[1]
  local fields = entry and record(entry[2]) or {}
  if fields.event_id == event_id then
    return {standing = 'delivered', repeated = fields['repeat']}
  end
  return {standing = 'gone'}
end

local function event_row(event_id, key_hash, entry_id)
  local entry = standing_of(event_id, entry_id)
  local mention = from_record('e:' .. event_id)
  local reused_mention = ''
  local fingerprint = from_record('r:' .. event_id):match('%x+')
  if fingerprint then
    reused_mention = from_record('e:' .. event_id .. '~reused-' .. fingerprint)
  end
  local held_by = ''
  if mention == 'parked' or reused_mention == 'parked' then
    held_by = from_record('k:' .. key_hash)
  end
  return {entry.standing, entry.consumer or '', entry.tries or '', entry.repeated or '', mention, reused_mention, held_by}
end

local rows = {source_row(), names, reader_row()}
for i = FIRST_EVENT, #ARGV, 3 do
  table.insert(rows, event_row(ARGV[i], ARGV[i + 1], ARGV[i + 2]))
end
return rows
