-- Finds out whether another program has removed entries that a group had yet to acknowledge.
--
-- Redis does not say so, and a group simply reads past the gap. So each check saves a snapshot of the stream in
-- the note `check`, and the next check compares the stream with it. A snapshot has:
--
--   added               how many entries have ever been added
--   length              how many there are
--   removed_by_sources  how many all the sources together have removed themselves
--   first               the id of the first entry; in an empty stream, the lowest id that the next can have
--   needed              the id of the oldest entry that some group needs
--   idle                true if no entry was needed; `needed` is then the lowest id that the next can have
--   last_added          the id of the last entry ever added; nil in a snapshot that schema version 6 saved
--
-- A snapshot that was read from Redis afresh has one more field, which is not saved:
--
--   last_deleted        the highest id that XDEL has removed; nil on Redis 6.2

-- Returns nil if the text is no snapshot.
local function parse_snapshot(text)
  local added, length, removed_by_sources, first, needed, idle, last_added =
    text:match('^(%d+):(%d+):(%d+):([%d-]+):([%d-]+):(%a*):?([%d-]*)$')
  if not added then
    return nil
  end
  return {
    added = tonumber(added),
    length = tonumber(length),
    removed_by_sources = tonumber(removed_by_sources),
    first = first,
    needed = needed,
    idle = idle ~= '',
    last_added = last_added ~= '' and last_added or nil,
  }
end

local function format_snapshot(snapshot)
  return table.concat({
    integer(snapshot.added),
    integer(snapshot.length),
    integer(snapshot.removed_by_sources),
    snapshot.first,
    snapshot.needed,
    snapshot.idle and 'idle' or '',
    snapshot.last_added,
  }, ':')
end

-- Reports whether the stream has the same entries as at the previous snapshot. It copies no entry if it has, whereas
-- XINFO STREAM always copies the first and the last, however large they are.
--
-- Only the marker shows for sure that the source has appended. The relay's count misses another relay's appends.
local function is_unchanged(key, previous, marker_moved, removed_by_sources)
  if not previous or not previous.last_added or marker_moved or removed_by_sources ~= previous.removed_by_sources then
    return false
  end
  if redis.call('XLEN', key) ~= previous.length then
    return false
  end
  return #redis.call('XRANGE', key, successor(previous.last_added), '+', 'COUNT', 1) == 0
end

-- Describes the stream as it is now, but for `needed` and `idle`, which find_needed adds.
-- `previous` is the last check's snapshot or nil. `marker_moved` says whether the source's marker has moved since then,
-- and `appended` is how many entries the relay has counted meanwhile.
local function take_snapshot(key, previous, marker_moved, appended, removed_by_sources)
  if is_unchanged(key, previous, marker_moved, removed_by_sources) then
    return {
      added = previous.added,
      length = previous.length,
      removed_by_sources = removed_by_sources,
      first = previous.first,
      last_added = previous.last_added,
      known_entry = not previous.idle and previous.needed, -- it spares find_needed a copy
    }
  end

  local stream = record(redis.call('XINFO', 'STREAM', key))
  local snapshot = {
    added = stream['entries-added'],
    length = stream.length,
    removed_by_sources = removed_by_sources,
    last_added = stream['last-generated-id'],
    last_deleted = stream['max-deleted-entry-id'],
  }
  if not snapshot.added then
    -- Redis 6.2 does not count what was added. There, only this relay's own appends can be counted,
    -- and a new last id shows that there was at least one.
    local added_before = previous and previous.added or 0
    local added_since = appended
    local has_new_last_id = previous and previous.last_added and previous.last_added ~= snapshot.last_added
    if has_new_last_id then
      added_since = math.max(added_since, 1)
    end
    snapshot.added = added_before + added_since
  end
  if stream.length > 0 then
    snapshot.first = stream['first-entry'][1]
  else
    snapshot.first = successor(snapshot.last_added)
  end
  return snapshot
end

-- Returns the id of the first entry from one id through another, or nil if there is none.
local function first_id_between(key, from, through)
  if before(through, from) then
    return nil
  end
  local entry = redis.call('XRANGE', key, from, through, 'COUNT', 1)[1]
  return entry and entry[1]
end

-- Sets the snapshot's `needed` and `idle`, given that every group has acknowledged the entries before needed_from.
local function find_needed(key, snapshot, needed_from)
  local needed = nil
  local known_entry = snapshot.known_entry
  if known_entry and not before(known_entry, needed_from) then
    needed = first_id_between(key, needed_from, predecessor(known_entry)) or known_entry
  else
    needed = first_id_between(key, needed_from, snapshot.last_added)
  end
  if needed then
    snapshot.needed = needed
    snapshot.idle = false
  else
    snapshot.needed = successor(snapshot.last_added)
    snapshot.idle = true
  end
end

-- Reports whether, between two snapshots, another program has removed an entry that may have been needed.
local function needed_entry_was_removed(previous, current)
  local added = current.added - previous.added
  local removed = added - (current.length - previous.length)
  local removed_by_sources = current.removed_by_sources - previous.removed_by_sources
  local others_removed_some = removed > removed_by_sources

  -- Does the stream now start after the entry that was needed? If none was, `needed` is no real entry, and the
  -- first real one may well have a later id. Nothing is missing then, provided that all that was added is there.
  local has_all_new_entries = previous.idle and current.length >= added
  local starts_too_late = before(previous.needed, current.first) and not has_all_new_entries

  if current.last_deleted then
    local deleted_among_needed = not before(current.last_deleted, previous.needed)
    return others_removed_some and (starts_too_late or deleted_among_needed)
  end

  -- The rest is for Redis 6.2. There, entries that others add are not counted, and can hide as many removals.
  -- So a late start is also a loss if no source has removed anything.
  if starts_too_late and (others_removed_some or removed_by_sources == 0) then
    return true
  end
  -- A removal that leaves the first entry is an XDEL, and 6.2 does not say where it was.
  return others_removed_some and current.first == previous.first
end
