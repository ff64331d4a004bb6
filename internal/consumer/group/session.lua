-- Every script of a session takes the same keys and begins with the same arguments.
-- Leases are the fields of the hash `owners`. It has no TTL, which would make it the first key that a
-- full Redis evicts. `lease` names this session's field, and is passed as a key to get the namespace.
local key, lease, tries, owners, control, unfinished = unpack(KEYS)
local group, consumer, token, confirmed = ARGV[1], ARGV[2], ARGV[3], tonumber(ARGV[4])

-- A lease is "TOKEN:STEPS@DEADLINE". Returns "TOKEN:STEPS" and the deadline, or nil if it has run out.
local function holder()
  local held, deadline = (redis.call('HGET', owners, lease) or ''):match('(.*)@(%d+)')
  if not held or tonumber(deadline) <= now_ms() then return nil end
  return held, tonumber(deadline)
end

local function write_lease(held, lease_ms)
  redis.call('HSET', owners, lease, held .. '@' .. integer(now_ms() + lease_ms))
end

-- Is holder for a consumer that wants the shard. A deadline that is more than a lease away was set before
-- the clock went back. It is brought forward, so that the lease runs out unless its owner renews it.
local function rival(lease_ms)
  local held, deadline = holder()
  if held and deadline > now_ms() + lease_ms then
    allow_when_full(key)
    write_lease(held, lease_ms)
  end
  return held
end

local function hold(steps, lease_ms) write_lease(token .. ':' .. integer(steps), lease_ms) end

local function let_go() redis.call('HDEL', owners, lease) end

-- Fewer steps than the owner has seen mean that Redis went back, and a consumer that has to be
-- created means that it lost the stream. Either way, an id that the owner holds may by now name
-- another entry. Returns the steps, or nil if the session is over.
local function check()
  local held_by, steps = (holder() or ''):match('(.*):(%d+)')
  if held_by ~= token then return nil end
  allow_when_full(key)
  if tonumber(steps) < confirmed or redis.pcall('XGROUP', 'CREATECONSUMER', key, group, consumer) ~= 0 then
    let_go()
    return nil
  end
  return tonumber(steps)
end

-- An entry's fields: none if someone has trimmed it.
local function fields_of(id)
  local found = redis.call('XRANGE', key, id, id)[1]
  return found and found[2] or {}
end
