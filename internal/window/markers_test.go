package window

import (
	"testing"

	"github.com/tailpost/tailpost/internal/wire"
)

func TestResetTakesEffectOnlyFromTheMarkerThatWasSeen(t *testing.T) {
	// Each stream has its marker and one mark after event 3.
	tests := []struct {
		name       string
		seen, to   wire.Marker
		wantMarker wire.Marker
		wantMarks  int
	}{
		{name: "the marker was seen", seen: markerAfter(3), to: markerAfter(1), wantMarker: markerAfter(1)},
		{name: "another was seen", seen: markerAfter(2), to: markerAfter(1), wantMarker: markerAfter(3), wantMarks: 1},
		{name: "none was seen", to: markerAfter(1), wantMarker: markerAfter(3), wantMarks: 1},
		{name: "the source withdraws", seen: markerAfter(3)},
	}
	for _, test := range tests {
		t.Run(test.name, func(t *testing.T) {
			s := newStream(t, "billing")
			s.append(3)
			s.check()

			s.reset(test.seen, test.to)
			s.Equal(test.wantMarker, s.marker())
			s.Len(s.notes("mark:"), test.wantMarks)
			s.Equal(numbers(1, 3), s.events())
		})
	}
}

func TestResetKeepsTheCountOfRemovals(t *testing.T) {
	s := newStream(t, "billing")
	s.append(3)
	s.finish("billing", 2)
	s.checkWith(wire.Check{})

	s.reset(markerAfter(3), markerAfter(2))
	s.Equal([]string{"2"}, s.notes("removed:"))

	other := s.asSource("other")
	other.reset("", markerAfter(0))
	s.reset(markerAfter(2), "")
	s.Equal([]string{"2"}, other.notes("removed:"), "a source that withdraws hands its count over")
}

func TestResetKeepsTheStretchThatIsStillToBeCleared(t *testing.T) {
	s := newStream(t, "billing")
	s.append(3)
	s.check()
	s.run("xdel", s.key, s.entryIDs[1])
	s.Empty(s.check().Marker)

	s.reset("", markerAfter(0))
	outcome := s.checkWith(wire.Check{Marker: markerAfter(0)})
	s.Equal(wire.Stretch{Through: wire.ParseEntryID(s.entryIDs[3])}, outcome.Again)
}

func TestRewindMovesEverythingBackAndNothingForward(t *testing.T) {
	nextEra := wire.Era{Shards: 1, Replays: 1}
	replayed := func(event int) wire.Marker { return positionAfter(event).Marker(nextEra) }
	// Each stream has its floor after event 3, marks after 6 and 9, and its marker after 9.
	tests := []struct {
		name       string
		to         int
		era        wire.Era
		wantMarker wire.Marker
		wantFloor  wire.Marker
		wantMarks  []wire.Marker
	}{
		{name: "to below the floor", to: 1, era: nextEra, wantMarker: replayed(1)},
		{name: "to above the floor", to: 5, era: nextEra, wantMarker: replayed(5), wantFloor: replayed(3)},
		{
			name: "to between the marks", to: 8, era: nextEra,
			wantMarker: replayed(8), wantFloor: replayed(3), wantMarks: []wire.Marker{replayed(6)},
		},
		{
			name: "to beyond the marker", to: 12, era: nextEra,
			wantMarker: replayed(9), wantFloor: replayed(3), wantMarks: []wire.Marker{replayed(6), replayed(9)},
		},
		{
			name: "from another era", to: 1, era: wire.Era{Shards: 1, Replays: 2},
			wantMarker: markerAfter(9), wantFloor: markerAfter(3), wantMarks: []wire.Marker{markerAfter(6), markerAfter(9)},
		},
	}
	for _, test := range tests {
		t.Run(test.name, func(t *testing.T) {
			s := newStream(t, "billing")
			for range 3 {
				s.append(3)
				s.check()
			}
			s.finish("billing", 3)
			s.checkWith(wire.Check{})

			s.NoError(s.window.Rewind(s.ctx, []string{s.key}, positionAfter(test.to), test.era, ""))
			s.Equal(test.wantMarker, s.marker())
			var floor wire.Marker
			for _, note := range s.notes("floor:") {
				floor += wire.Marker(note)
			}
			s.Equal(test.wantFloor, floor)
			var marks []wire.Marker
			for _, mark := range Surveys(s.ctx, s.window.redis, []string{s.key}, 1)[0].Sources[0].Marks {
				marks = append(marks, mark.Marker)
			}
			s.Equal(test.wantMarks, marks)
		})
	}
}

func TestRewindStartsANewGroupAfterThePresentEntries(t *testing.T) {
	s := newStream(t)
	s.append(3)

	s.NoError(s.window.Rewind(s.ctx, []string{s.key}, positionAfter(1), wire.Era{Shards: 1, Replays: 1}, "audit"))
	group := SurveysFor(s.ctx, s.window.redis, []string{s.key}, "audit")[0].Groups[0]
	s.Equal(s.entryIDs[3], group.Delivered.String())
}

func TestFenceRefusesAnAppendThatWasReadBefore(t *testing.T) {
	s := newStream(t)
	s.append(3)

	moved, err := s.window.Fence(s.ctx, map[string]wire.Era{s.key: firstEra}, positionAfter(100))
	s.NoError(err)
	s.Equal([]string{s.key}, moved)
	s.ErrorIs(s.tryAppend(4, 4, roomy).Err, wire.ErrMoved)
}
