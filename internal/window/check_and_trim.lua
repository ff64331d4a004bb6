-- Checks the marker, restores controls and lost groups, looks for removals, trims, and works out the floor.
-- Returns the marker and, if that is the expected one: length, floor, slowest group, a group that had
-- to go back, all groups. While a stretch has to be cleared, it returns the marker and that.
local key, own, expected, since = KEYS[1], ARGV[1], ARGV[2], ARGV[3]
local keep_ms, max_len, wanted, drop = tonumber(ARGV[4]), tonumber(ARGV[5]), tonumber(ARGV[6]), ARGV[7] == '1'
local appended, cleared, controls = tonumber(ARGV[8]), ARGV[9] == '1', tonumber(ARGV[10])
-- Each further key has an argument: first the controls, then the groups that Postgres has recorded.
local function argument_of(i) return ARGV[i + 9] end
local MAX_MARKS = 8

local notes = read_notes(key, own)
if notes.marker == '' or notes.marker ~= expected then return {notes.marker} end
if cleared then set_note(key, own, notes, 'again', '') end
if notes.again ~= '' then return {expected, notes.again:match('(.*):(.*)')} end
local marks, now_is = notes.marks, now_ms()
local moved = expected ~= (#marks > 0 and marks[#marks].marker or notes.floor)

for i = 2, controls + 1 do write_control(KEYS[i], argument_of(i)) end
local went_back = ''
for i = controls + 2, #KEYS do
  if recover_dropped(key, argument_of(i), KEYS[i]) then went_back = argument_of(i) end
end

-- Groups. Everything below `bound` has been acknowledged by all of them.
local names, present, bound, slowest, removed_by_peers = {}, {}, nil, '', 0
local all_counted, own_place = true, nil
local function count_in(name, oldest)
  table.insert(names, name)
  present[name] = true
  if not bound or before(oldest, bound) then bound, slowest = oldest, name end
end
for _, flat in ipairs(redis.call('XINFO', 'GROUPS', key)) do
  if not reserved(flat[2]) then
    count_in(flat[2], oldest_needed(key, record(flat)))
  elseif flat[2] == own then
    own_place = record(flat)['last-delivered-id']
  else
    local peer = read_notes(key, flat[2])
    removed_by_peers = removed_by_peers + peer.removed
    -- A source that makes no checks, as under on-full trim, does not count what it removes.
    if peer.check == '' then all_counted = false end
  end
end
for i = controls + 2, #KEYS do
  local name = argument_of(i)
  if not notes.groups[name] then
    write_note(key, own, 'group:' .. name)
    if not present[name] then
      create_group(key, name, '0')
      count_in(name, '0-0')
    end
  end
  notes.groups[name] = nil
end
for forgotten in pairs(notes.groups) do erase_note(key, own, 'group:' .. forgotten) end

-- Removals. The marker goes back to the last mark that was safe, which is a loss like any other.
local last = read_check(notes.check)
if not moved then appended = 0 end -- the call is a repeat
local now = look(key, last, appended, notes.removed + removed_by_peers)
if last and all_counted and bound and not drop and lost_since(last, now) then
  while #marks > 0 and not before(marks[#marks].entry, last.needed) do erase_note(key, own, table.remove(marks).name) end
  local safe = marks[#marks] or {entry = '0-0', marker = notes.floor}
  if safe.marker ~= expected then
    erase_note(key, own, expected)
    if safe.marker ~= '' then write_note(key, own, safe.marker) end
    set_note(key, own, notes, 'check', 'none')
    if before(safe.entry, now.top) then set_note(key, own, notes, 'again', safe.entry .. ':' .. now.top) end
    return {safe.marker}
  end
end

-- When a mark was made. Entry ids do not tell if another writer has dated one in the future.
local function dated(mark)
  local ms, high, low = tonumber(mark.entry:match('%d+')), mark.marker:match(':(%x+)%-(%x+)%-[^:]+$')
  return ms <= now_is and ms or tonumber(high, 16) * 65536 + tonumber(low, 16)
end

-- Trimming. A full stream gives up a tenth more than it must, so as not to be full again at once.
local length = now.length
if bound and length > 0 then
  local aged = integer(math.max(now_is - keep_ms, 0)) .. '-0'
  for _, mark in ipairs(marks) do
    if dated(mark) < now_is - keep_ms and before(aged, mark.entry) then aged = successor(mark.entry) end
  end
  length = length - redis.call('XTRIM', key, 'MINID', (keep_ms == 0 or before(bound, aged)) and bound or aged)
end
if length + wanted > max_len then
  local excess = math.min(length - math.min(max_len - wanted, math.ceil(max_len * 0.9)), length)
  if drop then
    redis.call('XTRIM', key, 'MAXLEN', integer(math.max(max_len - wanted, 0)))
  elseif bound and excess > 0 then
    -- Whole nodes go without being read. Only the rest, part of one node, is looked at.
    excess = excess - redis.call('XTRIM', key, 'MINID', '~', bound, 'LIMIT', integer(excess))
    if excess > 0 and bound ~= '0-0' and bound ~= '0-1' then
      local rest = redis.call('XRANGE', key, '-', '(' .. bound, 'COUNT', integer(math.min(excess, 100)))
      if #rest > 0 then redis.call('XTRIM', key, 'MINID', successor(rest[#rest][1])) end
    end
  end
  length = redis.call('XLEN', key)
end
if length < now.length then
  count_removed(key, own, notes, now.length - length)
  now = look(key, last, appended, notes.removed + removed_by_peers)
end
find_needed(key, now, bound or '0-0')
set_note(key, own, notes, 'check', drop and '' or check_text(now))

-- An entry that was acknowledged and deleted between two checks looks like one that was deleted unread.
-- But XACKDEL ACKED and its like delete only what every group has passed, this source's own included.
-- So that group stays behind what the next check must still find, and such a command is never a loss.
local place = drop and HIGHEST_ID or predecessor(now.needed)
if place ~= own_place then
  allow_when_full(key)
  redis.call('XGROUP', 'SETID', key, own, place)
end

-- The floor. Marks tie positions to entry ids, and being in the stream they share its fate.
if moved and not (#marks > 0 and marks[#marks].entry == now.top) then
  table.insert(marks, {name = 'mark:' .. now.top .. ':' .. expected, entry = now.top, marker = expected})
  write_note(key, own, marks[#marks].name)
end
local floor = notes.floor
-- Unless removals have been looked for, an entry that is gone may still be needed.
local function acknowledged(mark) return drop or bound and before(mark.entry, (all_counted and last) and now.needed or bound) end
while #marks > 0 and acknowledged(marks[1]) and before(marks[1].entry, now.first) do
  floor = marks[1].marker
  erase_note(key, own, table.remove(marks, 1).name)
end
set_note(key, own, notes, 'floor', floor)

-- Give up the mark whose neighbours are closest in time, which keeps the rest evenly spread.
if #marks > MAX_MARKS then
  local function gap(i) return dated(marks[i + 1]) - dated(marks[i - 1]) end
  local least = 2
  for i = 3, #marks - 1 do
    if gap(i) < gap(least) then least = i end
  end
  erase_note(key, own, marks[least].name)
end
set_note(key, own, notes, 'since', since)

local reply = {expected, integer(length), floor, slowest, went_back}
for _, name in ipairs(names) do table.insert(reply, name) end
return reply
