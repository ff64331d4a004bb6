-- Functions on how far a group has got in its sources' logs, and on its requests to have events sent again.
-- They use notes.lua and requests.lua.

-- Returns the notes of each source that has any, by its id, and the record of XINFO GROUPS of the named group or nil.
local function read_sources_and_group(key, group_name)
  local sources = {}
  local named_group = nil
  if redis.call('EXISTS', key) == 0 then
    return sources, named_group
  end
  for _, flat in ipairs(redis.call('XINFO', 'GROUPS', key)) do
    local group = record(flat)
    if reserved(group.name) then
      sources[source_of(group.name)] = read_notes(key, group.name)
    elseif group.name == group_name then
      named_group = group
    end
  end
  return sources, named_group
end

-- Returns a marker up to which all of a source's events are in entries before the id `needed`, or '' if none is known.
local function marker_below(notes, needed)
  if notes.marker == '' then
    return ''
  end
  -- The marks often spare the look at an entry, which may be megabytes.
  local newest = notes.marks[#notes.marks]
  local may_have_passed_all = not newest or before(newest.entry, needed)
  if may_have_passed_all and #redis.call('XRANGE', notes.key, needed, '+', 'COUNT', 1) == 0 then
    return notes.marker
  end

  local below = notes.floor
  for _, mark in ipairs(notes.marks) do
    if before(mark.entry, needed) then
      below = mark.marker
    end
  end
  return below
end

-- Returns the group's requests that have yet to be answered, by the source's id.
local function requests_of_group(requests_key, group_name)
  local asked = {}
  for source, text in pairs(read_requests(requests_key)) do
    for _, request in ipairs(cjson.decode(text)) do
      if request.group == group_name then
        asked[source] = request
      end
    end
  end
  return asked
end

-- Moves a group to just after an id. It deletes the group's consumers, which drops their pending entries and ends
-- their sessions.
local function move_group(key, group_name, unfinished_key, id)
  redis.call('DEL', unfinished_key)
  for _, name in ipairs(consumer_names(key, group_name)) do
    redis.call('XGROUP', 'DELCONSUMER', key, group_name, name)
  end
  redis.call('XGROUP', 'SETID', key, group_name, id)
end
