-- Begins a session, unless another holds the lease. It follows session.lua.
local lease_ms = tonumber(ARGV[5])
local REFUSED, GRANTED, GRANTED_AFTER_GOING_BACK = 0, 1, 2

-- The session finds its own lease, with no step taken, if the client has sent this call twice.
local holder = contest_lease(lease_ms)
if holder and holder ~= token .. ':0' then
  return REFUSED
end

allow_when_full(key)
create_group(key, group, '0')
local went_back = recover_dropped(key, group, unfinished_key)
redis.call('XGROUP', 'CREATECONSUMER', key, group, consumer)
hold_lease(0, lease_ms)
if went_back then
  return GRANTED_AFTER_GOING_BACK
end
return GRANTED
