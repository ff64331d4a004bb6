-- Replaces a shard's checkpoint with the database's, which is of another history. That ends the sessions of the old
-- one. Returns 1 if the shard is in the new history now, and 0 if it has changed and must be compared again.
local checkpoint_key = KEYS[1]
local tries_key = KEYS[2]
local record_key = KEYS[3]
local seen = ARGV[1] -- the checkpoint that was compared, or '' if there was none
local saved = ARGV[2] -- the database's
local went_back = ARGV[3] == '1' -- whether the group has been set back since

local stored = redis.call('GET', checkpoint_key) or ''
local history, number = stored:match('^(%S+) (%d+)')
local seen_history, seen_number = seen:match('^(%S+) (%d+)')
local saved_history, saved_number = saved:match('^(%S+) (%d+)')

if history == saved_history then
  return 1 -- another replica was quicker, or this call was sent twice
end
if history ~= seen_history then
  return 0
end
-- A session of the old history may have acknowledged more meanwhile, and the database may lack that.
if number ~= seen_number and tonumber(number) > tonumber(saved_number) then
  return 0
end

-- The deletion comes first, which lets the write through in a full Redis.
redis.call('DEL', checkpoint_key)
redis.call('SET', checkpoint_key, saved)
if went_back then
  redis.call('DEL', tries_key, record_key)
end
return 1
