package fate

import (
	"cmp"
	"context"
	_ "embed"
	"slices"
	"strconv"
	"time"

	"github.com/tailpost/tailpost/internal/consumer/group"
	"github.com/tailpost/tailpost/internal/redisrun"
	"github.com/tailpost/tailpost/internal/window"
	"github.com/tailpost/tailpost/internal/wire"
)

// This file reads Redis.

//go:embed glance.lua
var glanceLua string

var glanceScript = redisrun.NewScript(redisrun.Helpers + window.NotesLua + glanceLua)

// A Target is one of a source's Redis keys.
type Target struct {
	Source string
	Stream string
	Key    string
	// Shards is how many keys the stream has, and Era is that of the lane.
	Shards int
	Era    wire.Era
}

// TargetsOf returns the Redis keys that a stream's groups read.
func TargetsOf(ctx context.Context, r *redisrun.Runner, source Source, stream Stream) ([]Target, error) {
	var era wire.Era
	if len(stream.Lanes) > 0 {
		era = stream.Lanes[0].Era()
	}
	shards := era.Shards
	if shards == 0 {
		// The relay has left the stream's keys or has never had any, so only Redis knows how many they are.
		layout := window.Layouts(ctx, r, []string{stream.Name})[0]
		if layout.Err != nil {
			return nil, layout.Err
		}
		shards = layout.Shards()
	}
	var targets []Target
	for _, key := range wire.ShardKeys(stream.Name, shards) {
		targets = append(targets, Target{Source: source.ID, Stream: stream.Name, Key: key, Shards: shards, Era: era})
	}
	return targets, nil
}

// A Question asks about a key and, unless Group is empty, about one of its groups.
type Question struct {
	Target
	Group    string
	subjects []*Subject
}

// An Answer is what Redis had at one moment.
type Answer struct {
	Shard  Shard
	Reader Reader
	// entries has one for each of the question's subjects.
	entries []Entry
	Err     error
}

// Ask answers the questions in one round trip, or in two if a group seems plain.
func Ask(ctx context.Context, r *redisrun.Runner, questions []Question) []Answer {
	calls := make([]redisrun.Call, len(questions))
	// A group's stop takes a call of its own, since a cluster may have it on another node than the shard.
	stopCallOf := map[group.Name]int{}
	for i, q := range questions {
		calls[i] = q.glance()
		if _, isAsked := stopCallOf[q.groupName()]; !isAsked && q.Group != "" {
			stopCallOf[q.groupName()] = len(calls)
			calls = append(calls, group.CountStops(q.groupName()))
		}
	}

	replies := r.Run(ctx, calls)
	answers := make([]Answer, len(questions))
	for i, q := range questions {
		answers[i] = q.parse(replies[i])
		if q.Group != "" {
			answers[i].addStop(replies[stopCallOf[q.groupName()]])
		}
	}
	confirmPlain(ctx, r, questions, answers)
	return answers
}

func (q Question) groupName() group.Name { return group.Name{Stream: q.Stream, Group: q.Group} }

// glance returns the call of glance.lua.
func (q Question) glance() redisrun.Call {
	evidence := group.EvidenceOf(q.Key, q.Group)
	keys := []string{
		q.Key,
		evidence.Record,
		evidence.Tries,
		evidence.Owners,
		wire.ControlKey(q.Key, q.Group),
		window.GapKey(q.Key, q.Group),
		wire.UnfinishedKey(q.Key, q.Group),
	}
	call := glanceScript.Call(keys, wire.Reserved+q.Source, q.Group)
	for _, subject := range q.subjects {
		call = call.With(subject.EventID, subject.Event.KeyHash, subject.EntryID)
	}
	return call
}

// addStop takes in the reply to group.CountStops.
func (a *Answer) addStop(reply redisrun.Reply) {
	stops, err := reply.Int()
	a.Reader.IsStopped = a.Reader.IsStopped || stops > 0
	a.Err = cmp.Or(a.Err, err)
}

// confirmPlain looks for the kit's traces beside the stream. A shard's script cannot, since a cluster may have them on
// another node.
func confirmPlain(ctx context.Context, r *redisrun.Runner, questions []Question, answers []Answer) {
	var calls []redisrun.Call
	var doubtful []*Answer
	for i, q := range questions {
		if answers[i].Err == nil && answers[i].Reader.SeemsPlain {
			calls = append(calls, group.CountTraces(q.Stream, q.Group))
			doubtful = append(doubtful, &answers[i])
		}
	}
	if len(calls) == 0 {
		return
	}
	for i, reply := range r.Run(ctx, calls) {
		traces, err := reply.Int()
		doubtful[i].Reader.SeemsPlain = traces == 0
		doubtful[i].Err = err
	}
}

// parse reads the rows that glance.lua describes.
func (q Question) parse(reply redisrun.Reply) Answer {
	rows, err := redisrun.Rows(reply)
	if err != nil {
		return Answer{Err: err}
	}
	answer := Answer{Shard: parseShard(rows[0], q.Era)}
	answer.Shard.Groups = rows[1]
	if q.Group == "" {
		return answer
	}
	answer.Reader = parseReader(rows[2], q.Shards)
	for i, row := range rows[3:] {
		answer.entries = append(answer.entries, parseEntry(row, q.subjects[i]))
	}
	return answer
}

func parseShard(row []string, era wire.Era) Shard {
	marker, floor, checked, anotherMayDrop, marks := row[0], row[1], row[2], row[3], row[4:]
	shard := Shard{Checked: wire.ParseEntryID(checked), AnotherMayDrop: anotherMayDrop != ""}
	shard.Marker, shard.HasMarker = wire.Marker(marker).Position(era)
	shard.Floor, _ = wire.Marker(floor).Position(era)
	for mark := range slices.Chunk(marks, 2) {
		position, isOfEra := wire.Marker(mark[1]).Position(era)
		if isOfEra {
			shard.Marks = append(shard.Marks, Mark{Entry: wire.ParseEntryID(mark[0]), Position: position})
		}
	}
	return shard
}

func parseReader(row []string, shards int) Reader {
	const (
		colExists = iota
		colNeeded
		colIsIdle
		colMayLackEntries
		colSeemsPlain
		colControl
		colGap
		colOpened
		colWhole
		colStart
	)
	opening := group.ParseOpening(row[colOpened])
	return Reader{
		Exists:         row[colExists] != "",
		Needed:         wire.ParseEntryID(row[colNeeded]),
		IsIdle:         row[colIsIdle] != "",
		MayLackEntries: row[colMayLackEntries] != "",
		SeemsPlain:     row[colSeemsPlain] != "",
		Control:        wire.ParseControl(row[colControl]),
		IsStopped:      row[colGap] != "",
		Record: Record{
			IsWhole:     row[colWhole] != "" && opening.Shards == shards,
			From:        opening.From,
			Since:       parseMicroseconds(row[colWhole]),
			LatestStart: parseMicroseconds(row[colStart]),
		},
	}
}

// parseMicroseconds returns the zero time for what is no number.
func parseMicroseconds(text string) time.Time {
	microseconds, err := strconv.ParseInt(text, 10, 64)
	if err != nil {
		return time.Time{}
	}
	return time.UnixMicro(microseconds)
}

var standings = map[string]Standing{"gone": Gone, "not delivered": NotDelivered, "pending": Pending, "delivered": Delivered}

func parseEntry(row []string, subject *Subject) Entry {
	const (
		colStanding = iota
		colConsumer
		colTries
		colRepeat
		colMention
		colReusedMention
		colHeldBy
	)
	return Entry{
		ID:            wire.ParseEntryID(subject.EntryID),
		IsSought:      len(subject.unsearched) > 0,
		IsRepeat:      row[colRepeat] != "",
		Standing:      standings[row[colStanding]],
		Consumer:      row[colConsumer],
		Tries:         wire.ParseTries(row[colTries]),
		Mention:       group.Mention(row[colMention]),
		ReusedMention: group.Mention(row[colReusedMention]),
		HeldBy:        row[colHeldBy],
	}
}
