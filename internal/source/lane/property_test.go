package lane

import (
	"maps"
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"
)

// Whatever Redis loses, whichever calls fail and wherever the relay crashes, the group gets every event once the faults
// have ended, and every lane is level. The scene checks its invariants at each call on the way.
func TestAnyFaultsLoseNothing(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		s := newScene(t)
		s.settings.MaxLen = 20
		s.setUpLane(0, 0)
		s.startTerm()

		for range 60 {
			s.fault = drawFault(t)
			s.doSomething(t)
			if s.hasEnded {
				s.fault = nil
				s.startTerm()
			}
		}

		s.fault = nil
		for range 30 {
			s.now = s.now.Add(time.Minute)
			s.write(0, false)
			s.tick()
			s.catchUp(nil)
			s.acknowledge(s.lastEvent)
		}
		s.Len(s.handled, int(s.lastEvent))
		lanes := s.table.streams[streamName].lanes
		s.Len(lanes, s.settings.Shards)
		for _, l := range lanes {
			s.Equal("level", stateNames[l.state])
		}
	})
}

// drawFault has one of the next calls fail, or none if the draw is beyond the last.
func drawFault(t *rapid.T) func(Call) error {
	untilFailure := rapid.IntRange(0, 30).Draw(t, "the call that fails")
	return func(Call) error {
		untilFailure--
		if untilFailure == 0 {
			return errServer
		}
		return nil
	}
}

func (s *scene) doSomething(t *rapid.T) {
	actions := []string{
		"write", "write", "write a backlog", "tick", "tick", "catch up", "catch up", "catch up", "fail a read",
		"acknowledge", "acknowledge", "lose a key", "go back", "remove an entry", "set shards", "crash",
	}
	switch action := rapid.SampledFrom(actions).Draw(t, "action"); action {
	case "write":
		s.write(rapid.Int64Range(1, 5).Draw(t, "events"), false)
	case "write a backlog":
		s.write(25, true)
	case "tick":
		s.tick()
	case "catch up":
		s.catchUpOnce(nil)
	case "fail a read":
		s.catchUpOnce(errServer)
	case "acknowledge":
		s.acknowledge(rapid.Int64Range(0, s.lastEvent).Draw(t, "through"))
	case "set shards":
		s.settings.Shards = rapid.IntRange(1, 3).Draw(t, "shards")
	case "crash":
		s.startTerm()
	default:
		s.harmKey(t, action)
	}
}

func (s *scene) harmKey(t *rapid.T, action string) {
	if len(s.table.byKey) == 0 {
		return
	}
	name := rapid.SampledFrom(slices.Sorted(maps.Keys(s.table.byKey))).Draw(t, "key")
	k := s.key(name)
	if action == "lose a key" {
		delete(s.keys, name)
		return
	}
	unread := k.entries[k.acked:]
	if k.marker == "" || len(unread) == 0 || !k.toClear.Empty() {
		return
	}
	// A refill from the floor leaves the entries that were there, so they need not be in order.
	first := min(rapid.SampledFrom(unread).Draw(t, "first event lost"), eventOf(k.marker)+1)
	if action == "go back" {
		s.moveMarker(k, at(first-1))
	} else {
		s.removeEntry(k, first)
	}
}
