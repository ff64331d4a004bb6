-- Every script of a session takes the same keys and begins with the same arguments.
local key, lease, tries = KEYS[1], KEYS[2], KEYS[3]
local group, consumer, token, confirmed = ARGV[1], ARGV[2], ARGV[3], tonumber(ARGV[4])

-- The lease is "TOKEN:STEPS". Fewer steps than the owner has seen mean that Redis went back, and
-- a consumer that has to be created means that it lost the stream. Either way, an id that the owner
-- holds may by now name another entry. Returns the steps, or nil if the session is over.
local function check()
  local holder, steps = (redis.call('GET', lease) or ''):match('(.*):(%d+)')
  if holder ~= token or tonumber(steps) < confirmed then return nil end
  allow_when_full(key)
  if redis.pcall('XGROUP', 'CREATECONSUMER', key, group, consumer) ~= 0 then
    redis.call('DEL', lease)
    return nil
  end
  return tonumber(steps)
end

-- An entry's fields: none if someone has trimmed it.
local function fields_of(id)
  local found = redis.call('XRANGE', key, id, id)[1]
  return found and found[2] or {}
end

local function is_mine(id) return #redis.call('XPENDING', key, group, id, id, 1, consumer) > 0 end
