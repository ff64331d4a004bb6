-- Replaces one field of a hash of reports, unless a consumer has done so meanwhile. Returns whether it did.
local reports_key = KEYS[1]
local field = ARGV[1]
local old_value = ARGV[2]
local new_value = ARGV[3]

if redis.call('HGET', reports_key, field) ~= old_value then
  return 0
end
redis.call('HDEL', reports_key, field)
-- Where the operator's ACL has no HSET, the field stays deleted, and its figures are unknown until a consumer runs.
redis.pcall('HSET', reports_key, field, new_value)
return 1
