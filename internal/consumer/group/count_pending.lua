-- Returns how many entries of a shard a group has read and not acknowledged. A group that does not exist has none.
local key = KEYS[1]
local group = ARGV[1]

local summary = redis.pcall('XPENDING', key, group)
if not summary.err then
  return summary[1]
end
if summary.err:find('NOGROUP', 1, true) then
  return 0
end
return summary
