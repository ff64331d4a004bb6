package window

import (
	"context"

	"github.com/tailpost/tailpost/internal/redisrun"
	"github.com/tailpost/tailpost/internal/wire"
)

var createGroupScript = withHelpers(`
	local key = KEYS[1]
	local group = ARGV[1]

	allow_when_full(key)
	create_group(key, group, '0')
	return 1`)

// CreateGroup creates a group at the oldest entry of each key that lacks it.
func CreateGroup(ctx context.Context, r *redisrun.Runner, keys []string, group string) error {
	return runOnEach(ctx, r, createGroupScript, keys, group)
}

var destroyGroupScript = withHelpers(lua("notes.lua", "requests.lua", "progress.lua") + `
	local key = KEYS[1]
	local group = ARGV[1]

	if redis.call('TYPE', key).ok ~= 'stream' then
	  return 0
	end
	-- A later group of the same name has a beginning of its own.
	local sources = read_sources_and_group(key, group)
	for _, notes in pairs(sources) do
	  local position = notes.beginnings[group]
	  if position then
	    erase_note(notes, beginning_name(group, position))
	  end
	end
	return redis.call('XGROUP', 'DESTROY', key, group)`)

// DestroyGroup removes a group from each key that has it.
func DestroyGroup(ctx context.Context, r *redisrun.Runner, keys []string, group string) error {
	return runOnEach(ctx, r, destroyGroupScript, keys, group)
}

var controlScript = withHelpers(lua("groups.lua") + `
	local control_key = KEYS[1]
	local control = ARGV[1]

	write_control(control_key, control)
	return 1`)

// WriteControl gives a group its control at once, without waiting for the relay's next check to write it.
func WriteControl(ctx context.Context, r *redisrun.Runner, keys []string, group string, control wire.Control) error {
	controlKeys := make([]string, len(keys))
	for i, key := range keys {
		controlKeys[i] = wire.ControlKey(key, group)
	}
	return runOnEach(ctx, r, controlScript, controlKeys, control.Encode())
}
