-- Reports whether another program wrote an entry, so that no relay can send it again. See append.lua for the fields.
local function is_foreign(fields)
  return fields[1] ~= 'event_id' or fields[3] ~= 'type' or fields[5] ~= 'key' or fields[7] ~= 'created_at' or
    fields[9] ~= 'payload'
end
