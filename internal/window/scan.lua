-- Looks through the start of a stretch of entries, for those in which a field has a value. It looks at a bounded
-- part, so that Redis is not kept busy, and returns no payloads.
-- The reply has a row {entry id, event_id, dlq_group, dlq_entry_id} for each match, and last a row with the id
-- that it has reached.
local key = KEYS[1]
local after = ARGV[1]
local through = ARGV[2]
local field = ARGV[3] -- '' matches every entry
local value = ARGV[4]

local ENTRY_LIMIT = 1000
local BYTE_LIMIT = 4 * 1024 * 1024
local PAGE_SIZE = 16

-- Another program's entry may lack a field, or have a huge one.
local function shortened(text)
  return (text or ''):sub(1, 256)
end

local rows = {}
local reached = after
local count = 0
local size = 0
while count < ENTRY_LIMIT and size < BYTE_LIMIT and reached ~= through do
  -- Pages start small, because each entry may be megabytes.
  local page = redis.call('XRANGE', key, '(' .. reached, through, 'COUNT', math.min(count + 1, PAGE_SIZE))
  if #page == 0 then
    reached = through
  end
  for _, entry in ipairs(page) do
    local id = entry[1]
    local fields = record(entry[2])
    if field == '' or fields[field] == value then
      table.insert(rows, {id, shortened(fields.event_id), shortened(fields.dlq_group), shortened(fields.dlq_entry_id)})
    end
    reached = id
    count = count + 1
    size = size + bytes(entry[2])
  end
end
table.insert(rows, {reached})
return rows
