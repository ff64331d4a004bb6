package window

import (
	"context"

	"github.com/tailpost/tailpost/internal/redisrun"
	"github.com/tailpost/tailpost/internal/wire"
)

// An Opening describes the start of a key, which is where a new group begins to read.
type Opening struct {
	// Known is false if the source has removed no entry, or if another source may have.
	Known  bool
	Marker wire.Marker
	// IsEmpty means that the key has no entries. Otherwise FirstEvent is the event id of the oldest, if it has one.
	IsEmpty    bool
	FirstEvent string
}

var openingScript = withHelpers(lua("notes.lua", "requests.lua", "progress.lua") + `
	local key = KEYS[1]
	local source_group = ARGV[1]

	local sources = read_sources_and_group(key, '')
	local notes = sources[source_of(source_group)]
	sources[source_of(source_group)] = nil
	if not notes or notes.removed == '0' or next(sources) ~= nil then
	  return {}
	end
	local first = redis.call('XRANGE', key, '-', '+', 'COUNT', 1)[1]
	if not first then
	  return {notes.marker}
	end
	return {notes.marker, (record(first[2]).event_id or ''):sub(1, 256)}`)

// Openings describes the start of each key. That of a key for which Redis returns an error is not Known.
func (w Window) Openings(ctx context.Context, keys []string) []Opening {
	calls := make([]redisrun.Call, len(keys))
	for i, key := range keys {
		calls[i] = openingScript.Call([]string{key}, w.group)
	}
	openings := make([]Opening, len(keys))
	for i, reply := range w.redis.Run(ctx, calls) {
		words, err := reply.StringSlice()
		if err != nil || len(words) == 0 {
			continue
		}
		openings[i] = Opening{Known: true, Marker: wire.Marker(words[0]), IsEmpty: len(words) == 1}
		if !openings[i].IsEmpty {
			openings[i].FirstEvent = words[1]
		}
	}
	return openings
}
