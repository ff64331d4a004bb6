-- Returns the fields of a group's recovery hash, in the order below. One that is missing is ''.
local recovery_key = KEYS[1]

local reply = {}
-- HGET, because the relay's ACL has no HMGET.
for i, field in ipairs({'stop', 'stop_id', 'recovered_at', 'returned_at', 'shards'}) do
  reply[i] = redis.call('HGET', recovery_key, field) or ''
end
return reply
