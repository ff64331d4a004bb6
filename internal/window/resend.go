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

// A Place is where a group's database stands on one shard.
type Place struct {
	// Entry, unless zero, is an entry before which the group needs nothing.
	Entry     wire.EntryID
	Positions Positions
}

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

// GapKey names the Redis key that is set when a group cannot get all that it has asked for. The group must read
// nothing from that shard while the key exists. Its value gives the causes, in sentences.
func GapKey(key, group string) string { return wire.GroupKey(key, "gap", group) }

// RequestsKey names the Redis key in which requests wait for a shard's sources.
func RequestsKey(key string) string { return wire.GroupKey(key, "requests", "") }

func wantedKey(key, group string) string { return wire.GroupKey(key, "wanted", group) }

// SkippedKey names the Redis key that has the id through which a group has skipped all but other programs' entries.
func SkippedKey(key, group string) string { return wire.GroupKey(key, "skipped", group) }

// LastForeignKey names the Redis key in which a group's readers keep the id of the last entry that they have read and
// that another program wrote. Once that entry is trimmed, nothing else shows that it was not a relay's.
func LastForeignKey(key, group string) string { return wire.GroupKey(key, "foreign", group) }

// ForeignLua defines the function is_foreign, by which a script tells such an entry.
var ForeignLua = lua("foreign.lua")

// SourceKeys lists what a shard's sources may have beside it.
func SourceKeys(key string) []string { return []string{RequestsKey(key), retiredKey(key)} }

// ResendKeys lists what a group's requests may leave beside the shards.
func ResendKeys(shardKeys []string, group string) []string {
	var keys []string
	for _, key := range shardKeys {
		keys = append(keys, GapKey(key, group), wantedKey(key, group), SkippedKey(key, group), LastForeignKey(key, group))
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
		SkippedKey(r.Key, r.Group),
		LastForeignKey(r.Key, r.Group),
		retiredKey(r.Key),
		wire.RecordKey(r.Key, r.Group),
	}
}

var (
	locateScript  = withHelpers(lua("notes.lua", "requests.lua", "progress.lua", "locate.lua"))
	setBackScript = withHelpers(lua("notes.lua", "requests.lua", "progress.lua", "set_back.lua"))
	resendScript  = withHelpers(lua(
		"notes.lua", "groups.lua", "requests.lua", "progress.lua", "retired.lua", "walk.lua", "foreign.lua", "resend.lua",
	))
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

// A resendMode tells resend.lua which of the functions below is asking.
type resendMode string

const (
	modeResend           resendMode = "resend"
	modeResendUnread     resendMode = "resend_unread"
	modeExpect           resendMode = "expect"
	modeExpectWhatIsLeft resendMode = "expect_what_is_left"
	modeAcceptGap        resendMode = "accept_gap"
)

// Resend has the group skip the sources' entries that the shard has, ends its sessions, and asks each source for its
// events after the position. A source without a position sends all that the group ever got. The group reads other
// programs' entries again, and is stopped by a gap if it cannot. It is safe to call again.
func Resend(ctx context.Context, r *redisrun.Runner, reader Reader, from Place) error {
	_, err := askToResend(ctx, r, reader, modeResend, from)
	return err
}

// ResendUnread is Resend for a group whose database has all that it has acknowledged. So what has been trimmed or
// cleaned up is no gap. It does nothing to a group that a gap has stopped, or that would lose entries which no relay
// can send again. It reports whether it moved the group.
func ResendUnread(ctx context.Context, r *redisrun.Runner, reader Reader, from Positions) (resent bool, err error) {
	return askToResend(ctx, r, reader, modeResendUnread, Place{Positions: from})
}

// Expect is for a group whose place Redis has lost. It makes sure that the shard's entries go on from the positions,
// or from before them. Usually they do. Otherwise it does what Resend does, and reports that.
func Expect(ctx context.Context, r *redisrun.Runner, reader Reader, from Positions) (resent bool, err error) {
	return askToResend(ctx, r, reader, modeExpect, Place{Positions: from})
}

// ExpectWhatIsLeft is Expect for a group whose database has not gone back. A source cleans up only what the group has
// acknowledged, so nothing that is gone from its outbox is a gap, however far the positions lag.
func ExpectWhatIsLeft(ctx context.Context, r *redisrun.Runner, reader Reader, from Positions) (resent bool, err error) {
	return askToResend(ctx, r, reader, modeExpectWhatIsLeft, Place{Positions: from})
}

// AcceptGap lets a group go on that a gap has stopped: it repeats the request, for whatever is left of the events.
// It reports whether there was a gap.
func AcceptGap(ctx context.Context, r *redisrun.Runner, reader Reader) (bool, error) {
	return askToResend(ctx, r, reader, modeAcceptGap, Place{})
}

// mostForeignEntries is how many of other programs' entries a group can keep while it skips the rest. One script has to
// make them all pending, and must not keep Redis busy for long.
const mostForeignEntries = 10_000

// askToResend runs resend.lua until that has searched the whole stream, and reports whether it moved the group.
func askToResend(ctx context.Context, r *redisrun.Runner, reader Reader, mode resendMode, from Place) (bool, error) {
	if from.Positions == nil {
		from.Positions = Positions{} // nil would be encoded as null
	}
	wanted, err := json.Marshal(from.Positions)
	if err != nil {
		return false, err
	}

	searchedThrough := ""
	var foreignIDs []string
	for {
		call := resendScript.Call(reader.keys(),
			reader.Group, string(mode), wanted, from.Entry.String(), mostForeignEntries, searchedThrough)
		reply, err := r.One(ctx, call.With(foreignIDs...)).StringSlice()
		if err != nil {
			return false, err
		}
		if outcome := reply[0]; outcome != "more" {
			return outcome == "moved", nil
		}
		searchedThrough = reply[1]
		foreignIDs = append(foreignIDs, reply[2:]...)
	}
}

// A Resending says what has become of a reader's request. It is the zero value if there is none, or all is sent.
type Resending struct {
	// Gap, unless empty, says why the group cannot get all that it asked for.
	Gap string
	// Unanswered has the ids of the sources whose relays have yet to see the request.
	Unanswered []string
	// Missing has those that have yet to see it too, and have no notes in the stream. They may be gone for good.
	Missing []string
	Err     error
}

// resendingScript returns three rows: the gap, the unanswered sources and the missing ones. It leaves out precautions,
// which do not mean that the group lacks anything.
var resendingScript = withHelpers(lua("notes.lua", "requests.lua", "progress.lua") + `
	local key = KEYS[1]
	local requests_key = KEYS[2]
	local gap_key = KEYS[3]
	local group_name = ARGV[1]

	local unanswered = {}
	local missing = {}
	for source, request in pairs(requests_of_group(requests_key, group_name)) do
	  if not request.precaution then
	    local has_notes = read_notes(key, 'tailpost:' .. source).exist
	    table.insert(has_notes and unanswered or missing, source)
	  end
	end
	return {{redis.call('GET', gap_key) or ''}, unanswered, missing}`)

// Resendings looks the readers' requests up.
func Resendings(ctx context.Context, r *redisrun.Runner, readers []Reader) []Resending {
	calls := make([]redisrun.Call, len(readers))
	for i, reader := range readers {
		calls[i] = resendingScript.Call(reader.keys(), reader.Group)
	}
	resendings := make([]Resending, len(readers))
	for i, reply := range r.Run(ctx, calls) {
		rows, err := redisrun.Rows(reply)
		if err != nil {
			resendings[i].Err = err
			continue
		}
		resendings[i] = Resending{
			Gap:        rows[0][0],
			Unanswered: slices.Sorted(slices.Values(rows[1])),
			Missing:    slices.Sorted(slices.Values(rows[2])),
		}
	}
	return resendings
}
