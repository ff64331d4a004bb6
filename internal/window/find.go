package window

import (
	"context"
	"time"

	"github.com/tailpost/tailpost/internal/redisrun"
	"github.com/tailpost/tailpost/internal/wire"
)

// A Match picks the entries in which a field has a value. The zero Match picks all.
type Match struct{ Field, Value string }

// A Found is an entry, without what it carries.
type Found struct {
	ID wire.EntryID
	// EventID is empty if it has none. Group and DeadEntry are set in the copy of a dead letter.
	EventID, Group, DeadEntry string
}

var (
	// It looks through a bounded part, so that no payload travels and Redis is not held up.
	scanScript = redisrun.NewScript(redisrun.Helpers + `
		local function short(text) return (text or ''):sub(1, 256) end
		local rows, at, seen, size = {}, ARGV[1], 0, 0
		while seen < 1000 and size < 4194304 and at ~= ARGV[2] do
		  local page = redis.call('XRANGE', KEYS[1], '(' .. at, ARGV[2], 'COUNT', math.min(seen + 1, 16))
		  if #page == 0 then at = ARGV[2] end
		  for _, entry in ipairs(page) do
		    local fields = record(entry[2])
		    if ARGV[3] == '' or fields[ARGV[3]] == ARGV[4] then
		      table.insert(rows, {entry[1], short(fields.event_id), short(fields.dlq_group), short(fields.dlq_entry_id)})
		    end
		    at, seen, size = entry[1], seen + 1, size + bytes(entry[2])
		  end
		end
		table.insert(rows, {at})
		return rows`)
	deleteScript = withNotes(`
		local notes = read_notes(KEYS[1], ARGV[1])
		if ARGV[2] ~= '' and notes.marker ~= ARGV[2] then return 0 end
		local deleted = redis.call('XDEL', KEYS[1], unpack(ARGV, 3))
		if notes.exist then count_removed(KEYS[1], ARGV[1], notes, deleted) end
		return deleted`)
)

// Scan looks at the start of a stretch, and returns what is left of it.
func Scan(ctx context.Context, r *redisrun.Runner, key string, s Stretch, m Match) (found []Found, rest Stretch, err error) {
	rows, err := redisrun.Rows(r.One(ctx, scanScript.Call([]string{key}, s.After.String(), s.Through.String(), m.Field, m.Value)))
	if err != nil {
		return nil, s, err
	}
	for _, row := range rows[:len(rows)-1] {
		found = append(found, Found{wire.ParseEntryID(row[0]), row[1], row[2], row[3]})
	}
	return found, Stretch{After: wire.ParseEntryID(rows[len(rows)-1][0]), Through: s.Through}, nil
}

// ScanAll passes each part of a key's entries that match to visit.
func ScanAll(ctx context.Context, r *redisrun.Runner, key string, m Match, visit func([]Found) error) error {
	for rest := Whole; !rest.Empty(); {
		found, more, err := Scan(ctx, r, key, rest, m)
		if rest = more; err == nil && len(found) > 0 {
			err = visit(found)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// Entries are nearly in the order of their writing, so halving finds the millisecond near one.
var nearScript = redisrun.NewScript(redisrun.Helpers + `
	local low, high = tonumber(ARGV[1]), math.min(tonumber(ARGV[2]), now_ms())
	while high - low > 1 do
	  local middle = math.floor((low + high) / 2)
	  local entry = redis.call('XRANGE', KEYS[1], integer(middle), '+', 'COUNT', 1)[1]
	  if entry and (record(entry[2]).created_at or ''):sub(1, -2) < ARGV[3] then low = math.max(middle, math.min(entry[1]:match('%d+'), high - 1)) else high = middle end
	end
	return low`)

// Find returns the id of an event's entry, if the stretch has it.
func Find(ctx context.Context, r *redisrun.Runner, key string, in Stretch, eventID string, written time.Time) (wire.EntryID, bool, error) {
	millis, err := r.One(ctx, nearScript.Call([]string{key}, in.After.Millis, in.Through.Millis, written.UTC().Format("2006-01-02T15:04:05.999999"))).Uint64()
	if err != nil {
		return wire.EntryID{}, false, err
	}
	near := wire.EntryID{Millis: millis}
	for _, rest := range []Stretch{{After: near, Through: in.Through}, {After: in.After, Through: near}} {
		for !rest.Empty() {
			found, more, err := Scan(ctx, r, key, rest, Match{"event_id", eventID})
			if rest = more; err != nil {
				return wire.EntryID{}, false, err
			} else if len(found) > 0 {
				return found[0].ID, true, nil
			}
		}
	}
	return wire.EntryID{}, false, nil
}

// Delete deletes entries that one Scan has found, as the source's own doing. Given a marker, it does so
// only while that is the key's.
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

var eventAtScript = redisrun.NewScript(redisrun.Helpers + `
	local entry = redis.call('XRANGE', KEYS[1], ARGV[1], ARGV[1])[1]
	return entry and record(entry[2]).event_id or ''`)

// EventAt returns an entry's event id: empty if it has none, or has gone.
func EventAt(ctx context.Context, r *redisrun.Runner, key string, id wire.EntryID) (string, error) {
	return r.One(ctx, eventAtScript.Call([]string{key}, id.String())).Text()
}
