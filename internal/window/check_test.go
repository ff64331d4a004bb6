package window

import (
	"fmt"
	"regexp"
	"strconv"
	"testing"
	"time"

	"github.com/tailpost/tailpost/internal/wire"
)

func TestCheckMovesTheMarkerBackIfNeededEntriesWereRemoved(t *testing.T) {
	deleteEvent := func(event int) func(*stream) {
		return func(s *stream) { s.run("xdel", s.key, s.entryIDs[event]) }
	}
	trimTo := func(length int) func(*stream) {
		return func(s *stream) { s.run("xtrim", s.key, "maxlen", length) }
	}
	// Each stream has the events 1 to 6, and marks after 3 and 6.
	tests := []struct {
		name       string
		finished   int
		pending    int
		drop       bool
		remove     func(*stream)
		wantMarker wire.Marker
	}{
		{name: "an unread entry is deleted", finished: 4, remove: deleteEvent(6), wantMarker: markerAfter(3)},
		{name: "a pending entry is deleted", finished: 4, pending: 2, remove: deleteEvent(5), wantMarker: markerAfter(3)},
		{name: "an unread entry is trimmed", finished: 4, remove: trimTo(1), wantMarker: markerAfter(3)},
		{name: "the stream is emptied", finished: 4, remove: trimTo(0), wantMarker: markerAfter(3)},
		{name: "no mark is safe", finished: 2, remove: deleteEvent(3), wantMarker: ""},
		{
			name: "an entry is added and trimmed between two checks", finished: 6, wantMarker: markerAfter(6),
			remove: func(s *stream) {
				s.append(1)
				trimTo(0)(s)
			},
		},

		// The marker stays where it is in the rest.
		{name: "acknowledged entries are trimmed", finished: 4, remove: trimTo(2), wantMarker: markerAfter(6)},
		{name: "an acknowledged entry is deleted", finished: 4, remove: deleteEvent(1), wantMarker: markerAfter(6)},
		{name: "the stream may drop entries", finished: 4, drop: true, remove: trimTo(0), wantMarker: markerAfter(6)},
		{
			name: "a finished stream is emptied and gets a new entry", finished: 6, wantMarker: markerAfter(7),
			remove: func(s *stream) {
				trimTo(0)(s)
				s.append(1)
			},
		},
		{
			name: "the source erases an unread entry", finished: 4, wantMarker: markerAfter(6),
			remove: func(s *stream) {
				deleted, err := s.window.Delete(s.ctx, s.key, "", []Found{{ID: wire.ParseEntryID(s.entryIDs[5])}})
				s.NoError(err)
				s.Equal(int64(1), deleted)
			},
		},
	}
	for _, test := range tests {
		t.Run(test.name, func(t *testing.T) {
			s := newStream(t, "billing")
			order := wire.Check{Keep: time.Hour, Limit: wire.Limit{Drop: test.drop}}
			s.append(3)
			s.checkWith(order)
			s.append(3)
			s.finish("billing", test.finished)
			s.deliver("billing", test.pending)
			s.checkWith(order)

			test.remove(s)
			s.Equal(test.wantMarker, s.checkWith(order).Marker)
			s.Equal(test.wantMarker, s.marker())
		})
	}
}

// A relay that has just taken over, or whose last call was lost, cannot say how many entries were appended.
func TestCheckFindsThatAnUncountedEntryWasRemovedFromAnEmptyStream(t *testing.T) {
	s := newStream(t, "billing")
	s.append(3)
	s.finish("billing", 3)
	s.checkWith(wire.Check{})
	s.Empty(s.entries())

	s.append(1)
	s.unchecked = 0
	s.run("xtrim", s.key, "maxlen", 0)
	checked := s.check()
	s.Equal(markerAfter(3), checked.Marker)
	s.NotEqual(markerAfter(4), checked.Floor, "Postgres could then clean the event up")
}

func TestCheckDoesNothingMoreUntilRepeatedEntriesAreCleared(t *testing.T) {
	s := newStream(t, "billing")
	s.append(3)
	s.finish("billing", 3)
	s.check()
	s.append(3)
	s.check()
	s.run("xdel", s.key, s.entryIDs[5])
	back := s.check().Marker
	s.Equal(markerAfter(3), back)

	repeated := wire.Stretch{After: wire.ParseEntryID(s.entryIDs[3]), Through: wire.ParseEntryID(s.entryIDs[6])}
	s.Equal(wire.Checked{Marker: back, Again: repeated}, s.checkWith(wire.Check{Marker: back}))
	s.Equal([]int{1, 2, 3, 4, 6}, s.events())

	cleared := s.checkWith(wire.Check{Marker: back, Cleared: true})
	s.Zero(cleared.Again)
	s.Equal(back, cleared.Floor)
}

func TestCheckRecreatesOnlyGroupsThatRedisLost(t *testing.T) {
	recorded := wire.Check{Groups: []string{"billing"}}
	tests := []struct {
		name       string
		then       func(*stream)
		wantGroups []string
	}{
		{name: "nothing happens", then: func(*stream) {}, wantGroups: []string{"billing"}},
		{
			name: "the group is destroyed", wantGroups: []string{},
			then: func(s *stream) { s.run("xgroup", "destroy", s.key, "billing") },
		},
		{
			name: "the key is lost", wantGroups: []string{"billing"},
			then: func(s *stream) {
				s.run("del", s.key)
				s.reset("", markerAfter(0))
			},
		},
		{
			name: "the group is destroyed, forgotten and declared again", wantGroups: []string{"billing"},
			then: func(s *stream) {
				s.run("xgroup", "destroy", s.key, "billing")
				s.check()
			},
		},
	}
	for _, test := range tests {
		t.Run(test.name, func(t *testing.T) {
			s := newStream(t, "billing")
			s.checkWith(recorded)

			test.then(s)
			s.Equal(test.wantGroups, s.checkWith(recorded).Groups)
		})
	}
}

func TestCheckWritesAControlUnlessRedisHasALaterOne(t *testing.T) {
	pause := wire.Control{Revision: 5, Paused: true}
	earlier := wire.Control{Revision: 4}
	later := wire.Control{Revision: 10}
	tests := []struct {
		name   string
		stored string
		want   wire.Control
	}{
		{name: "none", want: pause},
		{name: "an earlier one", stored: earlier.Encode(), want: pause},
		{name: "a later one", stored: later.Encode(), want: later},
	}
	for _, test := range tests {
		t.Run(test.name, func(t *testing.T) {
			s := newStream(t)
			key := wire.ControlKey(s.key, "billing")
			if test.stored != "" {
				s.run("set", key, test.stored)
			}

			controls := map[string]wire.Control{"billing": pause}
			s.checkWith(wire.Check{Groups: []string{"billing", "mail"}, Controls: controls})
			s.Equal(test.want.Encode(), server.Get(s.ctx, key).Val())
		})
	}
}

func TestCheckSendsAGroupBackForPendingEntriesThatWereDropped(t *testing.T) {
	s := newStream(t, "billing")
	s.append(4)
	s.finish("billing", 1)
	pending := s.deliver("billing", 2)
	s.run("set", wire.UnfinishedKey(s.key, "billing"), fmt.Sprintf("2 %s %s", pending[0], pending[1]))
	s.run("xgroup", "delconsumer", s.key, "billing", "reader")

	s.Equal("billing", s.checkWith(wire.Check{Groups: []string{"billing"}}).WentBack)
	s.Equal(numbers(2, 4), s.events())
	s.Equal(pending, s.deliver("billing", 2))
}

func TestCheckOfAnUnchangedStreamCopiesNoEntry(t *testing.T) {
	s := newStream(t, "billing")
	s.append(3)
	s.finish("billing", 1)
	// XINFO STREAM copies two entries. Redis 6.2 does not count it apart from the other XINFO commands.
	xinfoCalls := func() (calls int) {
		s.run("config", "resetstat")
		s.check()
		for _, match := range regexp.MustCompile(`cmdstat_xinfo\S*?:calls=(\d+)`).FindAllStringSubmatch(server.Info(s.ctx, "commandstats").Val(), -1) {
			count, err := strconv.Atoi(match[1])
			s.NoError(err)
			calls += count
		}
		return calls
	}
	afterAChange := xinfoCalls()
	s.Equal(afterAChange-1, xinfoCalls())

	// A removal is noticed even if another program's entry keeps the length the same.
	s.run("xadd", s.key, "maxlen", 3, "*", "from", "elsewhere")
	s.run("xadd", s.key, "maxlen", 3, "*", "from", "elsewhere")
	s.NotEqual(markerAfter(3), s.check().Marker)
}
