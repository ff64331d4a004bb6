package window

import (
	"context"

	"github.com/tailpost/tailpost/internal/redisrun"
	"github.com/tailpost/tailpost/internal/wire"
)

// An Opening describes the start of a key, which is where a new group begins to read.
type Opening struct {
	// Known is false if the key has all of the source's events since its floor, in order, or is about to get them.
	Known  bool
	Marker wire.Marker
	// IsEmpty means that the key has no entries. Otherwise FirstEvent is the event id of the oldest, if it has one.
	IsEmpty    bool
	FirstEvent string
	// IsShared means that other sources feed the key too.
	IsShared bool
	Err      error
}

var openingScript = withHelpers(lua("notes.lua", "requests.lua", "progress.lua") + `
	local key = KEYS[1]
	local source_group = ARGV[1]

	if redis.call('TYPE', key).ok ~= 'stream' then
	  return {}
	end
	local sources = read_sources_and_group(key, '')
	local notes = sources[source_of(source_group)]
	local is_trimmed = false
	local sharing = 'alone'
	for _, other in pairs(sources) do
	  is_trimmed = is_trimmed or other.removed ~= '0'
	  if other ~= notes then
	    sharing = 'shared'
	  end
	end
	if not notes or notes.again ~= '' then
	  return {}
	end
	local is_rewound = notes.rewound ~= '' or notes.marker == ''
	if not is_trimmed and not is_rewound then
	  return {}
	end
	local first = redis.call('XRANGE', key, '-', '+', 'COUNT', 1)[1]
	if not first then
	  return {notes.marker, sharing}
	end
	return {notes.marker, sharing, (record(first[2]).event_id or ''):sub(1, 256)}`)

// Openings describes the start of each key.
func (w Window) Openings(ctx context.Context, keys []string) []Opening {
	calls := make([]redisrun.Call, len(keys))
	for i, key := range keys {
		calls[i] = openingScript.Call([]string{key}, w.group)
	}
	openings := make([]Opening, len(keys))
	for i, reply := range w.redis.Run(ctx, calls) {
		words, err := reply.StringSlice()
		if err != nil || len(words) == 0 {
			openings[i] = Opening{Err: err}
			continue
		}
		openings[i] = Opening{Known: true, Marker: wire.Marker(words[0]), IsShared: words[1] == "shared"}
		openings[i].IsEmpty = len(words) == 2
		if !openings[i].IsEmpty {
			openings[i].FirstEvent = words[2]
		}
	}
	return openings
}
