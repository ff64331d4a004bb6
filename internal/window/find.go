package window

import (
	"context"

	"github.com/tailpost/tailpost/internal/redisrun"
	"github.com/tailpost/tailpost/internal/wire"
)

// A Match picks the entries in which a field has a value. The zero Match picks all.
type Match struct{ Field, Value string }

// A Found is an entry, without its payload.
type Found struct {
	ID wire.EntryID
	// EventID is empty if the entry has none.
	EventID string
	// Group and DeadEntry are set in the copy of a dead letter: the group that gave up, and the original entry.
	Group     string
	DeadEntry string
}

var scanScript = withHelpers(lua("walk.lua", "scan.lua"))

// Scan looks through a bounded part at the start of a stretch. It returns the entries there that match, and
// the rest of the stretch.
func Scan(
	ctx context.Context, r *redisrun.Runner, key string, stretch wire.Stretch, match Match,
) (found []Found, rest wire.Stretch, err error) {
	call := scanScript.Call([]string{key}, stretch.After.String(), stretch.Through.String(), match.Field, match.Value)
	rows, err := redisrun.Rows(r.One(ctx, call))
	if err != nil {
		return nil, stretch, err
	}
	last := len(rows) - 1
	for _, row := range rows[:last] {
		found = append(found, Found{ID: wire.ParseEntryID(row[0]), EventID: row[1], Group: row[2], DeadEntry: row[3]})
	}
	reached := wire.ParseEntryID(rows[last][0])
	return found, wire.Stretch{After: reached, Through: stretch.Through}, nil
}

// ScanAll passes all of a key's entries that match to visit, a part at a time.
func ScanAll(ctx context.Context, r *redisrun.Runner, key string, match Match, visit func([]Found) error) error {
	stretch := wire.WholeStream
	for !stretch.Empty() {
		found, rest, err := Scan(ctx, r, key, stretch, match)
		if err != nil {
			return err
		}
		if len(found) > 0 {
			if err := visit(found); err != nil {
				return err
			}
		}
		stretch = rest
	}
	return nil
}

var deleteScript = withHelpers(lua("notes.lua") + `
	local key = KEYS[1]
	local source_group = ARGV[1]
	local required_marker = ARGV[2] -- '' for any
	local entry_ids = {unpack(ARGV, 3)}

	local notes = read_notes(key, source_group)
	if required_marker ~= '' and notes.marker ~= required_marker then
	  return 0
	end
	local deleted = redis.call('XDEL', key, unpack(entry_ids))
	if notes.exist then
	  count_removed(notes, deleted)
	end
	return deleted`)

// Delete deletes entries that one Scan has found, and returns how many it deleted. They are counted as the
// source's own removals, so that no check takes them for a loss. Unless fence is empty, it deletes nothing
// if the key's marker is another.
func (w Window) Delete(ctx context.Context, key string, fence wire.Marker, entries []Found) (int64, error) {
	if len(entries) == 0 {
		return 0, nil
	}
	call := deleteScript.Call([]string{key}, w.group, string(fence))
	for _, entry := range entries {
		call = call.With(entry.ID.String())
	}
	return w.redis.One(ctx, call).Int64()
}

var eventAtScript = withHelpers(`
	local key = KEYS[1]
	local entry_id = ARGV[1]

	local entry = redis.call('XRANGE', key, entry_id, entry_id)[1]
	if not entry then
	  return ''
	end
	return record(entry[2]).event_id or ''`)

// EventAt returns an entry's event id. That is empty if the entry has none, or is gone.
func EventAt(ctx context.Context, r *redisrun.Runner, key string, id wire.EntryID) (string, error) {
	return r.One(ctx, eventAtScript.Call([]string{key}, id.String())).Text()
}
