package window

import (
	"context"
	"encoding/json"
	"maps"
	"slices"

	"github.com/tailpost/tailpost/internal/redisrun"
	"github.com/tailpost/tailpost/internal/wire"
)

// When a consumer's database goes back in time, its group needs entries again that it has acknowledged. If the stream
// still has them, SetBack is enough. Otherwise Resend leaves a request for each source, whose relay lowers its floor
// and refills the stream. The consumer says what it wants as Positions, which it learns from Locate while all is well.

// A Reader is a group on one shard's key.
type Reader struct{ Key, Group string }

// Positions has, for each source's id, a position in its log up to which a group needs nothing.
// An empty marker means that the position is not known.
type Positions map[string]wire.Marker

// Earliest returns each source's earliest position over all the shards. It is not known unless every shard knows it.
func Earliest(shards ...Positions) Positions {
	earliest := Positions{}
	for _, shard := range shards {
		maps.Copy(earliest, shard)
	}
	for source := range earliest {
		for _, shard := range shards {
			earliest[source] = earlierMarker(earliest[source], shard[source])
		}
	}
	return earliest
}

func earlierMarker(a, b wire.Marker) wire.Marker {
	positionA, knowsA := a.AnyPosition()
	positionB, knowsB := b.AnyPosition()
	switch {
	case !knowsA || !knowsB:
		return ""
	case positionB.Before(positionA):
		return b
	default:
		return a
	}
}

// GapKey names the Redis key that a relay sets when it cannot send all that a group has asked for. The group must read
// nothing from that shard while the key exists. Its value is a sentence that gives the cause.
func GapKey(key, group string) string { return wire.GroupKey(key, "gap", group) }

// RequestsKey names the Redis key in which requests wait for a shard's sources.
func RequestsKey(key string) string { return wire.GroupKey(key, "requests", "") }

func wantedKey(key, group string) string { return wire.GroupKey(key, "wanted", group) }

// ResendKeys lists what a group's requests may leave beside the shards.
func ResendKeys(shardKeys []string, group string) []string {
	var keys []string
	for _, key := range shardKeys {
		keys = append(keys, GapKey(key, group), wantedKey(key, group))
	}
	return keys
}

// keys lists those that the scripts of this file take.
func (r Reader) keys() []string {
	return []string{
		r.Key,
		RequestsKey(r.Key),
		GapKey(r.Key, r.Group),
		wire.UnfinishedKey(r.Key, r.Group),
		wantedKey(r.Key, r.Group),
	}
}

var (
	locateScript  = withHelpers(lua("notes.lua", "requests.lua", "progress.lua", "locate.lua"))
	setBackScript = withHelpers(lua("notes.lua", "requests.lua", "progress.lua", "set_back.lua"))
	resendScript  = withHelpers(lua("notes.lua", "groups.lua", "requests.lua", "progress.lua", "resend.lua"))
)

// A Need names the oldest entry that a reader still needs. If it needs none, that is the id after its last entry.
type Need struct {
	Reader
	Needed wire.EntryID
}

// Located has the positions below a Need's entry.
type Located struct {
	Positions Positions
	Err       error
}

// Locate finds each source's position below each of the entries. The position may be some way below, unless the
// reader has finished the whole stream.
func Locate(ctx context.Context, r *redisrun.Runner, needs []Need) []Located {
	calls := make([]redisrun.Call, len(needs))
	for i, need := range needs {
		calls[i] = locateScript.Call(need.keys(), need.Group, need.Needed.String())
	}
	located := make([]Located, len(needs))
	for i, reply := range r.Run(ctx, calls) {
		words, err := reply.StringSlice()
		if err != nil {
			located[i].Err = err
			continue
		}
		located[i].Positions = Positions{}
		for pair := range slices.Chunk(words, 2) {
			located[i].Positions[pair[0]] = wire.Marker(pair[1])
		}
	}
	return located
}

// SetBack has the group read again from an entry on, and ends its sessions. The id must be that of a real entry.
// It reports false, and changes nothing, unless the stream still has that entry and all after it.
func SetBack(ctx context.Context, r *redisrun.Runner, reader Reader, from wire.EntryID) (bool, error) {
	return r.One(ctx, setBackScript.Call(reader.keys(), reader.Group, from.String())).Bool()
}

// Resend has the group skip the entries that the shard has, ends its sessions, and asks each source for its events
// after the position. A source without a position sends all that the group ever got. It is safe to call again.
func Resend(ctx context.Context, r *redisrun.Runner, reader Reader, from Positions) error {
	_, err := askToResend(ctx, r, reader, "resend", from)
	return err
}

// Expect is for a group whose place Redis has lost. It makes sure that the shard's entries go on from the positions,
// or from before them. Usually they do. Otherwise it does what Resend does, and reports that.
func Expect(ctx context.Context, r *redisrun.Runner, reader Reader, from Positions) (resent bool, err error) {
	return askToResend(ctx, r, reader, "expect", from)
}

// AcceptGap lets a group go on that a gap has stopped: it repeats the request, for whatever is left of the events.
// It reports whether there was a gap.
func AcceptGap(ctx context.Context, r *redisrun.Runner, reader Reader) (bool, error) {
	return askToResend(ctx, r, reader, "accept_gap", nil)
}

func askToResend(ctx context.Context, r *redisrun.Runner, reader Reader, mode string, from Positions) (bool, error) {
	if from == nil {
		from = Positions{} // nil would be encoded as null
	}
	wanted, err := json.Marshal(from)
	if err != nil {
		return false, err
	}
	return r.One(ctx, resendScript.Call(reader.keys(), reader.Group, mode, wanted)).Bool()
}

// A Resending says what has become of a reader's request. It is the zero value if there is none, or all is sent.
type Resending struct {
	// Gap, unless empty, says why a source cannot send all that was asked for.
	Gap string
	// Unanswered has the ids of the sources whose relays have yet to see the request.
	Unanswered []string
	Err        error
}

var resendingScript = withHelpers(lua("notes.lua", "requests.lua", "progress.lua") + `
	local key = KEYS[1]
	local requests_key = KEYS[2]
	local gap_key = KEYS[3]
	local group_name = ARGV[1]

	local reply = {redis.call('GET', gap_key) or ''}
	for source in pairs(sources_asked_by(requests_key, group_name)) do
	  -- A source without notes may have been retired, and would then be waited for for ever.
	  if read_notes(key, 'tailpost:' .. source).exist then
	    table.insert(reply, source)
	  end
	end
	return reply`)

// Resendings looks the readers' requests up.
func Resendings(ctx context.Context, r *redisrun.Runner, readers []Reader) []Resending {
	calls := make([]redisrun.Call, len(readers))
	for i, reader := range readers {
		calls[i] = resendingScript.Call(reader.keys(), reader.Group)
	}
	resendings := make([]Resending, len(readers))
	for i, reply := range r.Run(ctx, calls) {
		words, err := reply.StringSlice()
		if err != nil {
			resendings[i].Err = err
			continue
		}
		resendings[i] = Resending{Gap: words[0], Unanswered: slices.Sorted(slices.Values(words[1:]))}
	}
	return resendings
}
