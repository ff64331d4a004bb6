-- Returns each source's id, followed by a marker up to which a group needs none of its events, or by '' if that is
-- not known. It changes nothing. It uses notes.lua, requests.lua and progress.lua.
local key = KEYS[1]
local requests_key = KEYS[2]
local gap_key = KEYS[3]
local group_name = ARGV[1]
local needed = ARGV[2] -- the id of the oldest entry that the group still needs

-- A group that has asked for events stands at the end of the stream, but has not had what is before it.
local asked = requests_of_group(requests_key, group_name)
local has_gap = redis.call('EXISTS', gap_key) == 1

local markers = {}
for source in pairs(asked) do
  markers[source] = ''
end
local sources = read_sources_and_group(key, group_name)
for source, notes in pairs(sources) do
  if has_gap or asked[source] then
    markers[source] = ''
  else
    markers[source] = marker_below(notes, needed)
  end
end

local reply = {}
for source, marker in pairs(markers) do
  table.insert(reply, source)
  table.insert(reply, marker)
end
return reply
