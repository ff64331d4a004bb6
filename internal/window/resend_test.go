package window

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/tailpost/tailpost/internal/wire"
)

func (s *stream) billing() Reader { return Reader{Key: s.key, Group: "billing"} }

// entryOf returns the id of an event's latest entry.
func (s *stream) entryOf(event int) wire.EntryID { return wire.ParseEntryID(s.entryIDs[event]) }

func (s *stream) locate(needed wire.EntryID) Positions {
	located := Locate(s.ctx, s.window.redis, []Need{{Reader: s.billing(), Needed: needed}})[0]
	s.NoError(located.Err)
	return located.Positions
}

func (s *stream) afterLastEntry() wire.EntryID {
	id := s.entryOf(s.last)
	id.Seq++
	return id
}

func (s *stream) resending() Resending {
	resending := Resendings(s.ctx, s.window.redis, []Reader{s.billing()})[0]
	s.NoError(resending.Err)
	return resending
}

// answer does what a relay does that finds its marker gone.
func (s *stream) answer(floor int, gaps ...wire.Gap) {
	reset := wire.Reset{Key: s.key, To: markerAfter(floor), Answered: s.check().Requests, Gaps: gaps}
	s.NoError(s.window.Reset(s.ctx, []wire.Reset{reset})[0])
	s.last = floor
	s.Equal(markerAfter(floor), s.check().Marker)
}

func TestLocateFindsThePositionBelowAnEntry(t *testing.T) {
	s := newStream(t, "billing")
	s.check()
	s.append(2)
	s.check()
	s.append(2)
	s.Equal(Positions{"main": markerAfter(0)}, s.locate(s.entryOf(2)))
	s.Equal(Positions{"main": markerAfter(2)}, s.locate(s.entryOf(4)))
	s.Equal(Positions{"main": markerAfter(4)}, s.locate(s.afterLastEntry()))

	s.run("del", s.key)
	s.Empty(s.locate(s.entryOf(4)))
}

func TestSetBackNeedsTheVeryEntry(t *testing.T) {
	s := newStream(t, "billing")
	s.append(4)
	s.finish("billing", 3)
	s.deliver("billing", 1)
	setBack := func(event int) bool {
		done, err := SetBack(s.ctx, s.window.redis, s.billing(), s.entryOf(event))
		s.NoError(err)
		return done
	}
	s.run("xtrim", s.key, "maxlen", 3)
	s.False(setBack(1))
	s.True(setBack(2))
	s.Zero(server.XPending(s.ctx, s.key, "billing").Val().Count)
	s.Equal([]string{s.entryIDs[2], s.entryIDs[3], s.entryIDs[4]}, s.deliver("billing", 10))
}

func TestResendStopsAppendsUntilEachSourceHasAnswered(t *testing.T) {
	s := newStream(t, "billing")
	other := s.asSource("other")
	other.reset("", markerAfter(0))
	s.append(4)
	s.resend(Place{Positions: Positions{"main": markerAfter(1)}})

	s.ErrorIs(s.tryAppend(5, 5, roomy).Err, wire.ErrMoved)
	s.Equal([]wire.Request{{Group: "billing", After: markerAfter(1)}}, s.check().Requests.List())
	s.Equal([]wire.Request{{Group: "billing"}}, other.check().Requests.List())
	s.reset("", markerAfter(4))
	s.Empty(s.marker(), "a relay that has not seen the request has put its marker back")

	s.answer(1)
	s.append(3)
	s.Equal([]string{s.entryIDs[2], s.entryIDs[3], s.entryIDs[4]}, s.deliver("billing", 10))
	s.Equal(Positions{"main": markerAfter(4), "other": ""}, s.locate(s.afterLastEntry()))
	s.Equal([]string{"other"}, s.resending().Unanswered)
}

func TestGapStaysUntilItIsAccepted(t *testing.T) {
	s := newStream(t, "billing")
	s.append(4)
	s.resend(Place{Positions: Positions{"main": markerAfter(1)}})
	s.answer(4, wire.Gap{Group: "billing", Cause: "too old"})
	s.Equal("too old", s.resending().Gap)
	s.Equal(Positions{"main": ""}, s.locate(s.afterLastEntry()))

	accepted, err := AcceptGap(s.ctx, s.window.redis, s.billing())
	s.NoError(err)
	s.True(accepted)
	s.Empty(s.resending().Gap)
	s.Equal([]wire.Request{{Group: "billing", After: markerAfter(1), AcceptsGap: true}}, s.check().Requests.List())
}

func TestExpectResendsOnlyIfTheStreamStartsTooLate(t *testing.T) {
	s := newStream(t, "billing")
	expect := func(after int) bool {
		resent, err := Expect(s.ctx, s.window.redis, s.billing(), Positions{"main": markerAfter(after)})
		s.NoError(err)
		return resent
	}
	s.run("del", s.key)
	s.False(expect(3))
	s.Equal([]wire.Request{{Group: "billing", After: markerAfter(3), Precaution: true}}, s.check().Requests.List())

	s.answer(3)
	s.append(2)
	s.False(expect(3))
	s.False(expect(4))
	s.Equal(markerAfter(5), s.marker())
	s.True(expect(2))
	s.Empty(s.marker())
}

func TestResendWithoutASourceReadsWhatIsLeft(t *testing.T) {
	s := newStream(t, "billing")
	s.append(3)
	s.finish("billing", 3)
	s.reset(markerAfter(3), "")
	s.run("xtrim", s.key, "maxlen", 2)
	s.resend(Place{})
	s.NotEmpty(s.resending().Gap)

	_, err := AcceptGap(s.ctx, s.window.redis, s.billing())
	s.NoError(err)
	s.Empty(s.resending().Gap)
	s.Len(s.deliver("billing", 10), 2)
}

func TestEarliestKnowsOnlyWhatEveryShardKnows(t *testing.T) {
	earliest := Earliest(
		Positions{"main": markerAfter(10), "other": markerAfter(1)},
		Positions{"main": markerAfter(9)},
	)
	require.Equal(t, Positions{"main": markerAfter(9), "other": ""}, earliest)
}
