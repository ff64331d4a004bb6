-- Renews the lease, acknowledges, and reads.
-- Returns {steps, entries, cursor, last delivered id if nothing is left, control}. If the session is over
-- it returns {}, or {1} if that is because the group had to go back.
-- An entry is {id, fields}, with its tries as a third if it was delivered before. One that is too
-- large for a page has its size in place of its fields.
local lease_ms, claim_ms, chores, claim_due = ARGV[5], tonumber(ARGV[6]), ARGV[7] == '1', ARGV[8] == '1'
local cursor, count, budget, known_revision = ARGV[9], tonumber(ARGV[10]), tonumber(ARGV[11]), tonumber(ARGV[12])
local idle_at = ARGV[13]
local FIRST_ACK, OVERSHOOT, ordered = 14, 16384, claim_ms == 0
local PENDING_PAGE = 1000

local steps = check()
if not steps then return {} end
if recover_dropped(key, group, unfinished) then
  let_go()
  return {1}
end
hold(steps + 1, lease_ms)

if #ARGV >= FIRST_ACK then
  redis.call('XACK', key, group, unpack(ARGV, FIRST_ACK))
  if redis.call('EXISTS', tries) == 1 then redis.call('HDEL', tries, unpack(ARGV, FIRST_ACK)) end
end

local told = redis.call('GET', control) or ''
local paused_at = told:match('^(%d+):true:')
if paused_at and tonumber(paused_at) >= known_revision then count = 0 end

-- Reading its empty history is how a consumer shows itself alive on 6.2 and 7.0.
local function show_alive(name)
  redis.call('XREADGROUP', 'GROUP', group, name, 'COUNT', 1, 'STREAMS', key, '18446744073709551615-0')
end

-- After the clock has been set back, Redis gives an idle time of 0 to whatever was last touched at a
-- time that is now in the future. Touching it again lets it age. If it was truly just touched, nothing changes.
local function restart_idle_times(name)
  show_alive(name)
  if ordered then return end -- only competitors go by the idle time of an entry
  local from = '-'
  repeat
    local page = redis.call('XPENDING', key, group, from, '+', PENDING_PAGE, name)
    for _, pending in ipairs(page) do
      local id, idle = pending[1], pending[3]
      -- XCLAIM would drop an entry that has been trimmed, before anyone has heard of that.
      if idle <= 0 and #fields_of(id) > 0 then redis.call('XCLAIM', key, group, name, 0, id, 'JUSTID') end
      from = '(' .. id
    end
  until #page < PENDING_PAGE
end

if chores then
  show_alive(consumer)
  for _, flat in ipairs(redis.call('XINFO', 'CONSUMERS', key, group)) do
    local other = record(flat)
    -- Deleting a consumer drops its pending entries, so it must have none.
    if other.pending == 0 and other.idle > tonumber(lease_ms) then
      redis.call('XGROUP', 'DELCONSUMER', key, group, other.name)
    elseif other.idle <= 0 and other.name ~= consumer then
      restart_idle_times(other.name)
    end
  end
  -- Competing consumers each have a lease of their own, which a crash leaves behind.
  local leases = ordered and {} or redis.call('HGETALL', owners)
  for i = 1, #leases, 2 do
    if tonumber(leases[i + 1]:match('@(%d+)')) < now_ms() then redis.call('HDEL', owners, leases[i]) end
  end
end

local entries = {}
local function has_room() return #entries < count and budget > 0 end
local function take(entry)
  local size = bytes(entry[2])
  if size > math.max(budget, 0) + OVERSHOOT then entry[2] = size end
  budget = budget - size
  table.insert(entries, entry)
  return size
end
local function inherit(id) return take({id, fields_of(id), redis.call('HGET', tries, id) or ''}) end

if ordered and count > 0 then
  -- Whatever is pending beyond the last entry received comes before anything new. A takeover
  -- and a lost reply are thus the same case.
  for _, pending in ipairs(redis.call('XPENDING', key, group, '(' .. cursor, '+', count)) do
    if not has_room() then break end
    if inherit(pending[1]) > 0 then redis.call('XCLAIM', key, group, consumer, 0, pending[1], 'JUSTID') end
  end
elseif count > 0 and (claim_due or cursor ~= '0-0') then
  -- Small pages, because whatever is claimed must be returned, however large.
  for _ = 1, 100 do
    local page = redis.call('XAUTOCLAIM', key, group, consumer, claim_ms, cursor, 'COUNT', math.min(count - #entries, 8), 'JUSTID')
    cursor = page[1]
    for _, id in ipairs(page[2]) do inherit(id) end
    for _, trimmed in ipairs(page[3] or {}) do inherit(trimmed) end
    if cursor == '0-0' or not has_room() then break end
  end
end

-- Pages start small, and grow as far as the last one's entries would fit, so that large entries
-- cannot overshoot the budget by much.
local exhausted, page_size, delivered = false, 1, nil
while has_room() and not exhausted do
  local wanted = math.min(page_size, count - #entries)
  local reply = redis.call('XREADGROUP', 'GROUP', group, consumer, 'COUNT', wanted, 'STREAMS', key, '>')
  local page = reply and reply[1][2] or {}
  local size = 1
  for _, entry in ipairs(page) do size, delivered = size + take(entry), entry[1] end
  exhausted, page_size = #page < wanted, math.min(page_size * 2, 16, math.max(math.floor(budget * #page / size), 1))
end
if ordered and #entries > 0 then cursor = entries[#entries][1] end

-- See recover_dropped. XINFO is the last resort, since it costs more with each group of the stream.
local pending = redis.call('XPENDING', key, group)
if pending[1] == 0 then
  redis.call('DEL', unfinished)
else
  local last = delivered or (redis.call('GET', unfinished) or ''):match('%S+$') or last_delivered(key, group)
  redis.call('SET', unfinished, integer(pending[1]) .. ' ' .. pending[2] .. ' ' .. last)
end
return {steps + 1, entries, cursor, exhausted and (delivered or idle_at ~= '' and idle_at or last_delivered(key, group)) or '', told}
