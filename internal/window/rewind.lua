-- Moves a source's marker back to a target, and into the target's era, so that the relay sends the later events
-- again and Redis refuses any append of the old era. Returns 1, or 0 if the marker is not of the old era: the
-- relay already takes such a marker for none, so it is left alone. It uses notes.lua.
--
-- A marker is "at:ERA:BATCH:ID:TOKEN": see wire.Marker.
local key = KEYS[1]
local source_group = ARGV[1] -- the source's reserved group, which has its notes
local old_era_marker = ARGV[2] -- any marker of the old era
local target = ARGV[3] -- a marker of the new era
local new_group = ARGV[4] -- a group to create, or ''

local ERA_PREFIX = '^at:[^:]+'

local function era_of(marker)
  return marker:match(ERA_PREFIX)
end

local function is_before_target(marker)
  return before(position_of(marker), position_of(target))
end

local function in_new_era(marker)
  local moved = marker:gsub(ERA_PREFIX, era_of(target))
  return moved
end

-- The new group starts after the last entry, which is exactly where the repeated events will begin.
if new_group ~= '' then
  create_group(key, new_group, '$')
end

local notes = read_notes(key, source_group)
if era_of(notes.marker) ~= era_of(old_era_marker) then
  return 0
end

-- Marks and a floor before the target are still true, and only change their era. The others go.
for _, mark in ipairs(notes.marks) do
  erase_note(notes, mark.name)
  if is_before_target(mark.marker) then
    write_note(notes, mark_name(mark.entry, in_new_era(mark.marker)))
  end
end
if notes.floor ~= '' and is_before_target(notes.floor) then
  set_note(notes, 'floor', in_new_era(notes.floor))
else
  set_note(notes, 'floor', '')
end

note_rewinding(notes)

-- A marker that has not reached the target keeps its position. Moving it forward would skip events.
erase_note(notes, notes.marker)
if is_before_target(notes.marker) then
  write_note(notes, in_new_era(notes.marker))
else
  write_note(notes, target)
end
return 1
