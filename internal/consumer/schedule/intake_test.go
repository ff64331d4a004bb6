package schedule

import (
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/tailpost/tailpost/internal/wire"
)

func TestReadCountFollowsWhatCanRun(t *testing.T) {
	cases := []struct {
		name      string
		competing bool
		// keys each get eventsPerKey entries of eventBytes. Two workers then take one entry each, if they can.
		keys, eventsPerKey, eventBytes int
		want                           int
	}{
		{name: "nothing in memory", want: 256},
		{name: "few runnable events", keys: 100, eventsPerKey: 1, want: 256},
		{name: "enough runnable events", keys: 130, eventsPerKey: 1, want: 0},
		{name: "an idle worker beside one key's backlog", keys: 1, eventsPerKey: 1001, want: 2000},
		{name: "as many events as memory allows", keys: 1, eventsPerKey: 10_000, want: 0},
		{name: "no bytes left, and busy workers", keys: 2, eventsPerKey: 1, eventBytes: 1000, want: 0},
		{name: "no bytes left, but an idle worker", keys: 1, eventsPerKey: 1, eventBytes: 1000, want: 256},
		{name: "competing, with nothing in memory", competing: true, want: 4},
		{name: "competing, with one runnable event", competing: true, keys: 3, eventsPerKey: 1, want: 3},
		{name: "competing, with enough runnable events", competing: true, keys: 5, eventsPerKey: 1, want: 0},
		{name: "competing, with too many claims to renew", competing: true, keys: 1, eventsPerKey: 5004, want: 0},
	}
	for _, c := range cases {
		t.Run(c.name, func(t *testing.T) {
			s := New(Policy{
				Timings:   wire.DefaultTimings(),
				Streams:   1,
				Workers:   2,
				Batch:     1,
				Competing: c.competing,
				Events:    10_000,
				Bytes:     1000,
			})
			s.Step(epoch, Opened{Ownership: 1})
			fields := wire.Fields{string(make([]byte, c.eventBytes))}
			for key := range c.keys {
				for range c.eventsPerKey {
					s.Step(epoch, Arrived{{Ownership: 1, Key: strconv.Itoa(key), Fields: fields}})
				}
			}
			s.Plan(epoch)
			require.Equal(t, c.want, s.ReadCount(0))
		})
	}
}

func TestTroubledEventsDoNotOutgrowTheBudget(t *testing.T) {
	const budget = 1000
	for _, place := range []Place{InStream, Parked} {
		s := New(Policy{Timings: wire.DefaultTimings(), Streams: 1, Workers: 8, Batch: 1, Events: 10_000, Bytes: budget})
		s.Step(epoch, Opened{Ownership: 1})
		for key := range 100 {
			event := Event{
				Ownership: 1,
				Place:     place,
				Key:       strconv.Itoa(key),
				Fields:    wire.Fields{string(make([]byte, budget))},
				Tries:     wire.Tries{Failures: 1},
			}
			plan := s.Plan(epoch)
			if place == InStream && s.ReadCount(0) > 0 {
				s.Step(epoch, Arrived{event})
			}
			if place == Parked && len(plan.Loads) > 0 {
				s.Step(epoch, Loaded{Events: []Event{event}})
			}
		}
		require.LessOrEqual(t, s.streams[0].bytes, 8*budget, "at most one event for each worker")
	}
}
