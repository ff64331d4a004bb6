package window

import (
	"strconv"
	"testing"
	"time"

	"github.com/tailpost/tailpost/internal/wire"
)

func TestAppendAddsAllOrNothing(t *testing.T) {
	// Each stream starts with the events 1 and 2.
	tests := []struct {
		name        string
		first, last int
		limit       wire.Limit
		want        wire.Appended
		wantEvents  []int
	}{
		{
			name: "the next events", first: 3, last: 4, limit: wire.Limit{MaxLen: 10},
			want: wire.Appended{Room: 6}, wantEvents: numbers(1, 4),
		},
		{
			name: "a call that is sent again", first: 1, last: 2, limit: roomy,
			want: wire.Appended{Err: wire.ErrMoved}, wantEvents: numbers(1, 2),
		},
		{
			name: "a call that would leave a gap", first: 4, last: 5, limit: roomy,
			want: wire.Appended{Err: wire.ErrMoved}, wantEvents: numbers(1, 2),
		},
		{
			name: "events that just fit", first: 3, last: 4, limit: wire.Limit{MaxLen: 4},
			want: wire.Appended{Room: 0}, wantEvents: numbers(1, 4),
		},
		{
			name: "one event too many", first: 3, last: 5, limit: wire.Limit{MaxLen: 4},
			want: wire.Appended{Err: wire.ErrFull}, wantEvents: numbers(1, 2),
		},
		{
			name: "one event too many for a stream that drops", first: 3, last: 5, limit: wire.Limit{MaxLen: 4, Drop: true},
			want: wire.Appended{Room: 0}, wantEvents: numbers(2, 5),
		},
	}
	for _, test := range tests {
		t.Run(test.name, func(t *testing.T) {
			s := newStream(t)
			s.append(2)

			s.Equal(test.want, s.tryAppend(test.first, test.last, test.limit))
			s.Equal(test.wantEvents, s.events())
			s.Equal(markerAfter(test.wantEvents[len(test.wantEvents)-1]), s.marker())
		})
	}
}

func TestAppendIsRefusedOnceTheMarkerIsLost(t *testing.T) {
	losses := map[string]func(*stream){
		"the key is deleted":              func(s *stream) { s.run("del", s.key) },
		"the source's group is destroyed": func(s *stream) { s.run("xgroup", "destroy", s.key, s.window.group) },
	}
	for name, lose := range losses {
		t.Run(name, func(t *testing.T) {
			s := newStream(t)
			lose(s)

			s.ErrorIs(s.tryAppend(1, 2, roomy).Err, wire.ErrMoved)
			s.Empty(s.events())
		})
	}
}

func TestAppendReportsAKeyThatIsNoStream(t *testing.T) {
	s := newStream(t)
	s.run("set", s.key, "someone else's")

	s.ErrorContains(s.tryAppend(1, 1, roomy).Err, "WRONGTYPE")
}

func TestAppendWritesHeadersOnlyIfThereAreAny(t *testing.T) {
	s := newStream(t)
	written := time.Date(2026, 1, 2, 3, 4, 5, 0, time.UTC)
	order := wire.Append{Key: s.key, From: markerAfter(0), To: markerAfter(2), Limit: roomy}
	order.Events = []wire.PackedEvent{
		{Packed: wire.Pack(nil, []byte("1"), []byte("paid"), []byte("order-7"), written, []byte("\x00\xff"), nil)},
		{Packed: wire.Pack(nil, []byte("2"), nil, nil, written, nil, []byte(`{"a":"b"}`))},
	}

	s.NoError(s.window.Append(s.ctx, []wire.Append{order})[0].Err)
	entries := s.entries()
	s.Equal(map[string]any{
		"event_id": "1", "type": "paid", "key": "order-7", "created_at": "2026-01-02T03:04:05Z", "payload": "\x00\xff",
	}, entries[0].Values)
	s.Equal(`{"a":"b"}`, entries[1].Values["headers"])
}

func TestLargeAppendKeepsEachPayloadWithItsEvent(t *testing.T) {
	const events = maxSeparatePayloads + 10
	for name, repeats := range map[string]int{"new events": 0, "some repeats": 5, "only repeats": events} {
		t.Run(name, func(t *testing.T) {
			s := newStream(t)
			order := wire.Append{Key: s.key, From: markerAfter(0), To: markerAfter(events), Limit: wire.Limit{MaxLen: events}}
			order.Repeats = make([]wire.Repeat, repeats)
			for n := range events {
				id := strconv.Itoa(n)
				packed := wire.Pack(nil, []byte(id), nil, nil, time.Now(), []byte("payload "+id), []byte("headers "+id))
				order.Events = append(order.Events, wire.PackedEvent{Packed: packed})
			}

			s.NoError(s.window.Append(s.ctx, []wire.Append{order})[0].Err)
			entries := s.entries()
			s.Len(entries, events)
			for n, entry := range entries {
				id := strconv.Itoa(n)
				s.Equal(id, entry.Values["event_id"])
				s.Equal("payload "+id, entry.Values["payload"])
				s.Equal("headers "+id, entry.Values["headers"])
				s.Equal(n < repeats, entry.Values[wire.RepeatField] != nil)
			}
		})
	}
}
