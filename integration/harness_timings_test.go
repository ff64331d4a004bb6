package integration

import (
	"strings"
	"testing"
	"time"

	"github.com/tailpost/tailpost/internal/wire"
)

// timingsFor returns the timings of the relays and consumers that run inside the test's process.
//
// They shorten the periods of chores, which a busy machine only makes late. Leases and timeouts keep their lengths,
// because a busy machine would make short ones run out. Scale tests, like the command, keep all the defaults.
func timingsFor(t *testing.T) wire.Timings {
	t.Helper()
	timings := wire.DefaultTimings()
	if strings.HasPrefix(t.Name(), "TestScale") {
		return timings
	}
	// The last four are as long as each other, as in production, so that untilSwept gives each of them a turn.
	timings.UpkeepTick = 100 * time.Millisecond
	timings.SettingsRefresh = 300 * time.Millisecond
	timings.ShortestSweep = 300 * time.Millisecond
	timings.PlacesPeriod = 300 * time.Millisecond
	timings.ShortestCleanup = 300 * time.Millisecond
	return timings
}

// tuned returns an env whose relays and consumers have other timers and limits.
func (e *env) tuned(change func(*wire.Timings)) *env {
	other := *e
	change(&other.timings)
	return &other
}

// asInProduction is for a test that counts what happens in a given time.
func asInProduction(v *wire.Timings) { *v = wire.DefaultTimings() }

// quickly shortens the waits of handlers that hang, and of services that are unavailable.
func quickly(v *wire.Timings) {
	v.HandlerGrace = 200 * time.Millisecond
	v.ParkAfter = 300 * time.Millisecond
	v.Probe = wire.Backoff{First: 20 * time.Millisecond, Longest: 200 * time.Millisecond}
}
