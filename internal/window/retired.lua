-- A retired source answers no request, so one key beside the stream says how far each had got.

-- Returns a table for each retired source's id, with its last marker, or '' if it had none, and with last_entry, an
-- id after which it added nothing.
local function read_retired(retired_key)
  return cjson.decode(redis.call('GET', retired_key) or '{}')
end

local function retirement_gap(source)
  return "The group's database has gone back. It may lack events of source " .. source .. ', which has been retired.'
end
