package group

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"slices"
	"strings"

	"github.com/tailpost/tailpost/internal/redisrun"
	"github.com/tailpost/tailpost/internal/wire"
)

// An entry is acknowledged when its event has been applied, but also when it has been parked or given up. A group's
// record tells these apart for those who cannot see the group's database. It is a hash beside each shard, so that Redis
// loses it, and goes back with it, together with the acknowledgements. These are its fields:
//
//	e:EVENT_ID     a Mention of each event that was set aside
//	k:KEY_HASH     the id of the dead letter that holds a key
//	r:EVENT_ID     the ends of the ids under which other events with this id are mentioned: see store.ReusedID
//	opened         "SHARDS FROM MILLISECONDS CREATED_AT TOKEN": see tend_record.lua
//	whole          it has been restored from the group's store; in microseconds, the time from which it is complete
//	start          the latest time before which the group has been told to skip events, in microseconds
//	restore:TOKEN  how many pages a session has restored so far
//
// An event is mentioned before its entry is acknowledged, and the mention goes only after the event's effect has
// committed. So a crash can leave a mention too many, but never one too few.

// RecordKey names the Redis key of a group's record of one shard.
func RecordKey(shardKey, group string) string { return wire.RecordKey(shardKey, group) }

// EvidenceKeys names what a group's consumers keep beside a shard that says what became of an entry.
type EvidenceKeys struct{ Record, Tries, Owners string }

// EvidenceOf returns a group's keys for one shard.
func EvidenceOf(shardKey, group string) EvidenceKeys {
	return EvidenceKeys{
		Record: RecordKey(shardKey, group),
		Tries:  triesKey(shardKey, group),
		Owners: ownersKey(shardKey, group),
	}
}

// CountTraces returns the call that counts what a group has beside a stream only if the kit has consumed it.
func CountTraces(stream, group string) redisrun.Call {
	return countKeysScript.Call([]string{recordShardsKey(stream, group), reportsKey(stream, group)})
}

var countKeysScript = redisrun.NewScript(`return redis.call('EXISTS', unpack(KEYS))`)

// A Mention is what a record says of an event.
type Mention string

// The mentions. HoldingLetter makes one more.
const (
	// NoMention is that of an event which has been applied, or has yet to be acknowledged.
	NoMention Mention = ""
	Parked    Mention = "parked"
	Dead      Mention = "dead"
	// Revived is a dead letter whose retry has been asked for.
	Revived   Mention = "revived"
	Discarded Mention = "discarded"
	// Unsure means that the store has yet to be asked.
	Unsure Mention = "unsure"
)

// HoldingLetter is the mention of a dead letter that holds a key.
func HoldingLetter(key []byte) Mention { return Dead + " " + Mention(KeyHash(key)) }

// Kind returns one of the constants.
func (m Mention) Kind() Mention {
	kind, _, _ := strings.Cut(string(m), " ")
	return Mention(kind)
}

// KeyHash stands for a key in a record, so that the record has nothing to erase.
// The SQL function tailpost.locate_events makes the same.
func KeyHash(key []byte) string {
	sum := sha256.Sum256(key)
	return hex.EncodeToString(sum[:12])
}

// A Change replaces what a record says of an event.
type Change struct {
	EventID string
	To      Mention
	// If, unless empty, is the kind of mention that the event must have for the change to be made.
	If Mention
}

// Unmentioned is the If of a Change for an event that has no mention.
const Unmentioned Mention = "none"

// changesPerCall bounds how long a script keeps Redis busy.
const changesPerCall = 1000

var changeRecordScript = redisrun.NewScript(readLua("record.lua") + `
	change_record(KEYS[1], 1)
	return 1`)

func withChanges(call redisrun.Call, changes []Change) redisrun.Call {
	for _, change := range changes {
		call = call.With(change.EventID, string(change.If), string(change.To))
	}
	return call
}

// ChangeRecord makes the changes in a group's record of one shard.
func ChangeRecord(ctx context.Context, r *redisrun.Runner, shardKey, group string, changes []Change) error {
	for page := range slices.Chunk(changes, changesPerCall) {
		call := withChanges(changeRecordScript.Call([]string{RecordKey(shardKey, group)}), page)
		if err := r.One(ctx, call).Err(); err != nil {
			return err
		}
	}
	return nil
}

// A Mentioned is an event that a record mentions.
type Mentioned struct {
	EventID string
	Mention Mention
}

// FirstPage is the cursor at which a pass through a record begins, and which it returns to at its end.
const FirstPage = "0"

// mentionsAmong picks the events out of a record's fields and values.
func mentionsAmong(fieldsAndValues []string) []Mentioned {
	var mentions []Mentioned
	for pair := range slices.Chunk(fieldsAndValues, 2) {
		eventID, isEvent := strings.CutPrefix(pair[0], "e:")
		if isEvent {
			mentions = append(mentions, Mentioned{EventID: eventID, Mention: Mention(pair[1])})
		}
	}
	return mentions
}

// ReadRecord passes all that a group's record of one shard mentions to visit, a page at a time.
func ReadRecord(ctx context.Context, r *redisrun.Runner, shardKey, group string, visit func([]Mentioned)) error {
	cursor := FirstPage
	for {
		scan := redisrun.Command("hscan", RecordKey(shardKey, group), cursor, "COUNT", changesPerCall)
		reply, err := r.One(ctx, scan).Slice()
		if err != nil {
			return err
		}
		visit(mentionsAmong(redisrun.Strings(reply[1])))
		cursor, _ = reply[0].(string)
		if cursor == FirstPage {
			return nil
		}
	}
}
