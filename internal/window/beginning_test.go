package window

import (
	"testing"
	"time"

	"github.com/tailpost/tailpost/internal/wire"
)

// billingBeganAfter is a check by a relay that has recorded where group billing began.
func billingBeganAfter(event int) wire.Check {
	return wire.Check{
		Groups:          []string{"billing"},
		Beginnings:      map[string]wire.Position{"billing": positionAfter(event)},
		SparesNewGroups: true,
	}
}

// beginningOfBilling returns the batch after which the key says that billing began, or -1 if it does not know.
func (s *stream) beginningOfBilling() int64 {
	after, isKnown, err := ReadBeginning(s.ctx, s.window.redis, Reader{Key: s.key, Group: "billing"}, "main")
	s.NoError(err)
	if !isKnown {
		return -1
	}
	return after.Batch
}

func TestCheckSparesTheEntriesOfAGroupWithoutABeginning(t *testing.T) {
	s := newStream(t, "billing")
	s.append(3)
	s.finish("billing", 3)
	s.checkWith(wire.Check{SparesNewGroups: true})
	s.checkWith(wire.Check{SparesNewGroups: true, Groups: []string{"billing"}})
	s.Equal(numbers(1, 3), s.events())
	s.checkWith(billingBeganAfter(0))
	s.Empty(s.events())
}

func TestKeyHasACopyOfABeginningForAsLongAsItHasTheGroup(t *testing.T) {
	s := newStream(t, "billing")
	s.EqualValues(-1, s.beginningOfBilling())
	s.checkWith(billingBeganAfter(5))
	s.checkWith(billingBeganAfter(2))
	s.EqualValues(2, s.beginningOfBilling())
	s.Len(s.notes("began:"), 1)

	// Postgres goes back, and forgets the group.
	s.reset(markerAfter(0), markerAfter(0))
	s.check()
	outset := s.window.Outsets(s.ctx, []Reader{{Key: s.key, Group: "billing"}})[0]
	s.True(outset.IsNoted)
	s.EqualValues(2, outset.Noted.Batch)

	s.run("xgroup", "destroy", s.key, "billing")
	s.check()
	s.EqualValues(-1, s.beginningOfBilling())
}

func TestGroupDoesNotInheritTheBeginningOfADroppedOne(t *testing.T) {
	s := newStream(t, "billing")
	s.checkWith(billingBeganAfter(2))
	s.NoError(DestroyGroup(s.ctx, s.window.redis, []string{s.key}, "billing"))
	s.NoError(CreateGroup(s.ctx, s.window.redis, []string{s.key}, "billing"))
	s.check()
	s.EqualValues(-1, s.beginningOfBilling())
}

func TestNobodyWaitsForTheBeginningInASourceThatHasLeft(t *testing.T) {
	s := newStream(t, "billing")
	s.NoError(Retire(s.ctx, s.window.redis, []string{s.key}, "main"))
	s.EqualValues(0, s.beginningOfBilling())
}

func TestAppendMarksTheEventsThatAreSentAgain(t *testing.T) {
	s := newStream(t)
	order := wire.Append{Key: s.key, From: markerAfter(0), To: markerAfter(3), Limit: roomy}
	for _, id := range []string{"1", "2", "3"} {
		packed := wire.Pack(nil, []byte(id), nil, nil, time.Now(), nil, []byte(`{"a": "b"}`))
		order.Events = append(order.Events, wire.PackedEvent{Packed: packed})
	}
	order.Repeats = []wire.Repeat{
		{Position: wire.Position{Batch: 1, ID: 7}, NotFor: []string{"a", "b"}},
		{Position: wire.Position{Batch: 2, ID: 8}},
	}
	s.NoError(s.window.Append(s.ctx, []wire.Append{order})[0].Err)

	var repeat, notFor []any
	for _, entry := range s.entries() {
		repeat = append(repeat, entry.Values[wire.RepeatField])
		notFor = append(notFor, entry.Values[wire.NotForField])
		s.Contains(entry.Values, "headers")
	}
	s.Equal(numbers(1, 3), s.events())
	s.Equal([]any{"main:1-7", "main:2-8", nil}, repeat)
	s.Equal([]any{`["a","b"]`, nil, nil}, notFor)
}
