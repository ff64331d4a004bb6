package fate

import (
	"flag"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/tailpost/tailpost/internal/consumer/group"
	"github.com/tailpost/tailpost/internal/wire"
)

// A world is a small model of one shard, its relay and one group's consumer. Event n has the position at(n).
type world struct {
	drops   bool
	written int
	// truth is the consumer's database. An event that it lacks has not been dealt with.
	truth map[int]group.Mention
	// savedFloor is the floor in Postgres.
	savedFloor int
	lastEntry  int
	redis      redisModel
	snapshot   redisModel
}

type entryModel struct{ id, event int }

type redisModel struct {
	entries       []entryModel
	hasMarker     bool
	marker, floor int
	marks         []entryModel
	checked       int
	// removed is the oldest entry that another program has removed unread since the last check, or 0.
	removed   int
	delivered int
	pending   []entryModel
	record    Record
	mentions  []int
}

func (r redisModel) clone() redisModel {
	r.entries = slices.Clone(r.entries)
	r.marks = slices.Clone(r.marks)
	r.pending = slices.Clone(r.pending)
	r.mentions = slices.Clone(r.mentions)
	return r
}

func (r redisModel) needed() int {
	if len(r.pending) > 0 {
		return r.pending[0].id
	}
	return r.delivered + 1
}

func (w *world) relayAppends() {
	r := &w.redis
	if r.hasMarker && r.marker < w.written {
		r.marker++
		w.lastEntry++
		r.entries = append(r.entries, entryModel{id: w.lastEntry, event: r.marker})
	}
}

func (w *world) relayChecks(trims bool) {
	r := &w.redis
	if !r.hasMarker {
		r.hasMarker = true
		r.marker = w.savedFloor
		r.floor = w.savedFloor
	}
	if r.removed > 0 && !w.drops {
		r.marks = slices.DeleteFunc(r.marks, func(mark entryModel) bool { return mark.id >= r.removed })
		r.marker = r.floor
		if len(r.marks) > 0 {
			r.marker = r.marks[len(r.marks)-1].event
		}
		r.entries = slices.DeleteFunc(r.entries, func(e entryModel) bool { return e.event > r.marker })
	}
	r.removed = 0
	r.checked = r.needed()
	r.marks = append(r.marks, entryModel{id: w.lastEntry, event: r.marker})
	if !trims {
		return
	}
	isSpent := func(e entryModel) bool { return w.drops || e.id < r.needed() }
	r.entries = slices.DeleteFunc(r.entries, isSpent)
	for len(r.marks) > 0 && isSpent(r.marks[0]) {
		r.floor = r.marks[0].event
		r.marks = r.marks[1:]
	}
	w.savedFloor = max(w.savedFloor, r.floor)
}

func (w *world) consumerReads() {
	r := &w.redis
	index := slices.IndexFunc(r.entries, func(e entryModel) bool { return e.id > r.delivered })
	if index >= 0 {
		r.delivered = r.entries[index].id
		r.pending = append(r.pending, r.entries[index])
	}
}

// consumerFinishes commits an outcome, mentions it and acknowledges the entry. A crash may leave out the later steps.
func (w *world) consumerFinishes(index int, outcome group.Mention, steps int) {
	r := &w.redis
	event := r.pending[index].event
	if _, isKnown := w.truth[event]; !isKnown {
		w.truth[event] = outcome
	}
	if steps > 1 && w.truth[event] != group.NoMention {
		r.mentions = append(r.mentions, event)
	}
	if steps > 2 {
		r.pending = slices.Delete(r.pending, index, index+1)
	}
}

func (w *world) consumerTendsRecord() {
	r := &w.redis
	if !r.record.IsWhole {
		r.record = Record{IsWhole: true, From: entry(r.needed())}
	}
	r.mentions = nil
	for event := 1; event <= w.written; event++ {
		if w.truth[event] != group.NoMention {
			r.mentions = append(r.mentions, event)
		}
	}
}

func (w *world) facts(event int) Facts {
	r := w.redis
	f := Facts{
		Group:  "billing",
		Event:  Event{Place: Sequenced, WrittenAt: time.Unix(int64(event), 0), Position: at(event)},
		Stream: Stream{Beginnings: map[string]Beginning{"billing": {}}},
		Lane:   wire.Lane{Shards: 1, Floor: at(w.savedFloor)},
		Shard:  Shard{HasMarker: r.hasMarker, Marker: at(r.marker), Floor: at(r.floor), Checked: entry(r.checked)},
		Reader: Reader{Exists: true, Needed: entry(r.needed()), Record: r.record},
	}
	if w.drops {
		f.Stream.Settings.OnFull = "trim"
	}
	for _, mark := range r.marks {
		f.Shard.Marks = append(f.Shard.Marks, Mark{Entry: entry(mark.id), Position: at(mark.event)})
	}
	if index := slices.IndexFunc(r.entries, func(e entryModel) bool { return e.event == event }); index >= 0 {
		found := r.entries[index]
		f.Entry = Entry{ID: entry(found.id), Standing: Delivered}
		if found.id > r.delivered {
			f.Entry.Standing = NotDelivered
		} else if slices.Contains(r.pending, found) {
			f.Entry.Standing = Pending
		}
	}
	if slices.Contains(r.mentions, event) {
		f.Entry.Mention = group.Parked
	}
	return f
}

func (w *world) isApplied(event int) bool {
	outcome, isKnown := w.truth[event]
	return isKnown && outcome == group.NoMention
}

func (w *world) actions() map[string]func(*rapid.T) {
	r := &w.redis
	return map[string]func(*rapid.T){
		"write": func(*rapid.T) {
			w.written++
			w.relayAppends()
		},
		"append": func(*rapid.T) { w.relayAppends() },
		"check":  func(t *rapid.T) { w.relayChecks(rapid.Bool().Draw(t, "trims")) },
		"finish": func(t *rapid.T) {
			w.consumerReads()
			if len(r.pending) > 0 {
				outcome := rapid.SampledFrom([]group.Mention{group.NoMention, group.Parked}).Draw(t, "outcome")
				index := rapid.IntRange(0, len(r.pending)-1).Draw(t, "entry")
				stepsLeftOut := rapid.IntRange(0, 2).Draw(t, "steps left out")
				w.consumerFinishes(index, outcome, 3-stepsLeftOut)
			}
		},
		"tend": func(*rapid.T) { w.consumerTendsRecord() },
		"fault": func(t *rapid.T) {
			switch rapid.SampledFrom([]string{"remove", "evict", "snapshot", "go back", "flush"}).Draw(t, "fault") {
			case "remove":
				index := slices.IndexFunc(r.entries, func(e entryModel) bool { return e.id > r.delivered })
				if index >= 0 && r.removed == 0 {
					r.removed = r.entries[index].id
					r.entries = slices.Delete(r.entries, index, index+1)
				}
			case "evict":
				r.record = Record{}
				r.mentions = nil
			case "snapshot":
				w.snapshot = r.clone()
			case "go back":
				*r = w.snapshot.clone()
			case "flush":
				*r = redisModel{}
			}
		},
		"": func(t *rapid.T) {
			for event := 1; event <= w.written; event++ {
				if Of(w.facts(event)).State == Applied {
					require.True(t, w.isApplied(event), "event %d is called applied", event)
				}
			}
		},
	}
}

// The runs are the same each time. To try others, pass -rapid.seed and -rapid.checks.
func TestAppliedIsSaidOnlyIfTrueAndInTheEndIfItIs(t *testing.T) {
	if flag.Lookup("rapid.seed").Value.String() == "0" {
		require.NoError(t, flag.Set("rapid.seed", "1"))
		require.NoError(t, flag.Set("rapid.checks", "1000"))
	}
	rapid.Check(t, func(t *rapid.T) {
		w := &world{drops: rapid.Bool().Draw(t, "drops"), truth: map[int]group.Mention{}}
		w.relayChecks(false)
		w.consumerTendsRecord()
		t.Repeat(w.actions())
		if w.drops {
			return
		}

		// Without further faults, and with one more event to take the group past any mark, all becomes known.
		w.written++
		w.relayChecks(false)
		for range 2 * w.written {
			w.relayAppends()
			w.consumerReads()
			for len(w.redis.pending) > 0 {
				w.consumerFinishes(0, group.NoMention, 3)
			}
		}
		w.consumerTendsRecord()
		w.relayChecks(rapid.Bool().Draw(t, "trims"))
		for event := 1; event <= w.written; event++ {
			require.Equal(t, w.isApplied(event), Of(w.facts(event)).State == Applied, "event %d", event)
		}
	})
}
