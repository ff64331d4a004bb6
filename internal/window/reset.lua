-- Starts a source's notes afresh at a new marker, if the marker is still the one that was seen.
local key, own, seen, marker = KEYS[1], ARGV[1], ARGV[2], ARGV[3]
local notes = read_notes(key, own)
if notes.marker ~= seen then return 0 end
if notes.exist then redis.call('XGROUP', 'DESTROY', key, own) end
-- Other sources would take a count that falls for entries that someone else has removed.
if marker == '' then
  for _, flat in ipairs(notes.removed ~= '0' and redis.call('XINFO', 'GROUPS', key) or {}) do
    if reserved(flat[2]) then
      count_removed(key, flat[2], read_notes(key, flat[2]), notes.removed)
      break
    end
  end
  return 1
end
-- The group reads nothing. It starts at the highest id, and tend.lua moves it.
redis.call('XGROUP', 'CREATE', key, own, HIGHEST_ID, 'MKSTREAM')
redis.call('XGROUP', 'CREATECONSUMER', key, own, marker)
if notes.again ~= '' then write_note(key, own, 'again:' .. notes.again) end
if notes.removed ~= '0' then write_note(key, own, 'removed:' .. notes.removed) end
return 1
