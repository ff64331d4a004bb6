-- Asks a stream's sources to send a group's events again. Returns 1 if it has moved the group to where those
-- events will begin, and otherwise 0. It uses notes.lua, groups.lua, requests.lua and progress.lua.
local key = KEYS[1]
local requests_key = KEYS[2]
local gap_key = KEYS[3] -- set by a relay that cannot send all that was asked for
local unfinished_key = KEYS[4]
local wanted_key = KEYS[5] -- the positions of the group's latest request, kept in case an operator accepts a gap
local group_name = ARGV[1]
local mode = ARGV[2] -- 'resend', 'expect' or 'accept_gap', like the Go functions that use this script
local wanted_json = ARGV[3] -- an object with a marker for each source; unused with 'accept_gap'

local has_gap = redis.call('EXISTS', gap_key) == 1
if mode == 'accept_gap' then
  if not has_gap then
    return 0
  end
  wanted_json = redis.call('GET', wanted_key) or '{}'
end
local wanted = cjson.decode(wanted_json)
local sources, group = read_sources_and_group(key, group_name)

-- Leaves a request for a source, in place of any earlier one of the group.
local function ask(source, is_precaution)
  local requests = {{
    group = group_name,
    after = wanted[source] or '',
    precaution = is_precaution,
    accepts_gap = mode == 'accept_gap',
  }}
  for _, request in ipairs(cjson.decode(read_requests(requests_key)[source] or '[]')) do
    if request.group ~= group_name then
      table.insert(requests, request)
    end
  end
  write_requests(requests_key, source, cjson.encode(requests))
end

-- Without its marker, a source can append nothing until its relay has answered the request.
local function remove_marker(notes)
  erase_note(notes, notes.marker)
  set_note(notes, 'floor', '')
  for _, mark in ipairs(notes.marks) do
    erase_note(notes, mark.name)
  end
end

-- Reports whether some source's entries go on from a later position than the group's database has reached.
local function stream_starts_too_late()
  local needed = '0-1'
  if group then
    needed = oldest_needed(key, group)
  end
  for source, notes in pairs(sources) do
    local reached = wanted[source] or ''
    local start = marker_below(notes, needed)
    if reached ~= '' and start ~= '' and before(position_of(reached), position_of(start)) then
      return true
    end
  end
  return false
end

-- A source that has no marker is about to refill from its floor. The request makes sure that this is early enough.
local function ask_sources_without_marker()
  local asked = sources_asked_by(requests_key, group_name)
  for source, reached in pairs(wanted) do
    local has_marker = sources[source] and sources[source].marker ~= ''
    if reached ~= '' and not has_marker and not asked[source] then
      ask(source, true)
      redis.call('SET', wanted_key, wanted_json)
    end
  end
end

if mode == 'expect' and has_gap then
  return 0
end
allow_when_full(key)
create_group(key, group_name, '0')
if mode == 'expect' and not stream_starts_too_late() then
  ask_sources_without_marker()
  return 0
end

-- Only other programs write this stream, so its entries are all that there is.
if next(sources) == nil and next(wanted) == nil then
  move_group(key, group_name, unfinished_key, '0')
  redis.call('DEL', gap_key, wanted_key)
  local stream = record(redis.call('XINFO', 'STREAM', key))
  local was_trimmed = (stream['entries-added'] or math.huge) > stream.length -- Redis 6.2 cannot rule it out
  if was_trimmed and mode ~= 'accept_gap' then
    redis.call('SET', gap_key, "The group's database has gone back. Entries that it lacks may have been trimmed, " ..
      'and no outbox feeds the stream that could send them again.')
  end
  return 1
end

-- The group skips the entries that are there, or it would get later events before the earlier ones.
move_group(key, group_name, unfinished_key, '$')
redis.call('DEL', gap_key)
redis.call('SET', wanted_key, wanted_json)
for source, notes in pairs(sources) do
  remove_marker(notes)
  ask(source, false)
end
for source in pairs(wanted) do
  if not sources[source] then
    ask(source, false)
  end
end
return 1
