// Package window keeps Redis's view of the log: appending, trimming, and the marker that says
// how far a source database has got.
//
// The marker lives inside the stream, as the name of a consumer of a reserved group. So it is
// replicated, saved, evicted and deleted with the entries, never apart from them: whatever Redis
// forgets, the marker forgets too. A source keeps a few more facts in the same way. They are called
// its notes, and notes.lua lists them.
package window

import (
	"context"
	"encoding/json"

	"github.com/tailpost/tailpost/internal/redisrun"
	"github.com/tailpost/tailpost/internal/wire"
)

// A Window is one source's access to Redis.
type Window struct {
	redis *redisrun.Runner
	// group is the source's reserved group, which has its marker and its other notes.
	group string
}

// New returns the window of the given source.
func New(redis *redisrun.Runner, source string) Window {
	return Window{redis: redis, group: wire.Reserved + source}
}

var appendScript = redisrun.NewScript(lua("append.lua"))

// What append.lua returns, in place of the room that is left, when it refuses.
const (
	replyMarkerMoved = -1
	replyStreamFull  = -2
)

// Append runs the appends, each wholly or not at all. One that is resent or stale changes nothing.
func (w Window) Append(ctx context.Context, appends []wire.Append) []wire.Appended {
	calls := make([]redisrun.Call, len(appends))
	for i, a := range appends {
		calls[i] = w.appendCall(a)
	}
	outcomes := make([]wire.Appended, len(appends))
	for i, reply := range w.redis.Run(ctx, calls) {
		room, err := reply.Int64()
		switch {
		case err != nil:
			outcomes[i].Err = err
		case room == replyMarkerMoved:
			outcomes[i].Err = wire.ErrMoved
		case room == replyStreamFull:
			outcomes[i].Err = wire.ErrFull
		default:
			outcomes[i].Room = room
		}
	}
	return outcomes
}

// appendCall lays out the arguments as the first lines of append.lua expect them.
func (w Window) appendCall(a wire.Append) redisrun.Call {
	call := appendScript.Call([]string{a.Key},
		w.group, string(a.From), string(a.To), a.Count, a.Limit.MaxLen, a.Limit.Drop, []byte(a.Events))
	if len(a.Repeats) == 0 {
		return call
	}
	repeats := make([]string, 0, 2*len(a.Repeats))
	for _, repeat := range a.Repeats {
		var notFor []byte
		if len(repeat.NotFor) > 0 {
			notFor, _ = json.Marshal(repeat.NotFor) //nolint:errchkjson // Strings always encode.
		}
		repeats = append(repeats, repeat.Position.Short(), string(notFor))
	}
	return call.With(repeats...)
}
