package window

import (
	"context"

	"github.com/tailpost/tailpost/internal/redisrun"
	"github.com/tailpost/tailpost/internal/wire"
)

// An Outset says which of a key's entries a new group may have missed. The zero value means any that it has ever had.
type Outset struct {
	// IsAtOldest means that the group began at the oldest entry, and not at "$" or the like.
	IsAtOldest bool
	// IsUntrimmed means that no source has removed an entry.
	IsUntrimmed bool
}

var outsetScript = withHelpers(lua("notes.lua", "progress.lua") + `
	local key = KEYS[1]
	local record_key = KEYS[2] -- the consumer kit notes here the first entry that it needed
	local group_name = ARGV[1]

	local sources, group = read_sources_and_group(key, group_name)
	local opened = redis.call('HGET', record_key, 'opened') or ''
	local is_at_oldest = not group or group['last-delivered-id'] == '0-0' or opened:match('^%d+ (%S+)') == '0-1'
	local is_untrimmed = true
	for _, notes in pairs(sources) do
	  is_untrimmed = is_untrimmed and notes.removed == '0'
	end
	return {is_at_oldest and 1 or 0, is_untrimmed and 1 or 0}`)

// Outsets returns that of each reader. It is zero if Redis returns an error.
func Outsets(ctx context.Context, r *redisrun.Runner, readers []Reader) []Outset {
	calls := make([]redisrun.Call, len(readers))
	for i, reader := range readers {
		calls[i] = outsetScript.Call([]string{reader.Key, wire.GroupKey(reader.Key, "record", reader.Group)}, reader.Group)
	}
	outsets := make([]Outset, len(readers))
	for i, reply := range r.Run(ctx, calls) {
		flags, err := reply.Int64Slice()
		if err == nil {
			outsets[i] = Outset{IsAtOldest: flags[0] == 1, IsUntrimmed: flags[1] == 1}
		}
	}
	return outsets
}
