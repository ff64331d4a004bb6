local ENTRY_LIMIT = 1000
local BYTE_LIMIT = 4 * 1024 * 1024
local PAGE_SIZE = 16

-- Calls visit with the id and the fields of the first entries after one id and through another. It looks at a bounded
-- part, so that Redis is not kept busy. Returns the id that it has reached, which is `through` if no entry is left.
local function walk(key, after, through, visit)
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
      visit(entry[1], entry[2])
      reached = entry[1]
      count = count + 1
      size = size + bytes(entry[2])
    end
  end
  return reached
end
