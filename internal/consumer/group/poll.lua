-- Returns 1 if the stream has an entry after the given id, and 0 if not.
local key = KEYS[1]
local after_id = ARGV[1]

return #redis.call('XRANGE', key, '(' .. after_id, '+', 'COUNT', 1)
