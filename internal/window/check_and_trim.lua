-- Checks that a stream is as a source's relay left it, restores what Redis has lost of its groups, trims it, and
-- works out its floor. The steps are at the end of the file. The reply has one of three forms:
--
--   {marker, requests}        The marker is not the expected one, or has just been moved back.
--   {marker, after, through}  The relay must first delete its entries in this stretch, which a refill will repeat.
--   {marker, length, floor, slowest group, a group that had to go back, every group...}
--
-- A source is a database that feeds the stream. It keeps notes in the stream, each as the name of a consumer of its
-- reserved group. Its marker is the position in its log up to which it has appended. A mark is where the marker stood
-- when some entry was the last. Its floor is the position up to which nothing will ever be sent again.
--
-- It uses notes.lua, groups.lua, requests.lua, removals.lua, marks.lua and trim.lua.
local key = KEYS[1]
local requests_key = KEYS[2] -- where groups ask to have events sent again: see resend.lua
local source_group = ARGV[1] -- the source's reserved group, which has its notes
local expected_marker = ARGV[2]
local since = ARGV[3] -- a time in seconds: no event that was sequenced earlier can be sent again
local limit = {
  keep_ms = tonumber(ARGV[4]), -- how long acknowledged entries stay
  max_len = tonumber(ARGV[5]),
  wanted = tonumber(ARGV[6]), -- how many entries to make room for
  drops_oldest = ARGV[7] == '1', -- make room by discarding entries, acknowledged or not
}
local appended = tonumber(ARGV[8]) -- how many entries the relay has added since its last check
local stretch_cleared = ARGV[9] == '1' -- the relay has deleted the stretch that an earlier reply named
local control_count = tonumber(ARGV[10])
local spares_new_groups = ARGV[11] == '1'
local NAMED_KEYS, NAMED_ARGUMENTS = 2, 11

-- Each further key goes with one further argument.
local controls = {} -- what operators have told groups, such as to pause
local recorded_groups = {} -- the groups that Postgres says the stream has
local beginnings = {} -- where each of them began, by its name, if Postgres says that too
for i = 1, #KEYS - NAMED_KEYS do
  local further_key = KEYS[NAMED_KEYS + i]
  local argument = ARGV[NAMED_ARGUMENTS + i]
  if i <= control_count then
    table.insert(controls, {key = further_key, text = argument})
  else
    local position, name = argument:match('^([^:]*):(.*)')
    table.insert(recorded_groups, {name = name, unfinished_key = further_key})
    if position ~= '' then
      beginnings[name] = position
    end
  end
end

local function restore_controls()
  for _, control in ipairs(controls) do
    write_control(control.key, control.text)
  end
end

-- Sets back each group whose pending entries someone has dropped, so that it reads them again. Its unfinished_key has
-- what its consumers last knew to be pending. Returns the name of the last such group, or ''.
local function recover_dropped_entries()
  local went_back = ''
  for _, group in ipairs(recorded_groups) do
    local recovered = recover_dropped(key, group.name, group.unfinished_key)
    if recovered then
      went_back = group.name
    end
  end
  return went_back
end

local function add_reader(readers, name, oldest_id)
  table.insert(readers.names, name)
  readers.exists[name] = true
  if not readers.needed_from or before(oldest_id, readers.needed_from) then
    readers.needed_from = oldest_id
    readers.slowest = name
  end
end

-- Describes the stream's groups. They are of two kinds: those that read it, and the reserved groups of sources.
local function read_groups()
  local readers = {
    names = {},
    exists = {}, -- the same names, as a set
    needed_from = nil, -- all readers have acknowledged the entries before this id; nil if there is no reader
    slowest = '',
  }
  local sources = {
    own_last_delivered = nil, -- where this source's reserved group stands
    removed_by_others = 0, -- how many entries the other sources have removed
    all_count_removals = true,
  }
  for _, flat in ipairs(redis.call('XINFO', 'GROUPS', key)) do
    local group = record(flat)
    if not reserved(group.name) then
      add_reader(readers, group.name, oldest_needed(key, group))
    elseif group.name == source_group then
      sources.own_last_delivered = group['last-delivered-id']
    else
      local other_notes = read_notes(key, group.name)
      sources.removed_by_others = sources.removed_by_others + tonumber(other_notes.removed)
      -- A source that saves no snapshots, as when it drops its oldest entries, does not count what it removes.
      if other_notes.check == '' then
        sources.all_count_removals = false
      end
    end
  end
  return readers, sources
end

-- Creates the recorded groups that Redis has lost, and adds them to the readers. A group that is missing although
-- its note is there was destroyed on purpose, because a loss would have taken the note too. It stays gone.
local function restore_groups(notes, readers)
  local is_recorded = {}
  for _, group in ipairs(recorded_groups) do
    is_recorded[group.name] = true
    if not notes.groups[group.name] then
      write_note(notes, 'group:' .. group.name)
      if not readers.exists[group.name] then
        create_group(key, group.name, '0')
        add_reader(readers, group.name, '0-0')
      end
    end
  end
  for name in pairs(notes.groups) do
    if not is_recorded[name] then
      erase_note(notes, 'group:' .. name)
    end
  end
end

-- Makes the notes say where Postgres says that the groups began. The note of a reader whose beginning Postgres lacks
-- stays: Postgres has then gone back, and the relay records the beginning again from the note.
local function copy_beginnings(notes, readers)
  for name, noted in pairs(notes.beginnings) do
    local is_outdated = beginnings[name] ~= nil and beginnings[name] ~= noted
    local is_dropped = beginnings[name] == nil and not readers.exists[name]
    if is_outdated or is_dropped then
      erase_note(notes, beginning_name(name, noted))
    end
  end
  for name, position in pairs(beginnings) do
    if notes.beginnings[name] ~= position then
      write_note(notes, beginning_name(name, position))
    end
  end
end

local function has_group_without_beginning(readers)
  for _, name in ipairs(readers.names) do
    if not beginnings[name] then
      return true
    end
  end
  return false
end

local function unexpected(marker)
  local requests = read_requests(requests_key)[source_of(source_group)]
  return {marker, requests or ''}
end

-- Reports whether the marker has moved since a check last marked it.
local function marker_has_moved(notes)
  local newest = newest_mark(notes)
  if newest then
    return notes.marker ~= newest.marker
  end
  return notes.marker ~= notes.floor
end

-- Moves the marker back to the last mark before the entries that may be lost, or else to the floor. The relay then
-- refills from there, as after any other loss. Returns the new marker, which is '' if there is no floor either.
-- Returns nil if the marker is already there, since this source has then appended none of those entries.
local function move_marker_back(notes, lost_from, last_entry)
  remove_marks_from(notes, lost_from)
  local safe = newest_mark(notes) or {entry = '0-0', marker = notes.floor}
  if safe.marker == notes.marker then
    return nil
  end
  erase_note(notes, notes.marker)
  if safe.marker ~= '' then
    write_note(notes, safe.marker)
  end
  -- The snapshot is used up. The note is not erased, so that other sources know that this one counts its removals.
  set_note(notes, 'check', 'none')
  -- The entries that survive after the mark must be deleted, or a group would read them ahead of the lost ones.
  if before(safe.entry, last_entry) then
    set_note(notes, 'again', safe.entry .. ':' .. last_entry)
  end
  return safe.marker
end

-- Keeps the source's reserved group just behind the entries that the next check must still find.
--
-- An entry that was acknowledged and deleted between two checks would look like one that was deleted unread. But
-- XACKDEL ACKED and its like delete only what every group has passed, the reserved group included. So they can
-- never remove an entry that the next check looks for.
local function place_source_group(last_delivered_id, snapshot)
  local place = HIGHEST_ID -- a stream that drops its oldest entries protects none
  if not limit.drops_oldest then
    place = predecessor(snapshot.needed)
  end
  if place ~= last_delivered_id then
    allow_when_full(key) -- or Redis 6.2 would refuse the next command at its maxmemory
    redis.call('XGROUP', 'SETID', key, source_group, place)
  end
end

-- Returns the entry id before which everything is both gone and no longer needed. The floor may rise that far,
-- and Postgres may then delete those events for good.
local function finished_before(snapshot, needed_from, removals_were_checked)
  if limit.drops_oldest then
    return snapshot.first
  end
  if not needed_from then
    return '0-0' -- the entries wait for a first group
  end
  -- snapshot.needed skips entries that are gone. Unless removals were checked, one of those may still be needed.
  local needed = needed_from
  if removals_were_checked then
    needed = snapshot.needed
  end
  if before(needed, snapshot.first) then
    return needed
  end
  return snapshot.first
end

-- 1. Go on only if the marker is the expected one, and no stretch waits to be cleared.
local notes = read_notes(key, source_group)
if notes.marker == '' or notes.marker ~= expected_marker then
  return unexpected(notes.marker)
end
if stretch_cleared then
  set_note(notes, 'again', '')
end
if notes.again ~= '' then
  local after, through = notes.again:match('(.*):(.*)')
  return {notes.marker, after, through}
end
local now = now_ms()
local marker_moved = marker_has_moved(notes)
if not marker_moved then
  appended = 0 -- if the relay counted any, this call was sent twice, and the first has taken them into account
end

-- 2. Restore what Redis has lost of the groups, before anything is trimmed that they need.
restore_controls()
local went_back = recover_dropped_entries()
local readers, sources = read_groups()
restore_groups(notes, readers)
copy_beginnings(notes, readers)

-- 3. Look for needed entries that another program has removed.
-- The note `check` has the last snapshot. It is 'none' after a refill began, and '' if this source keeps none.
local previous = parse_snapshot(notes.check)
-- This reads notes.removed afresh, which count_removed raises after a trim.
local function snapshot_now()
  return take_snapshot(key, previous, marker_moved, appended, tonumber(notes.removed) + sources.removed_by_others)
end
local snapshot = snapshot_now()
local can_check_removals = previous ~= nil and sources.all_count_removals
local loss_matters = readers.needed_from ~= nil and not limit.drops_oldest
if can_check_removals and loss_matters and needed_entry_was_removed(previous, snapshot) then
  local earlier_marker = move_marker_back(notes, previous.needed, snapshot.last_added)
  if earlier_marker then
    return unexpected(earlier_marker)
  end
end

-- 4. Trim, unless the relay has yet to record where a new group began, which it tells by the oldest entry.
local keeps_its_start = spares_new_groups and has_group_without_beginning(readers)
local length = snapshot.length
if not keeps_its_start then
  length = trim(notes, snapshot.length, readers.needed_from, limit, now)
end
if length < snapshot.length then
  count_removed(notes, snapshot.length - length)
  snapshot = snapshot_now()
end

-- 5. Save what the next check must still find. A stream that drops its oldest entries promises none.
find_needed(key, snapshot, readers.needed_from or '0-0') -- sets snapshot.needed
if limit.drops_oldest then
  set_note(notes, 'check', '')
else
  set_note(notes, 'check', format_snapshot(snapshot))
end
place_source_group(sources.own_last_delivered, snapshot)

-- 6. Mark how far the source has got, and raise the floor past the marks that are finished with.
if marker_moved then
  add_mark(notes, snapshot.last_added)
end
if not keeps_its_start then
  raise_floor(notes, finished_before(snapshot, readers.needed_from, can_check_removals))
end
thin_marks(notes, now)
set_note(notes, 'since', since)

-- If Postgres has gone back and forgotten a group, its floor must stay below that group's events until it is recorded.
local floor = notes.floor
if keeps_its_start then
  floor = ''
end
local reply = {notes.marker, integer(length), floor, readers.slowest, went_back}
for _, name in ipairs(readers.names) do
  table.insert(reply, name)
end
return reply
