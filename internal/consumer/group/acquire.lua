-- Begins a session, unless another holds the lease. Returns 2 if the group had to go back first.
local lease_ms = tonumber(ARGV[5])
local held = rival(lease_ms)
if held and held ~= token .. ':0' then return 0 end
allow_when_full(key)
create_group(key, group, '0')
local went_back = recover_dropped(key, group, unfinished)
redis.call('XGROUP', 'CREATECONSUMER', key, group, consumer)
hold(0, lease_ms)
return went_back and 2 or 1
