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

const (
	// maxSeparatePayloads keeps a call within the 3,999 arguments that some services allow.
	maxSeparatePayloads = 3900
	// usualSizeWithoutPayload is enough for most packed events, so that their buffer seldom has to grow.
	usualSizeWithoutPayload = 128
)

// appendCall lays out the arguments as the first lines of append.lua expect them.
func (w Window) appendCall(a wire.Append) redisrun.Call {
	events, payloads := separatePayloads(a.Events)
	args := []any{
		w.group, string(a.From), string(a.To), len(a.Events), a.Limit.MaxLen, a.Limit.Drop, events, packRepeats(a.Repeats),
	}
	return appendScript.Call([]string{a.Key}, append(args, payloads...)...)
}

// separatePayloads joins the events, but gives the payloads of the first ones an argument each. Redis's Lua hashes
// every byte of every string that it makes, so a payload that is cut out of a longer string is hashed twice.
func separatePayloads(events []wire.PackedEvent) (joined []byte, payloads []any) {
	separate := min(len(events), maxSeparatePayloads)
	joined = make([]byte, 0, separate*usualSizeWithoutPayload)
	payloads = make([]any, separate)
	for i, e := range events[:separate] {
		joined = e.Packed.AppendWithoutPayload(joined)
		payloads[i] = e.Packed.Payload()
	}
	for _, e := range events[separate:] {
		joined = append(joined, e.Packed...)
	}
	return joined, payloads
}

func packRepeats(repeats []wire.Repeat) []byte {
	fields := make(wire.Fields, 0, 2*len(repeats))
	for _, repeat := range repeats {
		var notFor []byte
		if len(repeat.NotFor) > 0 {
			notFor, _ = json.Marshal(repeat.NotFor) //nolint:errchkjson // Strings always encode.
		}
		fields = append(fields, repeat.Position.Short(), string(notFor))
	}
	return fields.Pack()
}
