-- A group's requests to have events sent again wait in one key beside the stream, until each source has answered.
-- The key is a plain string, which the ACL of every role that needs it can read and write. It holds a JSON object
-- with a text for each source's id, and that text is a JSON array of wire.Request.

-- Returns each source's text, by its id.
local function read_requests(requests_key)
  return cjson.decode(redis.call('GET', requests_key) or '{}')
end

-- Replaces a source's text. nil removes it.
local function write_requests(requests_key, source, text)
  local requests = read_requests(requests_key)
  requests[source] = text
  redis.call('DEL', requests_key) -- a script that has deleted something may write even in a full Redis
  if next(requests) ~= nil then
    redis.call('SET', requests_key, cjson.encode(requests))
  end
end

-- Stops a group, and adds a sentence to those that say why. Whoever accepts the gap thus sees all its causes.
local function add_gap(gap_key, cause)
  local causes = redis.call('GET', gap_key)
  if not causes then
    redis.call('SET', gap_key, cause)
  elseif not causes:find(cause, 1, true) then
    redis.call('SET', gap_key, causes .. ' ' .. cause)
  end
end
