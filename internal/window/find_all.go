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
// written only say where to look first. With an error, it returns those that it had found by then, and the
// stretches that it had yet to look through.
func FindAll(
	ctx context.Context, r *redisrun.Runner, key string, in wire.Stretch, writtenAt map[string]time.Time,
) (entries map[string]wire.EntryID, unsearched []wire.Stretch, err error) {
	entries = map[string]wire.EntryID{}
	if in.Empty() || len(writtenAt) == 0 {
		return entries, nil, nil
	}
	earliest := slices.MinFunc(slices.Collect(maps.Values(writtenAt)), time.Time.Compare)
	earliestText := earliest.UTC().Format("2006-01-02T15:04:05.999999")
	millis, err := r.One(ctx, nearScript.Call([]string{key}, in.After.Millis, in.Through.Millis, earliestText)).Uint64()
	if err != nil {
		return nil, []wire.Stretch{in}, err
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
	unsearched = []wire.Stretch{likely, unlikely}
	for len(unsearched) > 0 && len(entries) < len(writtenAt) {
		if unsearched[0].Empty() {
			unsearched = unsearched[1:]
			continue
		}
		page, rest, err := Scan(ctx, r, key, unsearched[0], match)
		if err != nil {
			return entries, unsearched, err
		}
		for _, found := range page {
			if _, isWanted := writtenAt[found.EventID]; isWanted {
				entries[found.EventID] = found.ID
			}
		}
		unsearched[0] = rest
	}
	return entries, nil, nil
}
