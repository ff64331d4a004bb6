package schedule

import (
	"fmt"
	"math/rand/v2"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// A service that shuts down gracefully refuses new calls at once, and finishes the old ones over several seconds.
func TestCallsThatWereInFlightNeitherEndAnOutageNorCostAttempts(t *testing.T) {
	for _, maxAttempts := range []int{1, 2, 5} {
		for _, types := range []int{1, 20} {
			t.Run(fmt.Sprintf("%d attempts, %d types", maxAttempts, types), func(t *testing.T) {
				s := newSimulation(t, func(p *Policy) { p.MaxAttempts = maxAttempts })
				writeOne := func(prefix string, number int) {
					s.write(prefix+strconv.Itoa(number), "type "+strconv.Itoa(number%types), 1)
				}
				s.successTakes = 8 * time.Second
				for number := range 8 {
					writeOne("old", number)
					s.runFor(900 * time.Millisecond)
				}

				s.fails = always
				for number := range 20 {
					writeOne("new", number)
					s.runFor(300 * time.Millisecond)
				}
				s.runFor(time.Minute)
				require.Empty(t, s.letters)
				require.Zero(t, s.attemptsUsed())
				require.Less(t, len(s.calls), 100, "about one call a second")

				s.fails = never
				s.successTakes = simulatedCall
				require.Less(t, s.runUntilFinished(time.Minute, s.events), 3*time.Second)
			})
		}
	}
}

// mixedTraffic writes events of new keys at a steady rate. At random, one in so many is healthy, and the rest are broken.
type mixedTraffic struct {
	*simulation
	healthyOneIn int
	choices      *rand.Rand
	// waitingSince has the healthy events that have yet to be applied.
	waitingSince map[*modelEvent]time.Time
}

const mixedTrafficInterval = 100 * time.Millisecond

func newMixedTraffic(s *simulation, healthyOneIn int) *mixedTraffic {
	s.fails = isBroken
	return &mixedTraffic{
		simulation:   s,
		healthyOneIn: healthyOneIn,
		choices:      rand.New(rand.NewPCG(1, 0)),
		waitingSince: map[*modelEvent]time.Time{},
	}
}

// flowFor returns the longest that a healthy event has waited in that time.
func (m *mixedTraffic) flowFor(duration time.Duration) time.Duration {
	var longestWait time.Duration
	for range duration / mixedTrafficInterval {
		suffix := strconv.Itoa(len(m.events)) + "/"
		if m.choices.IntN(m.healthyOneIn) == 0 {
			event := m.write("user"+suffix, "mail", 1)[0]
			m.waitingSince[event] = m.now
		} else {
			m.write("broken"+suffix, "mail", 1)
		}
		m.runFor(mixedTrafficInterval)

		for event, since := range m.waitingSince {
			longestWait = max(longestWait, m.now.Sub(since))
			if event.isFinished() {
				delete(m.waitingSince, event)
			}
		}
	}
	return longestWait
}

// flowUntilSettled goes on until a probe has found a healthy key, and the backlog of that time has been tried.
func (m *mixedTraffic) flowUntilSettled(t *testing.T) {
	t.Helper()
	mail := m.scheduler.streams[0].trackType("mail")
	for mail.tolerance.extraKeys == 0 {
		require.Less(t, m.now.Sub(epoch), 10*time.Minute, "no healthy key is found")
		m.flowFor(time.Second)
	}
	m.flowFor(20 * time.Second)
}

func TestHealthyEventsFlowAmongBrokenKeysThatKeepArriving(t *testing.T) {
	for _, healthyOneIn := range []int{2, 10, 100} {
		for _, successTakes := range []time.Duration{simulatedCall, time.Second} {
			t.Run(fmt.Sprintf("one in %d, taking %v", healthyOneIn, successTakes), func(t *testing.T) {
				t.Parallel()
				traffic := newMixedTraffic(newSimulation(t, nil), healthyOneIn)
				traffic.successTakes = successTakes
				traffic.flowUntilSettled(t)
				require.Less(t, traffic.flowFor(time.Minute), successTakes+time.Second)
			})
		}
	}
}

func TestOutageAmongBrokenKeysIsStillRecognised(t *testing.T) {
	cases := []struct {
		failureTakes time.Duration
		mostCalls    int
	}{
		{failureTakes: simulatedCall, mostCalls: 1100},
		{failureTakes: 30 * time.Second, mostCalls: 60},
	}
	for _, c := range cases {
		t.Run(c.failureTakes.String(), func(t *testing.T) {
			t.Parallel()
			s := newSimulation(t, nil)
			newMixedTraffic(s, 10).flowUntilSettled(t)

			s.fails = isMail
			s.failureTakes = c.failureTakes
			mails := s.write("late", "mail", 1500)
			s.runFor(70 * time.Second)
			require.Less(t, s.runUntilFinished(time.Minute, s.write("order", "invoice", 100)), time.Second)

			tried := 0
			for _, mail := range mails {
				require.Zero(t, mail.tries.Failures)
				tried += mail.failedTries
			}
			require.Less(t, tried, c.mostCalls)

			from := s.now
			s.runFor(30 * time.Second)
			require.LessOrEqual(t, s.callsSince(from), 31)
		})
	}
}

func TestBrokenKeysAreForgottenOnceTheTypeIsHealthy(t *testing.T) {
	s := newSimulation(t, nil)
	newMixedTraffic(s, 10).flowUntilSettled(t)
	s.fails = never
	s.write("healthy", "mail", 1000)
	s.runUntilFinished(time.Hour, s.events)

	s.fails = always
	from := s.now
	s.write("late", "mail", 1000)
	s.runFor(10 * time.Second)
	require.Less(t, s.callsSince(from), 50)
}
