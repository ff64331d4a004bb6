-- This is put before each script that changes a group's record, which record.go describes.

-- Keeps the field that says which dead letter holds a key. A letter's mention has the key's hash after a space.
local function link_key(record_key, event_id, old_mention, mention)
  local old_key_hash = old_mention:match(' (.*)')
  if old_key_hash and redis.call('HGET', record_key, 'k:' .. old_key_hash) == event_id then
    redis.call('HDEL', record_key, 'k:' .. old_key_hash)
  end
  local key_hash = mention:match(' (.*)')
  if key_hash then
    redis.call('HSET', record_key, 'k:' .. key_hash, event_id)
  end
end

-- Keeps the field that leads from a reused id to the events that were stored under ids of their own.
local function link_reused_id(record_key, event_id, is_mentioned)
  local given_id, fingerprint = event_id:match('^(.*)~reused%-(%x+)$')
  if not given_id then
    return
  end
  local field = 'r:' .. given_id
  local fingerprints = redis.call('HGET', record_key, field) or ''
  fingerprints = fingerprints:gsub(fingerprint .. ' ', '')
  if is_mentioned then
    fingerprints = fingerprints .. fingerprint .. ' '
  end
  if fingerprints == '' then
    redis.call('HDEL', record_key, field)
  else
    redis.call('HSET', record_key, field, fingerprints)
  end
end

-- Makes the changes that the arguments have from the given one on. Each is three arguments: an event id, the kind of
-- mention that the event must have or '' for any, and its new mention or '' for none.
local function change_record(record_key, first_argument)
  redis.call('HDEL', record_key, '') -- a script that has deleted something may write even in a full Redis

  for i = first_argument, #ARGV, 3 do
    local event_id, required_kind, mention = ARGV[i], ARGV[i + 1], ARGV[i + 2]
    local field = 'e:' .. event_id
    local old_mention = redis.call('HGET', record_key, field) or ''
    local old_kind = old_mention:match('^%S+') or 'none'

    if mention ~= old_mention and (required_kind == '' or required_kind == old_kind) then
      if mention == '' then
        redis.call('HDEL', record_key, field)
      else
        redis.call('HSET', record_key, field, mention)
      end
      link_key(record_key, event_id, old_mention, mention)
      link_reused_id(record_key, event_id, mention ~= '')
    end
  end
end
