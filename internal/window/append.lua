-- Appends events and moves the marker, or changes nothing.
-- Returns the room that is left, -1 if the marker is not the expected one, or -2 if they do not fit.
local key, own, from, to, packed = KEYS[1], ARGV[1], ARGV[2], ARGV[3], ARGV[7]
local count, max_len, drop = tonumber(ARGV[4]), tonumber(ARGV[5]), ARGV[6] == '1'
local call = redis.call

-- Creating a consumer is the cheapest way to ask whether it exists. As the first write, it is
-- also where a full or read-only Redis stops the script, with nothing done.
local created = redis.pcall('XGROUP', 'CREATECONSUMER', key, own, from)
if created == 1 then
  call('XGROUP', 'DELCONSUMER', key, own, from)
  return -1
elseif created ~= 0 then
  if created.err:find('NOGROUP') or created.err:find('requires the key to exist') then return -1 end
  return created
end

local room = max_len - call('XLEN', key) - count
if room < 0 and not drop then return -2 end

local unpack, at = struct.unpack, 1
for _ = 1, count do
  local id, kind, event_key, time, payload, headers
  id, kind, event_key, time, payload, headers, at = unpack('>I4c0I4c0I4c0I4c0I4c0I4c0', packed, at)
  if headers == '' then
    call('XADD', key, '*', 'event_id', id, 'type', kind, 'key', event_key, 'created_at', time, 'payload', payload)
  else
    call('XADD', key, '*', 'event_id', id, 'type', kind, 'key', event_key, 'created_at', time, 'payload', payload, 'headers', headers)
  end
end
call('XGROUP', 'CREATECONSUMER', key, own, to)
call('XGROUP', 'DELCONSUMER', key, own, from)

if room >= 0 then return room end
call('XTRIM', key, 'MAXLEN', ARGV[5])
return 0
