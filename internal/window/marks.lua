-- A mark ties a position in the source's log to an entry id: "the marker stood here when this was the last
-- entry". Marks tell how far the floor may rise once entries are trimmed, and how far the marker must go back
-- once entries are lost. These functions keep the list notes.marks and the notes in Redis in step.

local MAX_MARKS = 8

-- Returns nil if there is none.
local function newest_mark(notes)
  return notes.marks[#notes.marks]
end

-- Marks the present marker at the stream's last entry, unless that entry has a mark.
local function add_mark(notes, last_entry)
  local newest = newest_mark(notes)
  if newest and newest.entry == last_entry then
    return
  end
  local mark = {name = mark_name(last_entry, notes.marker), entry = last_entry, marker = notes.marker}
  table.insert(notes.marks, mark)
  write_note(notes, mark.name)
end

local function remove_mark(notes, index)
  local mark = table.remove(notes.marks, index)
  erase_note(notes, mark.name)
end

-- Removes the marks at or after an entry id.
local function remove_marks_from(notes, entry)
  while newest_mark(notes) and not before(newest_mark(notes).entry, entry) do
    remove_mark(notes, #notes.marks)
  end
end

-- Raises the floor to the last mark before an entry id, and removes the marks that the floor has reached.
local function raise_floor(notes, entry)
  local floor = notes.floor
  while notes.marks[1] and before(notes.marks[1].entry, entry) do
    floor = notes.marks[1].marker
    remove_mark(notes, 1)
  end
  set_note(notes, 'floor', floor)
end

-- When a mark was made, in Unix milliseconds. Its entry id usually tells. But once another program has added an
-- entry that is dated in the future, all later ids are too. The time then comes from the marker, which ends in a
-- UUIDv7, whose first two parts are the time at which its batch was sequenced.
local function mark_time(mark, now)
  local entry_time = tonumber(mark.entry:match('%d+'))
  if entry_time <= now then
    return entry_time
  end
  local high_bits, low_bits = mark.marker:match(':(%x+)%-(%x+)%-[^:]+$')
  return tonumber(high_bits, 16) * 65536 + tonumber(low_bits, 16)
end

-- If there are too many marks, removes the one whose neighbours are closest in time. That keeps the oldest and
-- the newest, and spreads the rest evenly.
local function thin_marks(notes, now)
  local marks = notes.marks
  if #marks <= MAX_MARKS then
    return
  end
  local function gap_without(i)
    return mark_time(marks[i + 1], now) - mark_time(marks[i - 1], now)
  end
  local least_useful = 2
  for i = 3, #marks - 1 do
    if gap_without(i) < gap_without(least_useful) then
      least_useful = i
    end
  end
  remove_mark(notes, least_useful)
end
