-- Returns a shard's checkpoint, or '' if it has none.
return redis.call('GET', KEYS[1]) or ''
