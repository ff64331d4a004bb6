-- Returns the fields of the first of some entries, and of as many more as fit in a number of bytes.
-- Returns an empty list if the session is over. It follows session.lua.
local bytes_left = tonumber(ARGV[5])
local FIRST_ID = 6 -- the remaining arguments are entry ids

if not verify_session() then
  return {}
end
local found = {}
for i = FIRST_ID, #ARGV do
  local fields = fields_of(ARGV[i])
  table.insert(found, fields)
  bytes_left = bytes_left - bytes(fields)
  if bytes_left <= 0 then
    break
  end
end
return found
