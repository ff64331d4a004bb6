-- The ways to trim a stream. In all of them, needed_from is the oldest entry id that some group still needs.

-- Removes the acknowledged entries that are older than keep_ms, and returns how many it removed.
local function trim_old(notes, needed_from, keep_ms, now)
  if keep_ms == 0 then
    return redis.call('XTRIM', notes.key, 'MINID', needed_from)
  end

  local cutoff = now - keep_ms
  local keep_from = integer(math.max(cutoff, 0)) .. '-0'
  -- An entry whose id lies in the future would never look old. It is old if a mark at or after it is.
  for _, mark in ipairs(notes.marks) do
    if mark_time(mark, now) < cutoff and before(keep_from, mark.entry) then
      keep_from = successor(mark.entry)
    end
  end
  if before(needed_from, keep_from) then
    keep_from = needed_from
  end
  return redis.call('XTRIM', notes.key, 'MINID', keep_from)
end

-- Removes up to `count` of the oldest acknowledged entries, however young they are.
local function trim_acknowledged(key, needed_from, count)
  -- Redis keeps entries in nodes, by default of 100. With '~' it drops whole nodes without reading them.
  local remaining = count - redis.call('XTRIM', key, 'MINID', '~', needed_from, 'LIMIT', integer(count))
  local none_acknowledged = needed_from == '0-0' or needed_from == '0-1'
  if remaining <= 0 or none_acknowledged then
    return
  end
  -- What remains is part of one node. It is read, to learn the id at which to cut.
  local entries = redis.call('XRANGE', key, '-', '(' .. needed_from, 'COUNT', integer(math.min(remaining, 100)))
  if #entries > 0 then
    local last_id = entries[#entries][1]
    redis.call('XTRIM', key, 'MINID', successor(last_id))
  end
end

-- Tries to make room for limit.wanted more entries in a stream of the given length. Unless limit.drops_oldest is
-- set, only acknowledged entries go. needed_from is nil if the stream has no group: nothing is acknowledged then.
local function make_room(key, length, needed_from, limit)
  local fitting_length = limit.max_len - limit.wanted
  if limit.drops_oldest then
    redis.call('XTRIM', key, 'MAXLEN', integer(math.max(fitting_length, 0)))
    return
  end
  -- A full stream frees at least a tenth of its limit, so as not to be full again at once.
  local target_length = math.min(fitting_length, math.ceil(limit.max_len * 0.9))
  local excess = math.min(length - target_length, length)
  if needed_from and excess > 0 then
    trim_acknowledged(key, needed_from, excess)
  end
end

-- Trims by age, and then for room if the stream is still too long. Returns the new length.
local function trim(notes, length, needed_from, limit, now)
  if needed_from and length > 0 then
    length = length - trim_old(notes, needed_from, limit.keep_ms, now)
  end
  if length + limit.wanted <= limit.max_len then
    return length
  end
  make_room(notes.key, length, needed_from, limit)
  return redis.call('XLEN', notes.key)
end
