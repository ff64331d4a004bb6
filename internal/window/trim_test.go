package window

import (
	"slices"
	"testing"
	"time"

	"github.com/tailpost/tailpost/internal/wire"
)

func TestTrimKeepsWhatAnyGroupNeeds(t *testing.T) {
	type progress struct{ finished, pending int }
	// Each stream starts with the events 1 to 20.
	tests := []struct {
		name        string
		groups      map[string]progress
		order       wire.Check
		wantFirst   int // the oldest event that stays, or 21 if none does
		wantSlowest string
	}{
		{
			name:      "there is no group",
			wantFirst: 1,
		},
		{
			name:      "a group has not started",
			groups:    map[string]progress{"fast": {finished: 20}, "slow": {}},
			wantFirst: 1, wantSlowest: "slow",
		},
		{
			name:      "the slowest group decides",
			groups:    map[string]progress{"fast": {finished: 15}, "slow": {finished: 5}, "steady": {finished: 10}},
			wantFirst: 6, wantSlowest: "slow",
		},
		{
			name:      "pending entries are needed",
			groups:    map[string]progress{"ahead": {finished: 3, pending: 17}, "behind": {finished: 10}},
			wantFirst: 4, wantSlowest: "ahead",
		},
		{
			name:      "everything is acknowledged",
			groups:    map[string]progress{"only": {finished: 20}},
			wantFirst: 21, wantSlowest: "only",
		},
		{
			name:      "acknowledged entries stay until they are old",
			groups:    map[string]progress{"only": {finished: 20}},
			order:     wire.Check{Keep: time.Hour},
			wantFirst: 1, wantSlowest: "only",
		},
		{
			name:      "a full stream gives up a tenth",
			groups:    map[string]progress{"only": {finished: 15}},
			order:     wire.Check{Keep: time.Hour, Limit: wire.Limit{MaxLen: 20}, Wanted: 1},
			wantFirst: 3, wantSlowest: "only",
		},
		{
			name:      "a full stream makes the room that is wanted",
			groups:    map[string]progress{"only": {finished: 15}},
			order:     wire.Check{Keep: time.Hour, Limit: wire.Limit{MaxLen: 20}, Wanted: 8},
			wantFirst: 9, wantSlowest: "only",
		},
		{
			name:      "a full stream gives up nothing that is needed",
			groups:    map[string]progress{"fast": {finished: 20}, "slow": {finished: 4}},
			order:     wire.Check{Keep: time.Hour, Limit: wire.Limit{MaxLen: 20}, Wanted: 8},
			wantFirst: 5, wantSlowest: "slow",
		},
		{
			name:      "a full stream without a group gives up nothing",
			order:     wire.Check{Limit: wire.Limit{MaxLen: 20}, Wanted: 8},
			wantFirst: 1,
		},
		{
			name:      "a full stream that drops gives up what is needed",
			groups:    map[string]progress{"only": {}},
			order:     wire.Check{Keep: time.Hour, Limit: wire.Limit{MaxLen: 20, Drop: true}, Wanted: 8},
			wantFirst: 9, wantSlowest: "only",
		},
		{
			name:      "a group that Redis has lost needs everything",
			groups:    map[string]progress{"fast": {finished: 20}},
			order:     wire.Check{Groups: []string{"fast", "lost"}},
			wantFirst: 1, wantSlowest: "lost",
		},
		{
			name:      "the marker is not the expected one",
			groups:    map[string]progress{"only": {finished: 20}},
			order:     wire.Check{Marker: markerAfter(19)},
			wantFirst: 1,
		},
	}
	for _, test := range tests {
		t.Run(test.name, func(t *testing.T) {
			s := newStream(t)
			s.append(20)
			for group, progress := range test.groups {
				s.run("xgroup", "create", s.key, group, "0")
				s.finish(group, progress.finished)
				s.deliver(group, progress.pending)
			}

			outcome := s.checkWith(test.order)
			s.Equal(numbers(test.wantFirst, 20), s.events())
			s.Equal(test.wantSlowest, outcome.Slowest)
			s.Equal(markerAfter(20), outcome.Marker)
		})
	}
}

func TestTrimRemovesOldEntriesOnlyOnceAcknowledged(t *testing.T) {
	s := newStream(t, "billing")
	s.run("xadd", s.key, "1-0", "event_id", 101)
	s.run("xadd", s.key, "2-0", "event_id", 102)
	s.append(2)

	s.finish("billing", 1)
	s.check()
	s.Equal([]int{102, 1, 2}, s.events())

	s.finish("billing", 3)
	s.Equal(int64(2), s.check().Length)
	s.Equal([]int{1, 2}, s.events())
}

func TestFloorPassesOnlyWhatIsAcknowledgedAndTrimmed(t *testing.T) {
	// Each stream has the events 1 to 6, and marks after 3 and 6.
	tests := []struct {
		name      string
		finished  int
		order     wire.Check
		wantFloor wire.Marker
	}{
		{name: "trimmed to before the first mark", finished: 2},
		{name: "trimmed to the first mark", finished: 3, wantFloor: markerAfter(3)},
		{name: "trimmed to between the marks", finished: 5, wantFloor: markerAfter(3)},
		{name: "trimmed whole", finished: 6, wantFloor: markerAfter(6)},
		{name: "acknowledged but kept", finished: 6, order: wire.Check{Keep: time.Hour}},
		{name: "dropped unread", order: wire.Check{Limit: wire.Limit{MaxLen: 2, Drop: true}}, wantFloor: markerAfter(3)},
	}
	for _, test := range tests {
		t.Run(test.name, func(t *testing.T) {
			s := newStream(t, "billing")
			for range 2 {
				s.append(3)
				s.check()
			}
			s.finish("billing", test.finished)

			s.Equal(test.wantFloor, s.checkWith(test.order).Floor)
			s.Equal(test.wantFloor, s.checkWith(test.order).Floor, "the floor is stored")
		})
	}
}

func TestMarksAreThinnedButKeepBothEnds(t *testing.T) {
	s := newStream(t, "billing")
	for range 20 {
		s.append(1)
		s.check()
	}

	marks := s.notes("mark:")
	s.Len(marks, 8)
	for _, event := range []int{1, 20} {
		s.True(slices.Contains(marks, s.entryIDs[event]+":"+string(markerAfter(event))), "the mark after %d", event)
	}
}
