-- Returns 1 if someone holds the shard's lease, and 0 if not. It follows session.lua.
local lease_ms = tonumber(ARGV[5])

local holder = contest_lease(lease_ms)
if holder then
  return 1
end
return 0
