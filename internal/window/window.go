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
	"errors"
	"strconv"
	"strings"
	"time"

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
	//go:embed tend.lua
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

// Limit bounds a key's length.
type Limit struct {
	MaxLen int64
	// Drop makes room by discarding the oldest entries, acknowledged or not.
	Drop bool
}

// An Append adds events to a key whose marker is From, and moves the marker to To.
type Append struct {
	Key      string
	From, To wire.Marker
	Limit    Limit
	Count    int
	Events   wire.Packed
}

// The ways in which a working Redis turns down an Append.
var (
	ErrMoved = errors.New("the marker is not where it was left")
	ErrFull  = errors.New("the stream is at its max-len")
)

// Appended is the outcome of an Append.
type Appended struct {
	Room int64
	Err  error
}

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
			outcomes[i] = Appended{room, err}
		}
	}
	return outcomes
}

// A Tend looks after a key whose marker is as expected.
type Tend struct {
	Key    string
	Marker wire.Marker
	// Groups are those recorded in Postgres. One that Redis has lost is created again.
	Groups []string
	// Keep is how long acknowledged entries stay.
	Keep  time.Duration
	Limit Limit
	// Wanted is how many entries to make room for.
	Wanted int64
	// Since tells consumers that no event sequenced earlier can be sent again.
	Since time.Time
	// Controls, by group, are written unless Redis has later ones. A lane is tended before it is
	// refilled, so no entry is there before them.
	Controls map[string]wire.Control
	// Appended counts the entries added since the last Tend.
	Appended int64
	// Cleared means that the source's entries in the last Again have been deleted.
	Cleared bool
}

// Tended is the outcome of a Tend. If Marker is not the expected one, nothing was done.
type Tended struct {
	Marker wire.Marker // empty if there is none
	// Again, unless zero, means that someone else has removed entries which a group needed. The marker
	// has gone back, so the source's entries in this stretch will come again. Nothing was done.
	Again  Stretch
	Length int64
	// Floor is a position up to which the key has been trimmed. It may lag, and may be empty.
	Floor wire.Marker
	// Groups now exist, and Slowest is the one that has acknowledged least.
	Groups  []string
	Slowest string
	// WentBack is a group whose pending entries were dropped, and which reads them again.
	WentBack string
	Err      error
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
			outcomes[i] = Tended{Marker: wire.Marker(words[0]), Again: Stretch{wire.ParseEntryID(words[1]), wire.ParseEntryID(words[2])}}
		default:
			outcomes[i] = Tended{
				Marker: wire.Marker(words[0]), Length: number(words[1]), Floor: wire.Marker(words[2]),
				Slowest: words[3], WentBack: words[4], Groups: words[5:],
			}
		}
	}
	return outcomes
}

// A Reset starts a key afresh from To, provided that its marker is still Seen. Without To, it
// removes the source's notes.
type Reset struct {
	Key      string
	Seen, To wire.Marker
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
