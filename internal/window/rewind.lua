-- Moves the marker back, and starts a new group exactly where the repeated events will begin.
local key, own, marker, new_group = KEYS[1], ARGV[1], ARGV[2], ARGV[3]
if new_group ~= '' then create_group(key, new_group, '$') end

local function position(text) return (text:gsub('^at:%d+:(%d+):(%d+):.*', '%1-%2')) end
local notes = read_notes(key, own)
if notes.marker == '' then return 0 end
for _, name in ipairs(consumer_names(key, own)) do
  if not name:find('^group:') then erase_note(key, own, name) end
end
write_note(key, own, before(position(marker), position(notes.marker)) and marker or notes.marker)
return 1
