package window

import (
	"context"

	"github.com/tailpost/tailpost/internal/redisrun"
	"github.com/tailpost/tailpost/internal/wire"
)

// An Outset is what a key says of how a group began whose beginning Postgres lacks.
type Outset struct {
	// IsAtOldest means that the group began at the oldest entry, and not at "$" or the like.
	IsAtOldest bool
	// IsUntrimmed means that no source has removed an entry.
	IsUntrimmed bool
	// IsNoted means that the group is not new: Postgres has gone back, and once had the beginning Noted.
	IsNoted bool
	Noted   wire.Position
	Err     error
}

var outsetScript = withHelpers(lua("notes.lua", "progress.lua") + `
	local key = KEYS[1]
	local record_key = KEYS[2] -- the consumer kit notes here the first entry that it needed
	local source_group = ARGV[1]
	local group_name = ARGV[2]

	if redis.call('TYPE', key).ok ~= 'stream' then
	  return {'true', 'true', ''} -- the group will begin with the refill
	end
	local sources, group = read_sources_and_group(key, group_name)
	local opened = redis.call('HGET', record_key, 'opened') or ''
	local is_at_oldest = not group or group['last-delivered-id'] == '0-0' or opened:match('^%d+ (%S+)') == '0-1'
	local is_untrimmed = true
	for _, notes in pairs(sources) do
	  is_untrimmed = is_untrimmed and notes.removed == '0'
	end
	local own_notes = sources[source_of(source_group)]
	local noted = own_notes and own_notes.beginnings[group_name] or ''
	return {tostring(is_at_oldest), tostring(is_untrimmed), noted}`)

// Outsets returns that of each reader.
func (w Window) Outsets(ctx context.Context, readers []Reader) []Outset {
	calls := make([]redisrun.Call, len(readers))
	for i, reader := range readers {
		keys := []string{reader.Key, wire.GroupKey(reader.Key, "record", reader.Group)}
		calls[i] = outsetScript.Call(keys, w.group, reader.Group)
	}
	outsets := make([]Outset, len(readers))
	for i, reply := range w.redis.Run(ctx, calls) {
		words, err := reply.StringSlice()
		if err != nil {
			outsets[i] = Outset{Err: err}
			continue
		}
		noted, isNoted := wire.ParseShortPosition(words[2])
		outsets[i] = Outset{IsAtOldest: words[0] == "true", IsUntrimmed: words[1] == "true", IsNoted: isNoted, Noted: noted}
	}
	return outsets
}
