-- A source keeps its notes as the names of the consumers of its reserved group:
--   at:…                the marker
--   mark:ENTRY:at:…     where the marker stood when ENTRY was the last entry
--   floor:at:…          the last mark that trimming has passed
--   group:NAME          this group existed; if it is missing now, someone destroyed it
--   since:SECONDS       no event sequenced earlier can be sent again
--   removed:COUNT       how many entries this source has trimmed or deleted
--   check:…             the stream at the last check: see removals.lua
--   again:AFTER:THROUGH entries that a refill is going to repeat, and that have to be deleted first
local function read_notes(key, own)
  local names = consumer_names(key, own)
  local notes = {exist = names ~= nil, marker = '', floor = '', since = '', removed = '0', check = '', again = '', marks = {}, groups = {}}
  for _, name in ipairs(names or {}) do
    local kind, rest = name:match('^(%a+):(.*)')
    if kind == 'at' then notes.marker = notes.marker .. name
    elseif kind == 'group' then notes.groups[rest] = true
    elseif kind == 'floor' or kind == 'since' or kind == 'removed' or kind == 'check' or kind == 'again' then notes[kind] = rest
    elseif kind == 'mark' and rest:match('^%d+-%d+:') then
      local entry, marker = rest:match('^([^:]+):(.*)')
      table.insert(notes.marks, {name = name, entry = entry, marker = marker})
    end
  end
  table.sort(notes.marks, function(a, b) return before(a.entry, b.entry) end)
  return notes
end

local HIGHEST_ID = '18446744073709551615-18446744073709551615'

local function write_note(key, own, name)
  allow_when_full(key)
  redis.call('XGROUP', 'CREATECONSUMER', key, own, name)
end

local function erase_note(key, own, name)
  allow_when_full(key)
  redis.call('XGROUP', 'DELCONSUMER', key, own, name)
end

-- Replaces one of the notes that have a single value. An empty value erases it.
local function set_note(key, own, notes, kind, value)
  if value == notes[kind] then return end
  erase_note(key, own, kind .. ':' .. notes[kind])
  if value ~= '' then write_note(key, own, kind .. ':' .. value) end
  notes[kind] = value
end

local function count_removed(key, own, notes, entries) set_note(key, own, notes, 'removed', integer(notes.removed + entries)) end

-- The id of the oldest entry that a group, as XINFO describes it, may still need.
local function oldest_needed(key, group)
  local unread = successor(group['last-delivered-id'])
  local pending = group.pending > 0 and redis.call('XPENDING', key, group.name)[2]
  return pending and before(pending, unread) and pending or unread
end

-- Writes a group's control, unless a later one is there. The deletion lets it through in a full Redis.
local function write_control(key, control)
  local function revision(text) return tonumber((text or ''):match('^%d+')) or 0 end
  if revision(redis.call('GET', key)) < revision(control) then
    redis.call('DEL', key)
    redis.call('SET', key, control)
  end
end
