-- One step of a session: renews its lease, acknowledges entries, and reads. It follows session.lua, which names the
-- keys and the first four arguments.
--
-- Consumers are either ordered, with one owner to a shard, or competing, when all read the shard at once.
--
-- It returns {} if the session is over. It returns {1} if it is over because someone dropped pending entries, and the
-- group was set back to read them again. Otherwise it returns {steps, entries, cursor, wait_from, control, gap}:
--
--   steps      How many steps the session has taken. If Redis later has fewer, it has lost writes.
--   entries    Each is {id, fields}. One that was delivered before is {id, fields, tries}, where tries is its saved
--              history, or ''. One that is too large for the reply has its size in place of its fields.
--   wait_from  If nothing is left to read, the id after which to wait for new entries. Otherwise ''.
--   control    What an operator has told the group, as "REVISION:PAUSED:START".
--   gap        Which events the group lacks and cannot get, or ''. Nothing is read until an operator accepts that.
local lease_ms = tonumber(ARGV[5])
local claim_after_ms = tonumber(ARGV[6]) -- competitors take over an entry that has been idle so long; 0 if ordered
local upkeep = ARGV[7] == '1' -- whether to clear away what dead consumers have left
local claim_due = ARGV[8] == '1' -- whether a competing consumer is to begin a search for abandoned entries
local cursor = ARGV[9] -- if ordered, the last entry received; if competing, where that search goes on
local max_entries = tonumber(ARGV[10])
local bytes_left = tonumber(ARGV[11])
local known_revision = tonumber(ARGV[12]) -- that of the latest control which the consumer knows
local known_last_id = ARGV[13] -- the wait_from of an earlier step, or '' if entries may have come since
local history = ARGV[14] -- that of the consumer's database, or '' if it has none
local checkpoint = ARGV[15] -- the one that covers the acknowledgements, or '' if Redis has it already
local FIRST_ACK = 16 -- the remaining arguments are the ids of entries to acknowledge

local ordered = claim_after_ms == 0
local NO_ID, LAST_POSSIBLE_ID = '0-0', '18446744073709551615-0'
local OVERSHOOT_BYTES = 16384 -- how far an entry may go beyond bytes_left and still be returned whole
local PENDING_PAGE, CLAIM_PAGE, MAX_CLAIM_PAGES, MAX_READ_PAGE = 1000, 8, 100, 16

-- Stores the step's checkpoint, unless a competitor has stored a later one. Returns false if the shard is no longer
-- in the session's history: its database may then have lost what the session is about to acknowledge.
local function store_checkpoint()
  if history == '' then
    return true
  end
  local stored = redis.call('GET', checkpoint_key) or ''
  local stored_history, stored_number = stored:match('^(%S+) (%d+)')
  if stored_history ~= history then
    return false
  end
  local number = checkpoint:match('^%S+ (%d+)')
  if number and tonumber(number) > tonumber(stored_number) then
    redis.call('SET', checkpoint_key, checkpoint)
  end
  return true
end

local function acknowledge()
  if #ARGV < FIRST_ACK then
    return
  end
  redis.call('XACK', key, group, unpack(ARGV, FIRST_ACK))
  if redis.call('EXISTS', tries_key) == 1 then
    redis.call('HDEL', tries_key, unpack(ARGV, FIRST_ACK))
  end
end

-- A pause that is older than what the consumer knows has been lifted since: Redis has lost that write.
local function is_paused(control)
  local revision = control:match('^(%d+):true:')
  return revision ~= nil and tonumber(revision) >= known_revision
end

-- Upkeep

-- Sets a consumer's idle time to 0. On Redis 6.2 and 7.0 that takes a read of its history, here of an empty part.
local function show_alive(name)
  redis.call('XREADGROUP', 'GROUP', group, name, 'COUNT', 1, 'STREAMS', key, LAST_POSSIBLE_ID)
end

-- After its clock has been set back, Redis gives an idle time of 0 to whatever was last touched at a time that is now
-- in the future. Touching it again lets it age. If it was truly just touched, nothing changes.
local function restart_idle_times(name)
  show_alive(name)
  if ordered then
    return -- only competitors go by the idle time of an entry
  end
  local from = '-'
  repeat
    local page = redis.call('XPENDING', key, group, from, '+', PENDING_PAGE, name)
    for _, pending in ipairs(page) do
      local id = pending[1]
      local idle_ms = pending[3]
      -- XCLAIM would drop an entry that has been trimmed, before anyone has heard of that.
      if idle_ms <= 0 and #fields_of(id) > 0 then
        redis.call('XCLAIM', key, group, name, 0, id, 'JUSTID')
      end
      from = '(' .. id
    end
  until #page < PENDING_PAGE
end

local function delete_dead_consumers()
  for _, reply in ipairs(redis.call('XINFO', 'CONSUMERS', key, group)) do
    local other = record(reply)
    -- Deleting a consumer drops its pending entries, so it must have none.
    if other.pending == 0 and other.idle > lease_ms then
      redis.call('XGROUP', 'DELCONSUMER', key, group, other.name)
    elseif other.idle <= 0 and other.name ~= consumer then
      restart_idle_times(other.name)
    end
  end
end

-- Competing consumers each have a lease of their own, which a crash leaves behind. It is "TOKEN:STEPS@DEADLINE".
local function delete_expired_leases()
  local leases = redis.call('HGETALL', owners_key)
  for i = 1, #leases, 2 do
    local field = leases[i]
    local deadline = tonumber(leases[i + 1]:match('@(%d+)'))
    if deadline < now_ms() then
      redis.call('HDEL', owners_key, field)
    end
  end
end

-- Reading

local entries = {}
local last_foreign_id = nil -- of the last among them that another program wrote

local function has_room()
  return #entries < max_entries and bytes_left > 0
end

-- Adds an entry to the reply, and returns the size of its fields.
local function add_entry(entry)
  local size = bytes(entry[2])
  if size > 0 and is_foreign(entry[2]) then
    last_foreign_id = entry[1]
  end
  if size > math.max(bytes_left, 0) + OVERSHOOT_BYTES then
    entry[2] = size
  end
  bytes_left = bytes_left - size
  table.insert(entries, entry)
  return size
end

-- Adds an entry that was delivered before. Returns the size of its fields, which is 0 if it has been trimmed.
local function add_pending_entry(id)
  local fields = fields_of(id)
  local tries = redis.call('HGET', tries_key, id) or ''
  return add_entry({id, fields, tries})
end

-- For an ordered consumer, whatever is pending beyond the last entry that it received comes before anything new.
-- So a takeover from another consumer and a reply that was lost are the same case.
local function read_pending()
  for _, pending in ipairs(redis.call('XPENDING', key, group, '(' .. cursor, '+', max_entries)) do
    if not has_room() then
      return
    end
    local id = pending[1]
    local size = add_pending_entry(id)
    if size > 0 then -- XCLAIM would drop a trimmed entry, which has to stay pending until it has been reported
      redis.call('XCLAIM', key, group, consumer, 0, id, 'JUSTID')
    end
  end
end

-- A competing consumer takes over the entries that others have left idle. The pages are small, because whatever is
-- claimed must be returned, however large. The cursor is NO_ID again when the search has reached the end.
local function claim_abandoned()
  for _ = 1, MAX_CLAIM_PAGES do
    local count = math.min(max_entries - #entries, CLAIM_PAGE)
    local reply = redis.call('XAUTOCLAIM', key, group, consumer, claim_after_ms, cursor, 'COUNT', count, 'JUSTID')
    cursor = reply[1]
    local claimed_ids = reply[2]
    -- Redis has just dropped these from the pending list, so this is the one chance to report them.
    local trimmed_ids = reply[3] or {} -- Redis 6.2 does not list them apart
    for _, id in ipairs(claimed_ids) do
      add_pending_entry(id)
    end
    for _, id in ipairs(trimmed_ids) do
      add_pending_entry(id)
    end
    if cursor == NO_ID or not has_room() then
      return
    end
  end
end

-- Reads entries that the group has never had. Returns the id of the last, or nil, and whether none is left.
--
-- An entry's size is not known before it is read. So pages start small, and grow only as far as entries like the last
-- page's would fit. That keeps large entries from overshooting bytes_left by much.
local function read_new()
  local last_id = nil
  local page_size = 1
  while has_room() do
    local count = math.min(page_size, max_entries - #entries)
    local reply = redis.call('XREADGROUP', 'GROUP', group, consumer, 'COUNT', count, 'STREAMS', key, '>')
    local page = {}
    if reply then
      page = reply[1][2]
    end

    local page_bytes = 1 -- never 0, since it is a divisor
    for _, entry in ipairs(page) do
      page_bytes = page_bytes + add_entry(entry)
      last_id = entry[1]
    end
    if #page < count then
      return last_id, true
    end
    local would_fit = math.floor(bytes_left * #page / page_bytes)
    page_size = math.min(page_size * 2, MAX_READ_PAGE, math.max(would_fit, 1))
  end
  return last_id, false
end

-- Saves "COUNT OLDEST LAST-DELIVERED" of what is pending, by which recover_dropped notices that entries were dropped.
local function save_unfinished(last_new_id)
  local summary = redis.call('XPENDING', key, group)
  local count = summary[1]
  local oldest_id = summary[2]
  if count == 0 then
    redis.call('DEL', unfinished_key)
    return
  end

  local delivered_id = last_new_id
  if not delivered_id then
    local saved = redis.call('GET', unfinished_key) or ''
    delivered_id = saved:match('%S+$')
  end
  if not delivered_id then
    delivered_id = last_delivered(key, group) -- the last resort, since it costs more with each group of the stream
  end
  redis.call('SET', unfinished_key, integer(count) .. ' ' .. oldest_id .. ' ' .. delivered_id)
end

-- No relay can send another program's entry again. So if the group's database goes back, it matters whether the group
-- has read one since.
local function save_last_foreign()
  if not last_foreign_id then
    return
  end
  local saved_id = redis.call('GET', last_foreign_key) or NO_ID
  if before(saved_id, last_foreign_id) then
    redis.call('SET', last_foreign_key, last_foreign_id)
  end
end

-- Returns the id after which a consumer that has read everything is to wait for entries.
local function id_to_wait_from(last_new_id)
  if last_new_id then
    return last_new_id
  end
  if known_last_id ~= '' then
    return known_last_id
  end
  return last_delivered(key, group) or ''
end

-- The step itself

local steps = verify_session()
if not steps then
  return {}
end
local went_back = recover_dropped(key, group, unfinished_key)
if went_back then
  drop_lease()
  return {1}
end
local in_history = store_checkpoint()
if not in_history then
  drop_lease()
  return {}
end
steps = steps + 1
hold_lease(steps, lease_ms)

acknowledge()

local control = redis.call('GET', control_key) or ''
local gap = redis.call('GET', gap_key) or ''
if is_paused(control) or gap ~= '' then
  max_entries = 0
end

if upkeep then
  show_alive(consumer)
  delete_dead_consumers()
  if not ordered then
    delete_expired_leases()
  end
end

if max_entries > 0 then
  if ordered then
    read_pending()
  elseif claim_due or cursor ~= NO_ID then
    claim_abandoned()
  end
end
local last_new_id, none_left = read_new() -- it reads nothing while max_entries is 0
if ordered and #entries > 0 then
  cursor = entries[#entries][1]
end

save_unfinished(last_new_id)
save_last_foreign()

local wait_from = ''
if none_left then
  wait_from = id_to_wait_from(last_new_id)
end
return {steps, entries, cursor, wait_from, control, gap}
