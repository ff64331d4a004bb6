-- This is put before each script of a session. They all take these keys, and begin with these four arguments.
local key = KEYS[1] -- the shard's stream
local lease_field = KEYS[2] -- not a key but a field of owners_key; it is passed as a key to get the namespace
local tries_key = KEYS[3] -- a hash from a pending entry's id to its failures
local owners_key = KEYS[4] -- a hash of leases; it has no TTL, which would make a full Redis evict it first
local control_key = KEYS[5] -- the operator's latest order, as "REVISION:PAUSED:START"
local unfinished_key = KEYS[6] -- a summary of what is pending; see recover_dropped among the helpers
local checkpoint_key = KEYS[7] -- "HISTORY NUMBER …", of the checkpoint that the last acknowledgements followed
local gap_key = KEYS[8] -- it exists while the group lacks events that no relay can send again
local last_foreign_key = KEYS[9] -- the id of the last entry of another program that the group has read
local group = ARGV[1]
local consumer = ARGV[2]
local token = ARGV[3] -- random, and new for each session
local confirmed_steps = tonumber(ARGV[4]) -- how many steps the session has had an answer to

-- A lease is "TOKEN:STEPS@DEADLINE". Its "TOKEN:STEPS" part is called its holder.

-- Returns the lease's holder and deadline, or nil if there is no lease or it has run out.
local function read_lease()
  local lease = redis.call('HGET', owners_key, lease_field) or ''
  local holder, deadline = lease:match('(.*)@(%d+)')
  if not holder or tonumber(deadline) <= now_ms() then
    return nil
  end
  return holder, tonumber(deadline)
end

local function write_lease(holder, lease_ms)
  redis.call('HSET', owners_key, lease_field, holder .. '@' .. integer(now_ms() + lease_ms))
end

-- Returns the lease's holder, or nil, to a consumer that wants the shard.
--
-- A deadline that is more than a lease away was set before Redis's clock went back. This brings it forward, so that
-- the lease runs out in the usual time unless its owner renews it.
local function contest_lease(lease_ms)
  local holder, deadline = read_lease()
  if holder and deadline > now_ms() + lease_ms then
    allow_when_full(key)
    write_lease(holder, lease_ms)
  end
  return holder
end

local function hold_lease(steps, lease_ms)
  write_lease(token .. ':' .. integer(steps), lease_ms)
end

local function drop_lease()
  redis.call('HDEL', owners_key, lease_field)
end

-- Returns how many steps the session has taken, or nil if it is over. This is the fence: a script calls it before it
-- touches any entry. It also lets the script's later writes through in a full Redis.
--
-- A session is over if its lease has run out or is another's. It is ended here if Redis has lost data, because an
-- entry id that the session holds may then name another entry.
local function verify_session()
  local holder = read_lease() or ''
  local holder_token, steps = holder:match('(.*):(%d+)')
  if holder_token ~= token then
    return nil
  end
  allow_when_full(key)

  steps = tonumber(steps)
  if steps < confirmed_steps then
    -- Redis has gone back to a snapshot or a replica.
    drop_lease()
    return nil
  end
  -- This answers 0 if the consumer exists. Any other answer means that it, the group or the stream was lost.
  local created = redis.pcall('XGROUP', 'CREATECONSUMER', key, group, consumer)
  if created ~= 0 then
    drop_lease()
    return nil
  end
  return steps
end

-- Returns an entry's fields, which are empty if someone has trimmed it.
local function fields_of(id)
  local entry = redis.call('XRANGE', key, id, id)[1]
  if not entry then
    return {}
  end
  return entry[2]
end
