package window

import (
	"context"
	"strings"

	"github.com/tailpost/tailpost/internal/redisrun"
	"github.com/tailpost/tailpost/internal/wire"
)

var (
	resetScript  = withHelpers(lua("notes.lua", "requests.lua", "reset.lua"))
	rewindScript = withHelpers(lua("notes.lua", "rewind.lua"))
)

// Reset runs the resets. One whose key no longer has the marker and the requests that were seen does nothing, and
// that is not an error. So only a later CheckAndTrim tells whether a reset took effect.
func (w Window) Reset(ctx context.Context, resets []wire.Reset) []error {
	calls := make([]redisrun.Call, len(resets))
	for i, reset := range resets {
		calls[i] = w.resetCall(reset)
	}
	errs := make([]error, len(resets))
	for i, reply := range w.redis.Run(ctx, calls) {
		errs[i] = reply.Err()
	}
	return errs
}

// resetCall lays out the keys and arguments as the first lines of reset.lua expect them.
func (w Window) resetCall(reset wire.Reset) redisrun.Call {
	keys := []string{reset.Key, RequestsKey(reset.Key)}
	var gaps []string
	for _, gap := range reset.Gaps {
		keys = append(keys, GapKey(reset.Key, gap.Group))
		gaps = append(gaps, gap.Group, gap.Cause)
	}
	call := resetScript.Call(keys, w.group, string(reset.Seen), string(reset.To), string(reset.Answered))
	return call.With(gaps...)
}

// Withdrawals returns the resets that would remove the source's notes from the keys as they are now.
func (w Window) Withdrawals(ctx context.Context, keys []string) ([]wire.Reset, error) {
	var resets []wire.Reset
	for i, survey := range Surveys(ctx, w.redis, keys, 1) {
		if survey.Err != nil {
			return nil, survey.Err
		}
		for _, source := range survey.Sources {
			if wire.Reserved+source.ID == w.group {
				resets = append(resets, wire.Reset{Key: keys[i], Seen: source.Marker})
			}
		}
	}
	return resets, nil
}

// Rewind starts a replay: it moves the keys' markers back to the position, and into the given era from the
// one before it. If newGroup is not empty, it creates that group so that it reads the repeated events first.
func (w Window) Rewind(ctx context.Context, keys []string, to wire.Position, era wire.Era, newGroup string) error {
	oldEra := wire.Era{Shards: era.Shards, Replays: era.Replays - 1}
	return runOnEach(ctx, w.redis, rewindScript, keys,
		w.group, string(to.Marker(oldEra)), string(to.Marker(era)), newGroup)
}

// Fence makes Redis refuse any append whose events were read from Postgres before now. It moves each stream's
// markers from the given era into the next. end must be the end of the log, so that no marker moves back.
//
// It returns a stream's name once for each of its markers that moved, even if it also returns an error.
func (w Window) Fence(ctx context.Context, eras map[string]wire.Era, end wire.Position) ([]string, error) {
	const noNewGroup = ""
	var calls []redisrun.Call
	var streamOfCall []string
	for stream, era := range eras {
		nextEra := wire.Era{Shards: era.Shards, Replays: era.Replays + 1}
		oldEraMarker := string(end.Marker(era))
		target := string(end.Marker(nextEra))
		for _, key := range wire.ShardKeys(stream, era.Shards) {
			calls = append(calls, rewindScript.Call([]string{key}, w.group, oldEraMarker, target, noNewGroup))
			streamOfCall = append(streamOfCall, stream)
		}
	}

	var movedStreams []string
	var lastErr error
	for i, reply := range w.redis.Run(ctx, calls) {
		moved, err := reply.Bool()
		// A key that is no stream takes no append, so it needs no fence.
		if err != nil && !strings.Contains(err.Error(), "WRONGTYPE") {
			lastErr = err
		}
		if moved {
			movedStreams = append(movedStreams, streamOfCall[i])
		}
	}
	return movedStreams, lastErr
}
