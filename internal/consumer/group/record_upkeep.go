package group

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tailpost/tailpost/internal/redisrun"
	"github.com/tailpost/tailpost/internal/window"
	"github.com/tailpost/tailpost/internal/wire"
)

// These are the calls by which a shard's owner opens its record, restores it and looks through it.

var (
	tendRecordScript    = sessionScript("tend_record.lua")
	restoreRecordScript = redisrun.NewScript(readLua("record.lua") + readLua("restore_record.lua"))
)

// An Opening says when and where a record began. The zero value is that of a missing record.
type Opening struct {
	Shards int
	// From is the oldest entry that the group needed. It may have been moved past earlier ones without reading them.
	From wire.EntryID
	// Since is when the event of that entry was written or, if there was none, when the record was opened.
	Since time.Time
	// text differs for each opening.
	text string
}

// ParseOpening reads a record's field "opened".
func ParseOpening(text string) Opening {
	words := strings.Fields(text)
	if len(words) < 4 {
		return Opening{}
	}
	shards, _ := strconv.Atoi(words[0])
	millis, _ := strconv.ParseInt(words[2], 10, 64)
	opening := Opening{Shards: shards, From: wire.ParseEntryID(words[1]), Since: time.UnixMilli(millis), text: text}
	writtenAt, err := time.Parse(time.RFC3339Nano, words[3])
	if err == nil && writtenAt.Before(opening.Since) {
		opening.Since = writtenAt
	}
	return opening
}

// A RecordVisit asks for a page of the record of a session's shard.
type RecordVisit struct {
	Session *Session
	Cursor  string
}

// A RecordPage answers a RecordVisit.
type RecordPage struct {
	Opening Opening
	// IsWhole means that the record has been restored.
	IsWhole  bool
	Mentions []Mentioned
	Next     string
	// Err is ErrLost if the session is over.
	Err error
}

// VisitRecords opens the records that are missing, and returns a page of each.
func VisitRecords(ctx context.Context, r *redisrun.Runner, visits []RecordVisit) []RecordPage {
	calls := make([]redisrun.Call, len(visits))
	for i, visit := range visits {
		s := visit.Session
		keys := append(slices.Clone(s.keys), window.SkippedKey(s.Key(), s.Group), RecordKey(s.Key(), s.Group))
		calls[i] = tendRecordScript.Call(keys, s.Group, s.Consumer, s.token, s.steps.Load(), s.Shards, visit.Cursor)
	}
	pages := make([]RecordPage, len(visits))
	for i, reply := range r.Run(ctx, calls) {
		pages[i] = parseRecordPage(reply)
	}
	return pages
}

func parseRecordPage(reply redisrun.Reply) RecordPage {
	rows, err := redisrun.Rows(reply)
	if err != nil {
		return RecordPage{Err: err}
	}
	if len(rows) == 0 {
		return RecordPage{Err: ErrLost}
	}
	opened, whole, next := rows[0][0], rows[0][1], rows[0][2]
	return RecordPage{Opening: ParseOpening(opened), IsWhole: whole != "", Mentions: mentionsAmong(rows[1]), Next: next}
}

// A Restoration copies what a store has into one record. The store must be read after the record was opened.
//
// If Redis loses any of it on the way, the rest does nothing, and the record is not whole at the next visit either.
type Restoration struct {
	Session *Session
	Opening Opening
	pages   int
	isVoid  bool
}

// Add writes some of the store's events.
func (x *Restoration) Add(ctx context.Context, r *redisrun.Runner, changes []Change) error {
	for page := range slices.Chunk(changes, changesPerCall) {
		if err := x.write(ctx, r, page, ""); err != nil {
			return err
		}
	}
	return nil
}

// Finish makes the record whole. Unless since is zero, it may lack events that were written earlier.
func (x *Restoration) Finish(ctx context.Context, r *redisrun.Runner, since time.Time) error {
	return x.write(ctx, r, nil, strconv.FormatInt(since.UnixMicro(), 10))
}

func (x *Restoration) write(ctx context.Context, r *redisrun.Runner, changes []Change, whole string) error {
	if x.isVoid {
		return nil
	}
	s := x.Session
	call := restoreRecordScript.Call([]string{RecordKey(s.Key(), s.Group)}, x.Opening.text, s.token, x.pages, whole)
	accepted, err := r.One(ctx, withChanges(call, changes)).Bool()
	x.isVoid = !accepted
	x.pages++
	return err
}

// recordShardsKey names the key that has the shard count under which a group last kept records.
func recordShardsKey(stream, group string) string {
	return wire.GroupKey(stream, "record-shards", group)
}

var setRecordShardsScript = redisrun.NewScript(`
	redis.call('DEL', KEYS[1]) -- a script that has deleted something may write even in a full Redis
	return redis.call('SET', KEYS[1], ARGV[1])`)

// DropFormerRecords deletes the records of the shards that the stream had under its previous count. They would be out
// of date if that count came back.
func DropFormerRecords(ctx context.Context, r *redisrun.Runner, shard Shard) error {
	countKey := recordShardsKey(shard.Stream, shard.Group)
	formerCount, err := r.One(ctx, redisrun.Command("get", countKey)).Int()
	if err != nil && !errors.Is(err, redis.Nil) {
		return err
	}
	if formerCount == shard.Shards {
		return nil
	}

	presentKeys := wire.ShardKeys(shard.Stream, shard.Shards)
	var deletions []redisrun.Call
	for index := range min(formerCount, wire.MaxShards) {
		formerKey := wire.ShardKey(shard.Stream, index, formerCount)
		if !slices.Contains(presentKeys, formerKey) {
			deletions = append(deletions, redisrun.Command("del", RecordKey(formerKey, shard.Group)))
		}
	}
	if err := r.All(ctx, deletions); err != nil {
		return err
	}
	return r.One(ctx, setRecordShardsScript.Call([]string{countKey}, shard.Shards)).Err()
}
