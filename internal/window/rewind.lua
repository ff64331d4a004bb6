-- Moves the marker back, and starts a new group exactly where the repeated events will begin.
local key, own, marker, new_group = KEYS[1], ARGV[1], ARGV[2], ARGV[3]
if new_group ~= '' then create_group(key, new_group, '$') end

local function position(text) return (text:gsub('^at:[^:]+:(%d+):(%d+):.*', '%1-%2')) end
local notes = read_notes(key, own)
if notes.marker == '' then return 0 end
for _, name in ipairs(consumer_names(key, own)) do
  if not name:find('^group:') then erase_note(key, own, name) end
end
-- A key that has yet to get that far stays where it is, but in the new era.
if before(position(notes.marker), position(marker)) then marker = notes.marker:gsub('^at:[^:]+', marker:match('^at:[^:]+')) end
write_note(key, own, marker)
return 1
