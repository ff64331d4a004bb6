package window

import (
	"context"

	"github.com/tailpost/tailpost/internal/redisrun"
	"github.com/tailpost/tailpost/internal/wire"
)

// A source that goes back in time leaves entries in the stream whose transactions it has lost. Its marker shows that,
// by naming a batch which its log lacks, but only until the marker is moved back.

var unreadScript = withHelpers(lua("notes.lua", "groups.lua", "requests.lua", "progress.lua") + `
	local key = KEYS[1]
	local group_name = ARGV[1]
	local source = ARGV[2]

	local sources, group = read_sources_and_group(key, group_name)
	local needed = group and oldest_needed(key, group) or '0-1'
	if #redis.call('XRANGE', key, needed, '+', 'COUNT', 1) == 0 then
	  return {'none', ''}
	end
	local notes = sources[source]
	if not notes then
	  return {'unnoted', ''}
	end
	local is_before_rewinding = notes.rewound ~= '' and not before(notes.rewound, needed)
	return {'noted', is_before_rewinding and '' or notes.marker}`)

// Unread says what a source's notes tell of the entries that a group has yet to acknowledge.
type Unread struct {
	// Exist means that there are such entries, whoever wrote them.
	Exist bool
	// HasNotes means that the source writes to their key.
	HasNotes bool
	// Marker, unless empty, is where the source stood after it had appended all its entries among them, in one run.
	Marker wire.Marker
}

// ReadUnread looks at a reader's entries, and at the notes of the source with this id.
func ReadUnread(ctx context.Context, r *redisrun.Runner, reader Reader, source string) (Unread, error) {
	reply, err := r.One(ctx, unreadScript.Call([]string{reader.Key}, reader.Group, source)).StringSlice()
	if err != nil {
		return Unread{}, err
	}
	return Unread{Exist: reply[0] != "none", HasNotes: reply[0] == "noted", Marker: wire.Marker(reply[1])}, nil
}
