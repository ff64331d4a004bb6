// Package window keeps Redis's view of the log: appending, trimming, and the marker that says
// how far a source database has got.
//
// The marker lives inside the stream, as the name of a consumer of a reserved group. So it is
// replicated, saved, evicted and deleted with the entries, never apart from them: whatever Redis
// forgets, the marker forgets too.
package window

import (
	"context"
	_ "embed"
	"strconv"
	"strings"

	"github.com/tailpost/tailpost/internal/redisrun"
	"github.com/tailpost/tailpost/internal/wire"
)

var (
	//go:embed append.lua
	appendLua string
	//go:embed notes.lua
	notesLua string
	//go:embed removals.lua
	removalsLua string
	//go:embed reset.lua
	resetLua string
	//go:embed rewind.lua
	rewindLua string
	//go:embed check_and_trim.lua
	tendLua string

	appendScript = redisrun.NewScript(appendLua)
	resetScript  = withNotes(resetLua)
	rewindScript = withNotes(rewindLua)
	tendScript   = withNotes(removalsLua + tendLua)
)

func withNotes(source string) *redisrun.Script {
	return redisrun.NewScript(redisrun.Helpers + notesLua + source)
}

// A Window is one source's access to Redis.
type Window struct {
	redis *redisrun.Runner
	group string
}

// New returns the window of the given source.
func New(redis *redisrun.Runner, source string) Window { return Window{redis, wire.Reserved + source} }

// Append runs the appends, each wholly or not at all. One that is resent or stale changes nothing.
func (w Window) Append(ctx context.Context, appends []Append) []Appended {
	calls := make([]redisrun.Call, len(appends))
	for i, a := range appends {
		calls[i] = appendScript.Call([]string{a.Key},
			w.group, string(a.From), string(a.To), a.Count, a.Limit.MaxLen, a.Limit.Drop, []byte(a.Events))
	}
	outcomes := make([]Appended, len(appends))
	for i, reply := range w.redis.Run(ctx, calls) {
		switch room, err := reply.Int64(); room {
		case -1:
			outcomes[i].Err = ErrMoved
		case -2:
			outcomes[i].Err = ErrFull
		default:
			outcomes[i] = Appended{Room: room, Err: err}
		}
	}
	return outcomes
}

// Tend runs the tends.
func (w Window) Tend(ctx context.Context, tends []Tend) []Tended {
	calls := make([]redisrun.Call, len(tends))
	for i, t := range tends {
		keys, controls := []string{t.Key}, []string(nil)
		for group, control := range t.Controls {
			keys, controls = append(keys, wire.ControlKey(t.Key, group)), append(controls, control.Encode())
		}
		for _, group := range t.Groups {
			keys = append(keys, wire.UnfinishedKey(t.Key, group))
		}
		calls[i] = tendScript.Call(keys, w.group, string(t.Marker), t.Since.Unix(), t.Keep.Milliseconds(), t.Limit.MaxLen,
			t.Wanted, t.Limit.Drop, t.Appended, t.Cleared, len(controls)).With(controls...).With(t.Groups...)
	}
	outcomes := make([]Tended, len(tends))
	for i, reply := range w.redis.Run(ctx, calls) {
		switch words, err := reply.StringSlice(); {
		case err != nil:
			outcomes[i].Err = err
		case len(words) == 1:
			outcomes[i].Marker = wire.Marker(words[0])
		case len(words) == 3:
			outcomes[i] = Tended{Marker: wire.Marker(words[0]), Again: Stretch{After: wire.ParseEntryID(words[1]), Through: wire.ParseEntryID(words[2])}}
		default:
			outcomes[i] = Tended{
				Marker: wire.Marker(words[0]), Length: number(words[1]), Floor: wire.Marker(words[2]),
				Slowest: words[3], WentBack: words[4], Groups: words[5:],
			}
		}
	}
	return outcomes
}

// Reset runs the resets. Only a Tend tells whether one took effect.
func (w Window) Reset(ctx context.Context, resets []Reset) []error {
	calls := make([]redisrun.Call, len(resets))
	for i, r := range resets {
		calls[i] = resetScript.Call([]string{r.Key}, w.group, string(r.Seen), string(r.To))
	}
	errs := make([]error, len(resets))
	for i, reply := range w.redis.Run(ctx, calls) {
		errs[i] = reply.Err()
	}
	return errs
}

// Rewind moves the keys' markers back to the position, and into the era from the one before it. A group,
// if named, is created so that the repeated events are the first it reads.
func (w Window) Rewind(ctx context.Context, keys []string, to wire.Position, era wire.Era, newGroup string) error {
	old := wire.Era{Shards: era.Shards, Replays: era.Replays - 1}
	return onEach(ctx, w.redis, rewindScript, keys, w.group, string(to.Marker(old)), string(to.Marker(era)), newGroup)
}

// Fence moves the streams' markers from these eras into the next, where they stand, so that Redis refuses
// any append that was read before. It returns the streams of which it has moved some, even with an error.
func (w Window) Fence(ctx context.Context, eras map[string]wire.Era, end wire.Position) (moved []string, err error) {
	var calls []redisrun.Call
	var streams []string
	for stream, era := range eras {
		next := wire.Era{Shards: era.Shards, Replays: era.Replays + 1}
		for _, key := range wire.ShardKeys(stream, era.Shards) {
			calls, streams = append(calls, rewindScript.Call([]string{key}, w.group, string(end.Marker(era)), string(end.Marker(next)), "")), append(streams, stream)
		}
	}
	for i, reply := range w.redis.Run(ctx, calls) {
		if n, failed := reply.Int64(); n == 1 {
			moved = append(moved, streams[i])
		} else if failed != nil && !strings.Contains(failed.Error(), "WRONGTYPE") {
			err = failed
		}
	}
	return moved, err
}

// Withdrawals returns the resets that would remove the source's notes from the keys as they are now.
func (w Window) Withdrawals(ctx context.Context, keys []string) (resets []Reset, err error) {
	for i, survey := range Surveys(ctx, w.redis, keys, 1) {
		if survey.Err != nil {
			return nil, survey.Err
		}
		for _, source := range survey.Sources {
			if wire.Reserved+source.ID == w.group {
				resets = append(resets, Reset{Key: keys[i], Seen: source.Marker})
			}
		}
	}
	return resets, nil
}

func onEach(ctx context.Context, redis *redisrun.Runner, script *redisrun.Script, keys []string, args ...string) error {
	calls := make([]redisrun.Call, len(keys))
	for i, key := range keys {
		calls[i] = script.Call([]string{key}).With(args...)
	}
	return redis.All(ctx, calls)
}

// number reads an integer that a script has printed.
func number(text string) int64 {
	n, _ := strconv.ParseInt(text, 10, 64)
	return n
}
