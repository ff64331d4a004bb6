-- Asks a stream's sources to send a group's events again. The steps are at the end of the file. It returns one of:
--
--   {'unmoved'}               The group goes on where it is.
--   {'moved'}                 It has moved the group to where those events will begin.
--   {'more', reached, id...}  It has searched as far as the entry `reached`, and found these foreign entries. It has to
--                             be called again, with that id and with all that were found so far.
--
-- A foreign entry is one that another program wrote. No relay can send it again, so the group must not skip it.
--
-- It uses notes.lua, groups.lua, requests.lua, progress.lua, retired.lua, walk.lua and foreign.lua.
local key = KEYS[1]
local requests_key = KEYS[2]
local gap_key = KEYS[3] -- it exists while the group lacks events that it cannot get
local unfinished_key = KEYS[4]
local wanted_key = KEYS[5] -- the positions of the group's latest request, kept in case an operator accepts a gap
local skipped_key = KEYS[6] -- the id through which the group has skipped all but foreign entries
local last_foreign_key = KEYS[7] -- the id of the last foreign entry that the group has read
local retired_key = KEYS[8]
local record_key = KEYS[9]
local group_name = ARGV[1]
local mode = ARGV[2] -- named like the Go function that asks: see the constants in resend.go
local wanted_json = ARGV[3] -- an object with a marker for each source; unused with 'accept_gap'
local wanted_entry = ARGV[4] -- the group's database has all before this id; used only with 'resend'
local most_foreign = tonumber(ARGV[5]) -- how many foreign entries one script may keep for the group
local searched_through = ARGV[6] -- '' in the first call
local FIRST_FOREIGN = 7 -- the remaining arguments are the ids of the foreign entries that earlier calls found

local LOWEST_ID = '0-1'
local WENT_BACK = "The group's database has gone back. "

local is_expecting = mode == 'expect' or mode == 'expect_what_is_left'
-- In these modes the group's database is known to have all that the sources have cleaned up.
local database_has_cleaned_events = mode == 'expect_what_is_left' or mode == 'resend_unread'

local has_gap = redis.call('EXISTS', gap_key) == 1
if mode == 'accept_gap' then
  wanted_json = redis.call('GET', wanted_key) or '{}'
end
local wanted = cjson.decode(wanted_json)
local sources, group = read_sources_and_group(key, group_name)
local own_requests = requests_of_group(requests_key, group_name)

local retired = read_retired(retired_key)
for source in pairs(sources) do
  retired[source] = nil -- it has come back
end

-- The lowest id of an entry that the group needs.
local needed = LOWEST_ID
if mode == 'resend' and wanted_entry ~= '0-0' then
  needed = wanted_entry
elseif mode ~= 'resend' and group then
  needed = oldest_needed(key, group)
end

local function report_gap(cause)
  if mode ~= 'accept_gap' then
    add_gap(gap_key, cause)
  end
end

-- Requests

-- Leaves a request for a source, in place of any earlier one of the group.
local function ask(source, is_precaution)
  local earlier = own_requests[source]
  -- An earlier request that is still unanswered may be for a real loss, whose gap must not be hidden.
  local earlier_accepts_gap = earlier == nil or earlier.accepts_gap == true
  local requests = {{
    group = group_name,
    after = wanted[source] or '',
    precaution = is_precaution,
    accepts_gap = mode == 'accept_gap' or (database_has_cleaned_events and earlier_accepts_gap),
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

local function ask_all_sources()
  redis.call('SET', wanted_key, wanted_json)
  for source, notes in pairs(sources) do
    remove_marker(notes)
    ask(source, false)
  end
  if mode == 'resend_unread' then
    return -- the group has had all that any other source has sent
  end
  for source in pairs(wanted) do
    if not sources[source] and not retired[source] then
      ask(source, false)
    end
  end
end

-- A source that has no marker is about to refill from its floor. The request makes sure that this is early enough.
local function ask_sources_without_marker()
  for source, reached in pairs(wanted) do
    local has_marker = sources[source] and sources[source].marker ~= ''
    if reached ~= '' and not has_marker and not own_requests[source] and not retired[source] then
      ask(source, true)
      redis.call('SET', wanted_key, wanted_json)
    end
  end
end

-- Where the stream starts

local function is_earlier(marker, other_marker)
  return before(position_of(marker), position_of(other_marker))
end

-- Reports whether a source's events may go on from a later position than the group's database has reached.
local function source_starts_too_late(source, reached)
  local request = own_requests[source]
  if request then
    return request.after ~= '' and is_earlier(reached, request.after)
  end
  if not sources[source] then
    return false -- its entries were lost with its notes
  end
  local start = marker_below(sources[source], needed)
  if start ~= '' then
    return is_earlier(reached, start)
  end
  -- Another group's request erases what tells where the entries start. Any that are there may then be too late.
  return #redis.call('XRANGE', key, needed, '+', 'COUNT', 1) > 0
end

local function stream_starts_too_late()
  for source, reached in pairs(wanted) do
    if reached ~= '' and source_starts_too_late(source, reached) then
      return true
    end
  end
  return false
end

-- What no relay can send again. `stream` is the record of XINFO STREAM.

local function was_trimmed(stream)
  return (stream['entries-added'] or math.huge) > stream.length -- Redis 6.2 cannot rule it out
end

-- Only an entry that the group has read can have been trimmed, and only one from `needed` on is lacking.
local function may_lack_trimmed_foreign_entries(stream)
  local last_foreign = redis.call('GET', last_foreign_key)
  if mode ~= 'resend' or not last_foreign or before(last_foreign, needed) then
    return false
  end
  return was_trimmed(stream) and (stream.length == 0 or before(needed, stream['first-entry'][1]))
end

local function may_lack_events_of_retired(source, last)
  local reached = wanted[source]
  local has_passed_its_entries = before(last.last_entry, needed)
  if last.marker == '' then
    -- It was about to refill, so its entries were not all that it had.
    return reached ~= nil or not has_passed_its_entries
  end
  local has_reached_its_marker = reached ~= nil and reached ~= '' and not is_earlier(reached, last.marker)
  return not has_reached_its_marker and not has_passed_its_entries
end

local function has_entries_of_retired()
  for _, last in pairs(retired) do
    if not before(last.last_entry, needed) then
      return true
    end
  end
  return false
end

-- Searches the next part of the stream. Returns the ids of the foreign entries in it, and the id that it has reached.
local function search_for_foreign_entries(last_entry)
  local after = searched_through
  if after == '' then
    after = predecessor(needed)
  end
  local found = {}
  local reached = walk(key, after, last_entry, function(id, fields)
    if is_foreign(fields) then
      table.insert(found, id)
    end
  end)
  return found, reached
end

-- Makes the entries pending, as if a consumer had left them long ago. The group reads such entries before any new one.
local function keep_foreign_entries(ids, last_entry)
  if #ids == 0 then
    return
  end
  redis.call('SET', skipped_key, last_entry)
  for i = 1, math.min(#ids, most_foreign) do
    local claimed = redis.call('XCLAIM', key, group_name, 'recovery', 0, ids[i], 'TIME', 1, 'FORCE', 'JUSTID')
    if #claimed == 0 then
      report_gap(WENT_BACK .. 'Entries that other programs wrote were trimmed before it could read them again.')
    end
  end
  if #ids > most_foreign then
    report_gap(WENT_BACK .. 'It lacks more than ' .. most_foreign .. ' entries that other programs wrote, ' ..
      'and cannot get those after entry ' .. ids[most_foreign] .. '.')
  end
end

-- 1. See whether the group has to move at all.
local yields_to_gap = is_expecting or mode == 'resend_unread' -- accepting the gap will move the group
if (yields_to_gap and has_gap) or (mode == 'accept_gap' and not has_gap) then
  return {'unmoved'}
end
allow_when_full(key)
create_group(key, group_name, '0')
if is_expecting and not stream_starts_too_late() then
  ask_sources_without_marker()
  return {'unmoved'}
end
local stream = record(redis.call('XINFO', 'STREAM', key))

-- 2. If only other programs write this stream, its entries are all that there is.
if next(sources) == nil and next(wanted) == nil then
  move_group(key, group_name, unfinished_key, '0')
  redis.call('DEL', gap_key, wanted_key)
  if was_trimmed(stream) then
    report_gap(WENT_BACK .. 'Entries that it lacks may have been trimmed, ' ..
      'and no outbox feeds the stream that could send them again.')
  end
  return {'moved'}
end

-- 3. Find the foreign entries. The call that reaches the end also moves the group, so none is added in between.
local last_entry = stream['last-generated-id']
local found, reached = search_for_foreign_entries(last_entry)
local foreign_ids = {}
for i = FIRST_FOREIGN, #ARGV do
  table.insert(foreign_ids, ARGV[i])
end
for _, id in ipairs(found) do
  table.insert(foreign_ids, id)
end
if reached ~= last_entry and #foreign_ids <= most_foreign then
  return {'more', reached, unpack(found)}
end
-- In this mode the group only suspects that some entries are of lost transactions. It reads on, if a skip would lose
-- entries that no relay can send again.
if mode == 'resend_unread' and (#foreign_ids > most_foreign or has_entries_of_retired()) then
  return {'unmoved'}
end

-- 4. Skip the sources' entries, or the group would get later events before the earlier ones, and ask for them again.
-- The group's record goes, because it would vouch for the skipped entries as read.
move_group(key, group_name, unfinished_key, '$')
redis.call('DEL', gap_key, record_key)
ask_all_sources()

-- 5. Stop the group if it lacks what nobody can send, and keep for it the foreign entries that are left.
if may_lack_trimmed_foreign_entries(stream) then
  report_gap(WENT_BACK .. 'It may lack entries that other programs wrote, which have been trimmed.')
end
for source, last in pairs(retired) do
  if mode ~= 'resend_unread' and may_lack_events_of_retired(source, last) then
    report_gap(retirement_gap(source))
  end
end
keep_foreign_entries(foreign_ids, last_entry)
return {'moved'}
