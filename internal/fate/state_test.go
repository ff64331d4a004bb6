package fate

import (
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/tailpost/tailpost/internal/consumer/group"
	"github.com/tailpost/tailpost/internal/wire"
)

var noon = time.Date(2026, 3, 1, 12, 0, 0, 0, time.UTC)

func at(batch int) wire.Position    { return wire.Position{Batch: int64(batch), ID: 1} }
func entry(millis int) wire.EntryID { return wire.EntryID{Millis: uint64(millis)} }

// applied returns the facts of an event that group billing has applied, and whose entry is still there.
func applied() Facts {
	return Facts{
		Group:      "billing",
		Event:      Event{Place: Sequenced, WrittenAt: noon, Position: at(5)},
		Stream:     Stream{Beginnings: map[string]Beginning{"billing": {}}},
		Lane:       wire.Lane{Shards: 1},
		RelayWorks: true,
		Shard:      Shard{Marker: at(9), HasMarker: true, Marks: []Mark{{Entry: entry(70), Position: at(7)}}, Checked: entry(71)},
		Reader:     Reader{Exists: true, Needed: entry(91), Record: Record{IsWhole: true}},
		Entry:      Entry{ID: entry(50), Standing: Delivered},
	}
}

type change func(*Facts)

func trimmed(f *Facts) { f.Entry = Entry{} }
func unread(f *Facts)  { f.Entry.Standing = NotDelivered }
func pending(f *Facts) { f.Entry.Standing = Pending }
func paused(f *Facts)  { f.Reader.Control = wire.Control{Revision: 2, Paused: true} }
func flushed(f *Facts) { f.Shard, f.Reader, f.Entry = Shard{}, Reader{}, Entry{} }

func repeated(f *Facts) { f.Entry.IsRepeat = true }

func plain(f *Facts) {
	f.Reader.SeemsPlain = true
	f.Reader.Record = Record{}
}

func mentioned(mention group.Mention) change { return func(f *Facts) { f.Entry.Mention = mention } }
func began(b Beginning) change               { return func(f *Facts) { f.Stream.Beginnings["billing"] = b } }

func TestOf(t *testing.T) {
	later := noon.Add(time.Minute)
	drops := func(f *Facts) { f.Stream.Settings.OnFull = "trim" }
	shortRecord := func(f *Facts) { f.Reader.Record.Since = later }
	openedAfter := func(f *Facts) { f.Reader.Record.From = entry(60) }
	notPassedMark := func(f *Facts) { f.Reader.Needed = entry(60) }
	stopped := func(f *Facts) { f.Reader.IsStopped = true }
	startedLater := func(f *Facts) { f.Stream.FormerStarts = map[string]time.Time{"billing": later} }
	forever := Verdict{State: Unknown, IsLasting: true}

	for name, test := range map[string]struct {
		changes []change
		want    Verdict
	}{
		"applied":           {nil, Verdict{State: Applied}},
		"not in the outbox": {[]change{func(f *Facts) { f.Event = Event{} }}, forever},
		"delayed":           {[]change{func(f *Facts) { f.Event.Place = Delayed }}, Verdict{State: Waiting}},
		"not sequenced":     {[]change{func(f *Facts) { f.Event.Place = Written }}, Verdict{State: Waiting}},
		"Redis went back":   {[]change{func(f *Facts) { f.Shard.Marker = at(4) }}, Verdict{State: Waiting}},
		"Redis is out":      {[]change{func(f *Facts) { f.RedisErr = errors.New("out") }}, Verdict{State: Unknown}},
		"flushed":           {[]change{flushed}, Verdict{State: Waiting}},
		"flushed, below the floor": {
			[]change{flushed, func(f *Facts) { f.Lane.Floor = at(5) }}, Verdict{State: Unknown},
		},

		"unread":  {[]change{unread}, Verdict{State: Unread}},
		"running": {[]change{pending}, Verdict{State: Running}},
		"retrying": {
			[]change{pending, func(f *Facts) { f.Entry.Tries.Failures = 1 }},
			Verdict{State: Retrying, Tries: wire.Tries{Failures: 1}},
		},
		"paused before":   {[]change{unread, paused}, Verdict{State: Unread, IsPaused: true}},
		"paused after it": {[]change{paused}, Verdict{State: Applied}},
		"resumed, which Redis has yet to hear": {
			[]change{unread, paused, func(f *Facts) { f.Stream.Controls = map[string]wire.Control{"billing": {Revision: 3}} }},
			Verdict{State: Unread},
		},

		"parked": {[]change{mentioned(group.Parked)}, Verdict{State: Parked}},
		"held": {
			[]change{mentioned(group.Parked), func(f *Facts) { f.Entry.HeldBy = "first" }},
			Verdict{State: Parked, HeldBy: "first"},
		},
		"dead":                  {[]change{mentioned(group.HoldingLetter([]byte("k")))}, Verdict{State: Dead}},
		"dead, and sent again":  {[]change{unread, mentioned(group.Dead)}, Verdict{State: Dead}},
		"a retried letter":      {[]change{mentioned(group.Revived)}, Verdict{State: Retrying}},
		"discarded and trimmed": {[]change{trimmed, mentioned(group.Discarded)}, Verdict{State: Discarded}},
		"unsure":                {[]change{mentioned(group.Unsure)}, Verdict{State: Unknown}},
		"its id was reused": {
			[]change{func(f *Facts) { f.Entry.ReusedMention = group.Dead }}, Verdict{State: Dead, IsReused: true},
		},
		"no record": {[]change{func(f *Facts) { f.Reader.Record = Record{} }}, Verdict{State: Unknown}},

		"for another group": {
			[]change{func(f *Facts) { f.Event.OnlyGroup = "search" }}, Verdict{State: Skipped, IsForAnother: true},
		},
		"Pub/Sub only":       {[]change{func(f *Facts) { f.Stream.Settings.Mode = "pubsub" }}, Verdict{State: Skipped}},
		"the group is later": {[]change{began(Beginning{After: wire.Beginning{at(5)}})}, Verdict{State: Skipped}},
		"before the start": {
			[]change{func(f *Facts) { f.Reader.Control = wire.Control{Revision: 1, Start: later} }}, Verdict{State: Skipped},
		},
		"before an earlier start": {[]change{func(f *Facts) { f.Reader.Record.LatestStart = later }}, forever},

		"trimmed":                       {[]change{trimmed}, Verdict{State: Applied}},
		"trimmed below the floor":       {[]change{trimmed, func(f *Facts) { f.Shard.Floor = at(5); f.Shard.Marks = nil }}, Verdict{State: Applied}},
		"gone since the last check":     {[]change{trimmed, func(f *Facts) { f.Shard.Checked = entry(40) }}, Verdict{State: Unknown}},
		"trimmed before the upgrade":    {[]change{trimmed, began(Beginning{After: wire.Beginning{at(5)}, Assumed: true})}, forever},
		"trimmed as the group began":    {[]change{trimmed, began(Beginning{Doubt: at(5)})}, forever},
		"trimmed, group not recorded":   {[]change{trimmed, func(f *Facts) { f.Stream.Beginnings = nil }}, Verdict{State: Unknown}},
		"kept by a stream that drops":   {[]change{drops}, Verdict{State: Applied}},
		"dropped":                       {[]change{trimmed, drops}, forever},
		"dropped under an old setting":  {[]change{trimmed, func(f *Facts) { f.Stream.DroppedUntil = later }}, forever},
		"dropped by another source":     {[]change{trimmed, func(f *Facts) { f.Shard.AnotherMayDrop = true }}, Verdict{State: Unknown}},
		"within a short record":         {[]change{shortRecord}, Verdict{State: Applied}},
		"older than a short record":     {[]change{trimmed, shortRecord}, forever},
		"older than the record":         {[]change{openedAfter}, Verdict{State: Applied}},
		"moved past, with a later copy": {[]change{openedAfter, notPassedMark}, Verdict{State: Unknown}},

		"stopped at a gap":          {[]change{stopped}, Verdict{State: Unknown, IsStopped: true}},
		"trimmed, and then stopped": {[]change{trimmed, stopped}, Verdict{State: Unknown, IsStopped: true}},
		"unread at a gap":           {[]change{unread, stopped}, Verdict{State: Unread, IsStopped: true}},
		"within an accepted gap":    {[]change{trimmed, func(f *Facts) { f.Stream.Cleaned = at(5) }}, forever},
		"sent again for others": {
			[]change{repeated, began(Beginning{After: wire.Beginning{at(5)}, Assumed: true})}, forever,
		},
		"sent again, group not recorded": {
			[]change{repeated, func(f *Facts) { f.Stream.Beginnings = nil }}, Verdict{State: Unknown},
		},
		"sent again for the group": {[]change{repeated}, Verdict{State: Applied}},
		"the group is later on its shard": {
			[]change{began(Beginning{After: wire.Beginning{at(5), at(1)}})}, Verdict{State: Skipped},
		},
		"the group is later on another shard": {
			[]change{began(Beginning{After: wire.Beginning{at(1), at(5)}})}, Verdict{State: Applied},
		},
		"still sought": {[]change{trimmed, drops, func(f *Facts) { f.Entry.IsSought = true }}, Verdict{State: Unknown}},
		"before a start that the record never knew": {[]change{openedAfter, startedLater}, forever},
		"read since the start was moved back":       {[]change{startedLater}, Verdict{State: Applied}},

		"plain":         {[]change{plain}, Verdict{State: Acknowledged, IsPlain: true}},
		"plain, paused": {[]change{plain, unread, paused}, Verdict{State: Unread, IsPlain: true}},
		"seems plain, but has a database": {
			[]change{plain, func(f *Facts) { f.Stream.WithDatabase = []string{"billing"} }}, Verdict{State: Unknown},
		},
	} {
		facts := applied()
		for _, change := range test.changes {
			change(&facts)
		}
		got := Of(facts)
		if got.State == Waiting || got.State == Skipped || got.State == Unknown {
			assert.NotEmpty(t, got.Reason, name)
		}
		got.Reason = ""
		test.want.Group = "billing"
		assert.Equal(t, test.want, got, name)
	}
}
