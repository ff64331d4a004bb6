package window

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/tailpost/tailpost/internal/redisrun"
	"github.com/tailpost/tailpost/internal/wire"
)

// NotesLua lets another package's script read a source's notes, and ask what a group still needs. It goes after
// redisrun.Helpers.
var NotesLua = lua("notes.lua", "groups.lua", "removals.lua")

var nearScript = withHelpers(lua("near.lua"))

// FindAll returns the entry of each of the events that a stretch has, by event id. The times at which the events were
// written only say where to look first. With an error, it returns those that it had found by then.
func FindAll(
	ctx context.Context, r *redisrun.Runner, key string, in wire.Stretch, writtenAt map[string]time.Time,
) (map[string]wire.EntryID, error) {
	entries := map[string]wire.EntryID{}
	if in.Empty() || len(writtenAt) == 0 {
		return entries, nil
	}
	earliest := slices.MinFunc(slices.Collect(maps.Values(writtenAt)), time.Time.Compare)
	earliestText := earliest.UTC().Format("2006-01-02T15:04:05.999999")
	millis, err := r.One(ctx, nearScript.Call([]string{key}, in.After.Millis, in.Through.Millis, earliestText)).Uint64()
	if err != nil {
		return nil, err
	}
	near := wire.EntryID{Millis: millis}
	if near.Compare(in.After) < 0 {
		near = in.After
	}
	likely := wire.Stretch{After: near, Through: in.Through}
	unlikely := wire.Stretch{After: in.After, Through: near}

	// For one event, Redis can leave the other entries out of its reply.
	var match Match
	if len(writtenAt) == 1 {
		match = Match{Field: "event_id", Value: slices.Collect(maps.Keys(writtenAt))[0]}
	}
	for _, stretch := range []wire.Stretch{likely, unlikely} {
		for !stretch.Empty() && len(entries) < len(writtenAt) {
			page, rest, err := Scan(ctx, r, key, stretch, match)
			if err != nil {
				return entries, err
			}
			for _, found := range page {
				if _, isWanted := writtenAt[found.EventID]; isWanted {
					entries[found.EventID] = found.ID
				}
			}
			stretch = rest
		}
	}
	return entries, nil
}
