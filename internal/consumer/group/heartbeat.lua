-- Makes a consumer a member of its group for the length of a lease, and drops the members that have run out.
-- Returns the stream's shard count, followed by the ids of all members.
local members_key = KEYS[1] -- sorted by deadline; it has no TTL, which would make a full Redis evict it first
local shards_key = KEYS[2]
local member_id = ARGV[1]
local lease_ms = tonumber(ARGV[2])

local now = now_ms()
local deadline = integer(now + lease_ms)

-- The deletion comes first, which lets the later writes through in a full Redis.
redis.call('ZREMRANGEBYSCORE', members_key, '-inf', integer(now))
redis.call('ZADD', members_key, deadline, member_id)

-- A later deadline than this one was set before Redis's clock went back. It is brought forward, so that a member
-- which has died is dropped in the usual time.
for _, other_id in ipairs(redis.call('ZRANGEBYSCORE', members_key, '(' .. deadline, '+inf')) do
  redis.call('ZADD', members_key, deadline, other_id)
end

local reply = redis.call('ZRANGE', members_key, 0, -1)
local shards = redis.call('GET', shards_key) or '1'
table.insert(reply, 1, shards)
return reply
