-- Looks through the start of a stretch of entries, for those in which a field has a value. It looks at a bounded
-- part, so that Redis is not kept busy, and returns no payloads.
-- The reply has a row {entry id, event_id, dlq_group, dlq_entry_id} for each match, and last a row with the id
-- that it has reached. It uses walk.lua.
local key = KEYS[1]
local after = ARGV[1]
local through = ARGV[2]
local field = ARGV[3] -- '' matches every entry
local value = ARGV[4]

-- Another program's entry may lack a field, or have a huge one.
local function shortened(text)
  return (text or ''):sub(1, 256)
end

local rows = {}
local reached = walk(key, after, through, function(id, flat)
  local fields = record(flat)
  if field == '' or fields[field] == value then
    table.insert(rows, {id, shortened(fields.event_id), shortened(fields.dlq_group), shortened(fields.dlq_entry_id)})
  end
end)
table.insert(rows, {reached})
return rows
