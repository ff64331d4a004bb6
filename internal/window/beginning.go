package window

import (
	"context"

	"github.com/tailpost/tailpost/internal/redisrun"
	"github.com/tailpost/tailpost/internal/wire"
)

var beginningScript = withHelpers(lua("notes.lua") + `
	local key = KEYS[1]
	local source_group = ARGV[1]
	local group_name = ARGV[2]

	local notes = read_notes(key, source_group)
	if not notes.exist then
	  return '0-0' -- the source has left the key, so no relay will ever tell
	end
	return notes.beginnings[group_name] or ''`)

// ReadBeginning returns the position in a source's log after which the reader began. It is not known until the source's
// relay has recorded the group, and has checked the key again.
func ReadBeginning(
	ctx context.Context, r *redisrun.Runner, reader Reader, source string,
) (after wire.Position, isKnown bool, err error) {
	text, err := r.One(ctx, beginningScript.Call([]string{reader.Key}, wire.Reserved+source, reader.Group)).Text()
	if err != nil {
		return wire.Position{}, false, err
	}
	after, isKnown = wire.ParseShortPosition(text)
	return after, isKnown, nil
}
