-- Appends events to a stream and moves the source's marker, or changes nothing.
-- Returns how many more entries would fit, or one of the two refusals below.
local key = KEYS[1]
local source_group = ARGV[1] -- the source's reserved group; the marker is the name of one of its consumers
local old_marker = ARGV[2]
local new_marker = ARGV[3]
local count = tonumber(ARGV[4])
local max_len_text = ARGV[5]
local drops_oldest = ARGV[6] == '1' -- make room by discarding entries, acknowledged or not
local packed_events = ARGV[7] -- see wire.Packed
local packed_repeats = ARGV[8] -- the position and the not_for of each repeated event
-- The remaining arguments are the payloads of the first events, which packed_events leaves out.
local BEFORE_PAYLOADS = 8

local MARKER_MOVED = -1
local STREAM_FULL = -2
-- Six strings, each behind its length in four big-endian bytes.
local EVENT_FORMAT = '>I4c0I4c0I4c0I4c0I4c0I4c0'
local REPEAT_FORMAT = '>I4c0I4c0'

-- The loop below runs for every event, and a local is quicker to reach than a global.
local arguments = ARGV
local call = redis.call
local unpack_event = struct.unpack

-- Adds the first events, which are sent again: see wire.RepeatField.
-- Returns how many they were, and the offset of the next.
local function add_repeated_entries()
  local source = source_group:sub(#'tailpost:' + 1)
  local added = 0
  local offset = 1
  local repeat_offset = 1
  while repeat_offset <= #packed_repeats do
    added = added + 1
    local position, not_for, next_repeat_offset = struct.unpack(REPEAT_FORMAT, packed_repeats, repeat_offset)
    repeat_offset = next_repeat_offset
    local id, event_type, event_key, created_at, payload, headers, next_offset =
      unpack_event(EVENT_FORMAT, packed_events, offset)
    offset = next_offset
    payload = arguments[BEFORE_PAYLOADS + added] or payload
    local fields = {'event_id', id, 'type', event_type, 'key', event_key, 'created_at', created_at, 'payload', payload}
    if headers ~= '' then
      table.insert(fields, 'headers')
      table.insert(fields, headers)
    end
    table.insert(fields, 'repeat')
    table.insert(fields, source .. ':' .. position)
    if not_for ~= '' then
      table.insert(fields, 'not_for')
      table.insert(fields, not_for)
    end
    call('XADD', key, '*', unpack(fields))
  end
  return added, offset
end

local function add_entries()
  local added, offset = add_repeated_entries()
  for number = added + 1, count do
    local id, event_type, event_key, created_at, payload, headers, next_offset =
      unpack_event(EVENT_FORMAT, packed_events, offset)
    offset = next_offset
    payload = arguments[BEFORE_PAYLOADS + number] or payload
    if headers == '' then
      call('XADD', key, '*', 'event_id', id, 'type', event_type, 'key', event_key, 'created_at', created_at,
        'payload', payload)
    else
      call('XADD', key, '*', 'event_id', id, 'type', event_type, 'key', event_key, 'created_at', created_at,
        'payload', payload, 'headers', headers)
    end
  end
end

-- Is the marker the expected one? Trying to create a consumer is the cheapest way to ask whether it exists.
-- As the first write, this is also where a full or read-only Redis stops the script, with nothing done.
local created = redis.pcall('XGROUP', 'CREATECONSUMER', key, source_group, old_marker)
if type(created) == 'table' then -- an error
  if created.err:find('NOGROUP') or created.err:find('requires the key to exist') then
    return MARKER_MOVED -- Redis has lost the marker
  end
  return created
end
if created == 1 then
  -- It did not exist: this call was sent twice, or another relay has worked since.
  call('XGROUP', 'DELCONSUMER', key, source_group, old_marker)
  return MARKER_MOVED
end

local room = tonumber(max_len_text) - call('XLEN', key) - count
if room < 0 and not drops_oldest then
  return STREAM_FULL
end

add_entries()
call('XGROUP', 'CREATECONSUMER', key, source_group, new_marker)
call('XGROUP', 'DELCONSUMER', key, source_group, old_marker)

if room < 0 then
  call('XTRIM', key, 'MAXLEN', max_len_text)
  return 0
end
return room
