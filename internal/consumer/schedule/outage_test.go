package schedule

import (
	"fmt"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// These tests check the figures that the manual gives for outages, in simulated time.

var kindsOfConsumer = map[string]func(*Policy){
	"ordinary":     func(*Policy) {},
	"few workers":  func(p *Policy) { p.Workers = 3 },
	"one attempt":  func(p *Policy) { p.MaxAttempts = 1 },
	"batches":      func(p *Policy) { p.Batch = 100 },
	"shared":       func(p *Policy) { p.Batch, p.Shared = 64, true },
	"unordered":    func(p *Policy) { p.Competing = true },
	"Redis only":   func(p *Policy) { p.CanPark = false },
	"parking full": func(p *Policy) { p.ParkedEvents = 50 },
}

func isMail(e *modelEvent) bool   { return e.eventType == "mail" }
func isBroken(e *modelEvent) bool { return strings.HasPrefix(e.key.id, "broken") }
func always(*modelEvent) bool     { return true }
func never(*modelEvent) bool      { return false }

func TestOutageCostsNothingAndEndsSoon(t *testing.T) {
	for name, kind := range kindsOfConsumer {
		for _, failsAs := range []Kind{Failed, Unavailable} {
			t.Run(fmt.Sprintf("%s/%d", name, failsAs), func(t *testing.T) {
				s := newSimulation(t, kind)
				s.fails = isMail
				s.failsAs = failsAs
				mails := append(s.write("user", "mail", 200), s.write("user", "mail", 200)...)

				s.runFor(time.Minute)
				from := s.now
				s.runFor(5 * time.Minute)
				require.InDelta(t, 300, s.callsSince(from), 10, "about one call a second")
				require.Zero(t, s.attemptsUsed())
				require.Empty(t, s.letters)

				condition := s.scheduler.Condition(0)
				require.Equal(t, "mail", condition.Type)
				require.Equal(t, "it failed", condition.Error)
				require.WithinDuration(t, epoch, condition.Unavailable, time.Second)
				if !condition.ParkingFull {
					require.Less(t, s.runUntilFinished(time.Minute, s.write("order", "invoice", 100)), time.Second)
				}

				s.fails = never
				require.Less(t, s.runUntilFinished(time.Minute, mails), 3*time.Second)
				require.Empty(t, s.letters)
				require.Zero(t, s.scheduler.Condition(0).Unavailable)
			})
		}
	}
}

func TestOutageKeepsTheWaitsThatFailuresAskForAndStaysVisible(t *testing.T) {
	s := newSimulation(t, nil)
	s.fails = always
	s.asksFor = time.Minute
	s.write("user", "mail", 5)
	s.runFor(10*time.Minute + 30*time.Second)
	require.Len(t, s.calls, 5*11)
	require.Zero(t, s.attemptsUsed())
	require.WithinDuration(t, epoch, s.scheduler.Condition(0).Unavailable, time.Second)
}

func TestSlowProbesOverlapAndLeaveWorkersToOtherTypes(t *testing.T) {
	s := newSimulation(t, nil)
	s.fails = isMail
	s.failureTakes = 30 * time.Second
	mails := s.write("user", "mail", 200)
	s.runFor(3 * time.Minute)
	require.Less(t, s.runUntilFinished(time.Minute, s.write("order", "invoice", 100)), time.Second)

	s.fails = never
	flowsAgain := s.runUntil(time.Minute, func() bool { return s.scheduler.Condition(0).Unavailable.IsZero() })
	require.Less(t, flowsAgain, 3*time.Second)
	s.runUntilFinished(time.Minute, mails)
	require.Zero(t, s.attemptsUsed())
}

func TestOutageOfManyTypesCostsNothingAndEndsSoon(t *testing.T) {
	s := newSimulation(t, nil)
	s.fails = always
	for number := range 2 * maxEventTypes {
		s.write("user "+strconv.Itoa(number), "type "+strconv.Itoa(number), 1+number%4)
	}
	s.runFor(time.Minute)
	from := s.now
	s.runFor(2 * time.Minute)
	require.InDelta(t, 120, s.callsSince(from), 10)
	require.Zero(t, s.attemptsUsed())

	s.fails = never
	require.Less(t, s.runUntilFinished(time.Minute, s.events), 3*time.Second)
}

// On a quiet stream, the first two keys have long waits by the time that a third shows the outage.
func TestOutageRefundsAndRecallsTheKeysThatFailedFirst(t *testing.T) {
	for _, restarts := range []bool{false, true} {
		s := newSimulation(t, nil)
		s.fails = always
		s.write("early", "mail", 2)
		s.runFor(time.Minute)
		require.Equal(t, 8, s.attemptsUsed())

		if restarts {
			s.restart()
		}
		s.write("late", "mail", 1)
		s.runFor(3 * time.Second)
		require.Zero(t, s.attemptsUsed())

		s.fails = never
		require.Less(t, s.runUntilFinished(time.Hour, s.events), 3*time.Second)
	}
}

func TestOutageOfAQuietStreamRecallsTheKeysOfEveryType(t *testing.T) {
	for _, restarts := range []bool{false, true} {
		s := newSimulation(t, nil)
		s.fails = always
		s.write("a", "mail", 1)
		s.write("b", "text", 1)
		s.runFor(time.Minute)
		if restarts {
			s.restart()
		}
		s.write("c", "call", 1)
		s.runFor(3 * time.Second)
		require.Zero(t, s.attemptsUsed())

		s.fails = never
		require.Less(t, s.runUntilFinished(time.Hour, s.events), 3*time.Second)
	}
}

func TestOutageOutlastsItsOwnerAndEndsWithTheFixedDeploy(t *testing.T) {
	for name, kind := range kindsOfConsumer {
		t.Run(name, func(t *testing.T) {
			s := newSimulation(t, kind)
			s.fails = always
			s.write("user", "mail", 300)
			s.runFor(time.Minute)

			s.restart()
			from := s.now
			s.runFor(2 * time.Minute)
			require.InDelta(t, 120, s.callsSince(from), 70, "a new owner tries a few keys before it sees the outage")
			require.WithinDuration(t, epoch, s.scheduler.Condition(0).Unavailable, time.Second)
			require.Zero(t, s.attemptsUsed())

			s.fails = never
			s.restart()
			require.Less(t, s.runUntilFinished(time.Minute, s.events), 3*time.Second)
		})
	}
}

func TestLuckySuccessCostsAtMostOneAttempt(t *testing.T) {
	s := newSimulation(t, nil)
	isLucky := func(e *modelEvent) bool { return strings.HasPrefix(e.key.id, "lucky") }
	s.fails = func(e *modelEvent) bool { return !isLucky(e) }
	mails := s.write("user", "mail", 100)
	for lucky := range 2 {
		s.runFor(10 * time.Minute)
		s.runUntilFinished(time.Hour, s.write("lucky", "mail", 1))
		s.runFor(10 * time.Minute)
		for _, mail := range mails {
			require.LessOrEqual(t, mail.tries.Failures, lucky)
		}
	}
	s.fails = never
	require.Less(t, s.runUntilFinished(time.Hour, mails), 3*time.Second)
}

func TestPoisonEventDiesOnItsSchedule(t *testing.T) {
	const schedule = (1 + 5 + 30 + 300) * time.Second
	for _, poisoned := range []int{1, 2, 20} {
		s := newSimulation(t, nil)
		s.fails = isBroken
		s.write("broken", "mail", poisoned)
		for len(s.letters) < poisoned && s.now.Sub(epoch) < time.Hour {
			s.write("user", "mail", 1)
			s.runFor(250 * time.Millisecond)
		}
		// A parked key may be loaded up to a second late, and many at once get a free try first.
		require.WithinDuration(t, epoch.Add(schedule), s.now, 5*time.Second, "%d poison events", poisoned)
	}
}

func TestPoisonEventsOnAQuietStreamAreShownAndDieAsOthersSucceed(t *testing.T) {
	for _, types := range [][]string{{"mail", "mail", "mail"}, {"a", "b", "c"}} {
		s := newSimulation(t, nil)
		s.fails = isBroken
		for i, eventType := range types {
			s.write("broken"+strconv.Itoa(i), eventType, 1)
		}
		s.runFor(time.Hour)
		require.Empty(t, s.letters)
		require.NotZero(t, s.scheduler.Condition(0).Unavailable)

		for range 1 + s.policy.MaxAttempts {
			require.Less(t, s.runUntilFinished(time.Hour, s.write("user", "mail", 1)), 3*time.Second)
			s.runFor(10 * time.Minute)
		}
		require.Len(t, s.letters, 3)
		require.Zero(t, s.scheduler.Condition(0).Unavailable)
	}
}

func TestBrokenTenantHardlyDelaysHealthyEvents(t *testing.T) {
	cases := []struct {
		kind         string
		failsAs      Kind
		failureTakes time.Duration
	}{
		{kind: "ordinary", failsAs: Failed, failureTakes: simulatedCall},
		{kind: "ordinary", failsAs: Failed, failureTakes: 2 * time.Second},
		{kind: "ordinary", failsAs: Unavailable, failureTakes: simulatedCall},
		{kind: "few workers", failsAs: Failed, failureTakes: 50 * time.Millisecond},
		{kind: "unordered", failsAs: Unavailable, failureTakes: 2 * time.Second},
		{kind: "Redis only", failsAs: Failed, failureTakes: 2 * time.Second},
	}
	for _, c := range cases {
		t.Run(fmt.Sprint(c), func(t *testing.T) {
			const healthy = 5000
			usual := newSimulation(t, kindsOfConsumer[c.kind])
			usually := usual.runUntilFinished(time.Hour, usual.write("user", "mail", healthy))

			s := newSimulation(t, kindsOfConsumer[c.kind])
			s.fails = isBroken
			s.failsAs = c.failsAs
			s.failureTakes = c.failureTakes
			s.write("broken", "mail", 1000)
			require.Less(t, s.runUntilFinished(time.Minute, s.write("first", "mail", 100)), 5*time.Second)

			// Those successes have earned the troubled events most workers, until their next failures.
			s.runUntilFinished(time.Hour, s.write("second", "mail", healthy))
			took := s.runUntilFinished(time.Hour, s.write("user", "mail", healthy))
			require.Greater(t, usually.Seconds()/took.Seconds(), 0.8)
		})
	}
}

func TestHealthyEventsAreFoundBehindAParkedBrokenTenant(t *testing.T) {
	for _, failureTakes := range []time.Duration{simulatedCall, 2 * time.Second} {
		s := newSimulation(t, nil)
		s.fails = isBroken
		s.failureTakes = failureTakes
		s.write("broken", "mail", 1000)
		s.runFor(time.Minute)
		require.Less(t, s.runUntilFinished(time.Minute, s.write("user", "mail", 100)), 5*time.Second)
		s.runFor(time.Minute)
		require.Less(t, s.runUntilFinished(time.Minute, s.write("later", "mail", 100)), 5*time.Second)
	}
}
