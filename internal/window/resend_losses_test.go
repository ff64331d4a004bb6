package window

import (
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/tailpost/tailpost/internal/wire"
)

func (s *stream) resend(from Place) { s.NoError(Resend(s.ctx, s.window.redis, s.billing(), from)) }

func (s *stream) expect(group string, from Positions) bool {
	resent, err := Expect(s.ctx, s.window.redis, Reader{Key: s.key, Group: group}, from)
	s.NoError(err)
	return resent
}

func (s *stream) acceptGap() {
	accepted, err := AcceptGap(s.ctx, s.window.redis, s.billing())
	s.NoError(err)
	s.True(accepted)
}

func (s *stream) retire(source string) {
	s.NoError(Retire(s.ctx, s.window.redis, []string{s.key}, source))
}

// addForeign adds entries as another program would, and returns their ids. They take no event's number.
func (s *stream) addForeign(count int) []string {
	replies, err := server.Pipelined(s.ctx, func(pipe redis.Pipeliner) error {
		for range count {
			pipe.XAdd(s.ctx, &redis.XAddArgs{Stream: s.key, Values: []string{"event_id", "-1"}})
		}
		return nil
	})
	s.NoError(err)
	var ids []string
	for _, reply := range replies {
		added, isText := reply.(*redis.StringCmd)
		s.True(isText)
		ids = append(ids, added.Val())
	}
	return ids
}

func (s *stream) pendingIDs() []string {
	args := &redis.XPendingExtArgs{Stream: s.key, Group: "billing", Start: "-", End: "+", Count: 2 * mostForeignEntries}
	pending, err := server.XPendingExt(s.ctx, args).Result()
	s.NoError(err)
	var ids []string
	for _, entry := range pending {
		ids = append(ids, entry.ID)
	}
	return ids
}

func TestExpectResendsToASecondGroupThatIsFurtherBack(t *testing.T) {
	for name, isAnswered := range map[string]bool{"before the relay answers": false, "after it has": true} {
		t.Run(name, func(t *testing.T) {
			s := newStream(t, "billing", "audit")
			s.reset(markerAfter(0), markerAfter(10))
			s.last = 10
			s.check()
			s.append(2)

			s.True(s.expect("audit", Positions{"main": markerAfter(8)}))
			if isAnswered {
				s.answer(8)
				s.append(4)
			}
			s.True(s.expect("billing", Positions{"main": markerAfter(6)}))
			s.Contains(s.check().Requests.List(), wire.Request{Group: "billing", After: markerAfter(6)})
			s.answer(6)
			s.append(2)
			s.Equal([]string{s.entryIDs[7], s.entryIDs[8]}, s.deliver("billing", 10))
		})
	}
}

func TestExpectReplacesARequestOnlyIfThatStartsTooLate(t *testing.T) {
	s := newStream(t, "billing")
	s.append(9)
	s.resend(Place{Positions: Positions{"main": markerAfter(8)}})
	s.False(s.expect("billing", Positions{"main": markerAfter(8)}))
	s.True(s.expect("billing", Positions{"main": markerAfter(6)}))
	s.Equal([]wire.Request{{Group: "billing", After: markerAfter(6)}}, s.check().Requests.List())
}

func TestResendKeepsOtherProgramsEntriesForTheGroup(t *testing.T) {
	s := newStream(t, "billing")
	s.addForeign(1) // The database has this one.
	s.append(1)
	acknowledged := s.addForeign(1)
	s.finish("billing", 3)
	for range 3 {
		s.NoError(s.tryAppend(s.last+1, s.last+800, wire.Limit{MaxLen: 5000}).Err) // more than one script looks at
		s.last += 800
	}
	unread := s.addForeign(2)

	s.resend(Place{Entry: s.entryOf(1), Positions: Positions{"main": markerAfter(0)}})
	s.Equal(append(acknowledged, unread...), s.pendingIDs())
	s.Empty(s.resending().Gap)

	// They outlast a gap that a relay reports.
	s.answer(1, wire.Gap{Group: "billing", Cause: "too old"})
	s.acceptGap()
	s.Equal(append(acknowledged, unread...), s.pendingIDs())

	// To read on from one of them would put the skipped events ahead of those that are sent again.
	s.answer(1)
	isSetBack, err := SetBack(s.ctx, s.window.redis, s.billing(), wire.ParseEntryID(acknowledged[0]))
	s.NoError(err)
	s.False(isSetBack)
}

func TestExpectKeepsOtherProgramsEntriesForTheGroup(t *testing.T) {
	s := newStream(t, "billing")
	s.reset(markerAfter(0), markerAfter(10))
	s.last = 10
	s.check()
	unread := s.addForeign(1)
	s.True(s.expect("billing", Positions{"main": markerAfter(8)}))
	s.Equal(unread, s.pendingIDs())
}

func TestTooManyEntriesOfOtherProgramsAreAGap(t *testing.T) {
	s := newStream(t, "billing")
	foreign := s.addForeign(mostForeignEntries + 1)
	s.resend(Place{Positions: Positions{"main": markerAfter(0)}})
	s.Contains(s.resending().Gap, foreign[mostForeignEntries-1])

	s.acceptGap()
	s.Empty(s.resending().Gap)
	s.Equal(foreign[:mostForeignEntries], s.pendingIDs())
}

func TestTrimmedEntryOfAnotherProgramIsAGapOnlyIfTheDatabaseLacksIt(t *testing.T) {
	s := newStream(t, "billing")
	s.append(1)
	s.run("set", LastForeignKey(s.key, "billing"), s.addForeign(1)[0])
	s.append(2)
	s.run("xtrim", s.key, "maxlen", 1)

	s.resend(Place{Entry: s.entryOf(2), Positions: Positions{"main": markerAfter(1)}})
	s.Empty(s.resending().Gap)
	s.resend(Place{Entry: s.entryOf(1), Positions: Positions{"main": markerAfter(0)}})
	s.answer(1, wire.Gap{Group: "billing", Cause: "too old"})
	s.Contains(s.resending().Gap, "other programs")
	s.Contains(s.resending().Gap, "too old")
}

func TestRequestToASourceWithoutNotesIsReportedUnlessItIsAPrecaution(t *testing.T) {
	s := newStream(t, "billing")
	s.check()
	from := Positions{"main": markerAfter(0), "other": markerAfter(3)}
	s.False(s.expect("billing", from))
	s.Zero(s.resending())

	s.resend(Place{Positions: from})
	s.Equal(Resending{Unanswered: []string{"main"}, Missing: []string{"other"}}, s.resending())
}

func TestRetiringASourceTurnsItsRequestsIntoGaps(t *testing.T) {
	s := newStream(t, "billing")
	s.append(1)
	s.resend(Place{Positions: Positions{"main": markerAfter(0), "other": markerAfter(3)}})
	s.retire("other")
	s.Contains(s.resending().Gap, "other")

	s.acceptGap()
	s.answer(0)
	s.append(1)
	s.Zero(s.resending())
	isSetBack, err := SetBack(s.ctx, s.window.redis, s.billing(), s.entryOf(1))
	s.NoError(err)
	s.True(isSetBack)
}

func TestRetiredSourceIsAGapOnlyIfTheDatabaseLacksItsEvents(t *testing.T) {
	s := newStream(t, "billing")
	other := s.asSource("other")
	other.reset("", markerAfter(100))
	other.last = 100
	other.append(2)
	s.retire("other")
	s.retire("other")
	s.append(1)

	for name, c := range map[string]struct {
		from  Place
		isGap bool
	}{
		"a position before its last":   {Place{s.entryOf(102), Positions{"other": markerAfter(101)}}, true},
		"no position, and unread ones": {Place{s.entryOf(102), Positions{"main": markerAfter(0)}}, true},
		"its last position":            {Place{s.entryOf(102), Positions{"other": markerAfter(102)}}, false},
		"an entry after its last":      {Place{s.entryOf(1), Positions{"other": markerAfter(101)}}, false},
	} {
		s.resend(c.from)
		s.Equal(c.isGap, s.resending().Gap != "", name)
		s.Empty(s.resending().Missing, name)
	}
}
