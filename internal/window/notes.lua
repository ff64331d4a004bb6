-- A note is a fact that a source keeps inside a stream, as the name of a consumer of its reserved group. So a
-- note is saved, replicated and lost together with the entries. These are the notes:
--
--   at:…                 The marker: the position in the source's log up to which events have been appended.
--   mark:ENTRY:at:…      A mark: where the marker stood when ENTRY was the last entry. There are several.
--   floor:at:…           The marker of the last mark that trimming has passed.
--   group:NAME           This group has existed. If it is missing now, someone destroyed it on purpose.
--   began:BATCH-ID:NAME  This group began after that position. It is a copy of what Postgres has recorded.
--   since:SECONDS        No event that was sequenced earlier can be sent again.
--   removed:COUNT        How many entries this source has trimmed or deleted.
--   rewound:ENTRY        The marker went back when ENTRY was the last entry. So it does not vouch for the entries up to
--                        that one, and the oldest may be of a later event than the floor's next.
--   check:…              A snapshot of the stream at the last check: see removals.lua.
--   again:AFTER:THROUGH  The entries that a refill is going to repeat, and that have to be deleted first.

local HIGHEST_ID = '18446744073709551615-18446744073709551615'

-- The kinds of note, other than the marker, of which a source has at most one.
local SINGLE_NOTES = {floor = true, since = true, removed = true, rewound = true, check = true, again = true}

-- The id of the source that has this reserved group.
local function source_of(source_group)
  return source_group:sub(#'tailpost:' + 1)
end

-- Reads a source's notes. A note that is missing reads as '', except that `removed` reads as '0'.
local function read_notes(key, source_group)
  local names = consumer_names(key, source_group)
  local notes = {
    key = key,
    source_group = source_group,
    exist = names ~= nil,
    marker = '',
    floor = '',
    since = '',
    removed = '0',
    rewound = '',
    check = '',
    again = '',
    marks = {}, -- each has the note's name, an entry and a marker; oldest first
    groups = {}, -- a set of names
    beginnings = {}, -- positions, by the group's name
  }
  for _, name in ipairs(names or {}) do
    local kind, value = name:match('^(%a+):(.*)')
    if kind == 'at' then
      -- There should be one. Two are joined into text that is no valid marker, so the relay trusts neither.
      notes.marker = notes.marker .. name
    elseif kind == 'group' then
      notes.groups[value] = true
    elseif kind == 'began' and value:match('^%d+%-%d+:') then
      local position, group_name = value:match('^([^:]+):(.*)')
      notes.beginnings[group_name] = position
    elseif SINGLE_NOTES[kind] then
      notes[kind] = value
    elseif kind == 'mark' and value:match('^%d+-%d+:') then
      local entry, marker = value:match('^([^:]+):(.*)')
      table.insert(notes.marks, {name = name, entry = entry, marker = marker})
    end
  end
  table.sort(notes.marks, function(a, b) return before(a.entry, b.entry) end)
  return notes
end

-- write_note and erase_note change Redis, and leave the table `notes` as it is. They work in a full Redis,
-- because trimming, which frees memory, has to write notes.

local function write_note(notes, name)
  allow_when_full(notes.key)
  redis.call('XGROUP', 'CREATECONSUMER', notes.key, notes.source_group, name)
end

local function erase_note(notes, name)
  allow_when_full(notes.key)
  redis.call('XGROUP', 'DELCONSUMER', notes.key, notes.source_group, name)
end

-- Replaces one of the SINGLE_NOTES, in Redis and in `notes`. An empty value erases it.
local function set_note(notes, kind, value)
  if value == notes[kind] then
    return
  end
  erase_note(notes, kind .. ':' .. notes[kind])
  if value ~= '' then
    write_note(notes, kind .. ':' .. value)
  end
  notes[kind] = value
end

-- Records that the marker has gone back.
local function note_rewinding(notes)
  local stream = record(redis.call('XINFO', 'STREAM', notes.key))
  set_note(notes, 'rewound', stream['last-generated-id'])
end

-- Records that the source has removed entries itself, so that no check takes them for a loss.
local function count_removed(notes, count)
  set_note(notes, 'removed', integer(tonumber(notes.removed) + count))
end

-- A marker's position as "BATCH-ID", which `before` can compare as it does entry ids.
local function position_of(marker)
  local position = marker:gsub('^at:[^:]+:(%d+):(%d+):.*', '%1-%2')
  return position
end

local function mark_name(entry, marker)
  return 'mark:' .. entry .. ':' .. marker
end

local function beginning_name(group_name, position)
  return 'began:' .. position .. ':' .. group_name
end
