-- Functions on the groups that read a stream.

-- The id of the oldest entry that a group may still need: its oldest pending entry, or else the next that it
-- will read. No entry need have that id. `group` is a record of XINFO GROUPS.
local function oldest_needed(key, group)
  local next_unread = successor(group['last-delivered-id'])
  if group.pending == 0 then
    return next_unread
  end
  local oldest_pending = redis.call('XPENDING', key, group.name)[2]
  if before(oldest_pending, next_unread) then
    return oldest_pending
  end
  return next_unread -- the group was moved back to before its pending entries
end

-- Writes a group's control (see wire.Control), unless Redis has the same revision or a later one.
local function write_control(control_key, control)
  local function revision_of(text)
    return tonumber(text:match('^%d+')) or 0
  end
  local stored = redis.call('GET', control_key) or ''
  if revision_of(stored) < revision_of(control) then
    redis.call('DEL', control_key) -- a script that has deleted something may write even in a full Redis
    redis.call('SET', control_key, control)
  end
end
