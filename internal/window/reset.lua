-- Starts a source's notes afresh at a new marker, provided that the marker is still the one that the caller saw.
-- Returns 1 if it was, and otherwise 0. It uses notes.lua and requests.lua.
--
-- It also answers the groups' requests to have events sent again: see resend.lua.
local key = KEYS[1]
local requests_key = KEYS[2]
local source_group = ARGV[1] -- the source's reserved group, which has its notes
local seen_marker = ARGV[2] -- '' if the caller saw none
local new_marker = ARGV[3] -- '' withdraws the source from the stream
local answered_requests = ARGV[4] -- those that the new marker allows for; '' if the caller saw none
local NAMED_KEYS, NAMED_ARGUMENTS = 2, 4

-- Each further key goes with two further arguments. They are for a group whose request cannot be met.
local gaps = {}
for i = 1, #KEYS - NAMED_KEYS do
  local last_argument = NAMED_ARGUMENTS + 2 * i
  table.insert(gaps, {key = KEYS[NAMED_KEYS + i], group = ARGV[last_argument - 1], cause = ARGV[last_argument]})
end

-- Adds a withdrawing source's count of removed entries to another source's, if there is one. Checks compare the
-- sum over all sources, and would take a fall in it for entries that another program has removed.
local function hand_over_removed_count(count)
  for _, flat in ipairs(redis.call('XINFO', 'GROUPS', key)) do
    local group = record(flat)
    if reserved(group.name) then
      count_removed(read_notes(key, group.name), count)
      return
    end
  end
end

local notes = read_notes(key, source_group)
if notes.marker ~= seen_marker then
  return 0
end
local requests = read_requests(requests_key)[source_of(source_group)] or ''
if new_marker ~= '' and requests ~= answered_requests then
  return 0
end

-- Nothing can be appended before this script ends, so a group learns of a gap before it can read past it.
for _, gap in ipairs(gaps) do
  local group_exists = consumer_names(key, gap.group) ~= nil
  if group_exists then
    add_gap(gap.key, gap.cause)
  end
end
if requests ~= '' then
  write_requests(requests_key, source_of(source_group), nil)
end
if notes.exist then
  redis.call('XGROUP', 'DESTROY', key, source_group)
end

if new_marker == '' then
  if notes.removed ~= '0' then
    hand_over_removed_count(tonumber(notes.removed))
  end
  return 1
end

-- The reserved group reads nothing. It starts at the highest id, and check_and_trim.lua moves it.
redis.call('XGROUP', 'CREATE', key, source_group, HIGHEST_ID, 'MKSTREAM')
redis.call('XGROUP', 'CREATECONSUMER', key, source_group, new_marker)
-- These two notes are about the stream's entries, and stay true whatever the marker is.
if notes.again ~= '' then
  write_note(notes, 'again:' .. notes.again)
end
if notes.removed ~= '0' then
  write_note(notes, 'removed:' .. notes.removed)
end
if notes.exist then
  note_rewinding(read_notes(key, source_group))
end
-- If the reason for the reset is that Postgres has gone back, these may be the only copies.
for group_name, position in pairs(notes.beginnings) do
  write_note(notes, beginning_name(group_name, position))
end
return 1
