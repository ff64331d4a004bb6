-- Starts a source's notes afresh at a new marker, provided that the marker is still the one that the caller saw.
-- Returns 1 if it was, and otherwise 0. It uses notes.lua.
local key = KEYS[1]
local source_group = ARGV[1] -- the source's reserved group, which has its notes
local seen_marker = ARGV[2] -- '' if the caller saw none
local new_marker = ARGV[3] -- '' withdraws the source from the stream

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
return 1
