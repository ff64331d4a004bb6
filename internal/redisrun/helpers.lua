-- Functions that the scripts of several packages share.

-- Turns a flat list of names and values, such as an XINFO reply or an entry's fields, into a table.
local function record(flat)
  local fields = {}
  for i = 1, #flat, 2 do
    fields[flat[i]] = flat[i + 1]
  end
  return fields
end

-- Prints a whole number in full. Lua would use an exponent for a large one.
local function integer(n)
  return string.format('%.0f', n)
end

local function now_ms()
  local time = redis.call('TIME') -- seconds and microseconds
  return time[1] * 1000 + math.floor(time[2] / 1000)
end

-- The total length of a list of strings.
local function bytes(fields)
  local sum = 0
  for i = 1, #fields do
    sum = sum + #fields[i]
  end
  return sum
end

-- Entry ids, "MILLISECONDS-SEQUENCE", stay text, because their 64-bit parts do not fit in a Lua number.

-- Reports whether the entry id a comes before b.
local function before(a, b)
  local a_part, a_sequence = a:match('(%d+)-(%d+)')
  local b_part, b_sequence = b:match('(%d+)-(%d+)')
  if a_part == b_part then
    a_part = a_sequence
    b_part = b_sequence
  end
  -- Neither has leading zeros, so the shorter number is the smaller.
  if #a_part ~= #b_part then
    return #a_part < #b_part
  end
  return a_part < b_part
end

-- A Lua number is exact up to this many digits.
local EXACT_DIGITS = 14

-- The lowest id after this one. If the sequence is too large to add to, it returns the same id, which errs
-- towards keeping an entry.
local function successor(id)
  local ms, sequence = id:match('(%d+)-(%d+)')
  if #sequence > EXACT_DIGITS then
    return id
  end
  return ms .. '-' .. integer(sequence + 1)
end

-- The highest id before this one. If the sequence is too large to subtract from, it returns an earlier id.
local function predecessor(id)
  local ms, sequence = id:match('(%d+)-(%d+)')
  if sequence == '0' or #sequence > EXACT_DIGITS then
    return integer(math.max(ms - 1, 0)) .. '-18446744073709551615'
  end
  return ms .. '-' .. integer(sequence - 1)
end

-- Reports whether a group is one of those in which sources keep their markers. Such a group reads nothing.
local function reserved(group)
  return group:sub(1, 9) == 'tailpost:'
end

-- The names of a group's consumers, or nil if the key or the group is missing.
local function consumer_names(key, group)
  local consumers = redis.pcall('XINFO', 'CONSUMERS', key, group)
  if consumers.err then
    if consumers.err:find('NOGROUP') or consumers.err:find('no such key') then
      return nil
    end
    redis.call('XINFO', 'CONSUMERS', key, group) -- fails again, and ends the script with Redis's own error
  end
  local names = {}
  for i, consumer in ipairs(consumers) do
    names[i] = consumer[2] -- the reply starts with 'name', NAME
  end
  return names
end

-- Creates a group, and its stream, unless they exist.
local function create_group(key, group, start)
  local reply = redis.pcall('XGROUP', 'CREATE', key, group, start, 'MKSTREAM')
  if reply.err and not reply.err:find('BUSYGROUP') then
    redis.call('XGROUP', 'CREATE', key, group, start, 'MKSTREAM') -- fails again, with Redis's own error
  end
end

-- Lets the script's later writes through even if Redis is out of memory. A full Redis refuses a script only
-- at its first write, and never refuses a deletion. So this deletes an id that cannot exist.
local function allow_when_full(stream)
  redis.call('XDEL', stream, '0-0')
end

-- The id of the last entry that a group has read, or nil if there is no such group.
local function last_delivered(key, group)
  for _, flat in ipairs(redis.call('XINFO', 'GROUPS', key)) do
    if flat[2] == group then -- the reply starts with 'name', NAME
      return record(flat)['last-delivered-id']
    end
  end
end

-- Reports whether fewer of a group's entries are pending than should be. If so, it also returns the entry from which
-- the group must read again, unless the count is merely out of date. It changes nothing.
--
-- Deleting a consumer drops its pending entries, which afterwards looks as if they had been acknowledged. So the
-- consumer kit keeps "COUNT OLDEST LAST-DELIVERED" in unfinished_key, to say what should be pending.
local function find_dropped(key, group, unfinished_key)
  local unfinished = redis.call('GET', unfinished_key) or ''
  local expected_count, oldest, delivered = unfinished:match('(%d+) (%S+) (%S+)')
  if not expected_count then
    return false
  end
  local pending_count = redis.pcall('XPENDING', key, group)[1] -- nil if the group is missing
  if not pending_count or pending_count >= tonumber(expected_count) then
    return false
  end
  if last_delivered(key, group) ~= delivered then
    return true, nil -- something other than the kit has read or moved the group since
  end
  return true, oldest
end

-- Makes a group read its pending entries again if they were dropped, and reports whether it did. Its consumers then
-- start afresh.
local function recover_dropped(key, group, unfinished_key)
  local are_too_few, oldest = find_dropped(key, group, unfinished_key)
  if are_too_few then
    redis.call('DEL', unfinished_key)
  end
  if not oldest then
    return false
  end
  for _, name in ipairs(consumer_names(key, group)) do
    redis.call('XGROUP', 'DELCONSUMER', key, group, name)
  end
  redis.call('XGROUP', 'SETID', key, group, predecessor(oldest))
  return true
end
