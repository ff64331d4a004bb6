package schedule

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/tailpost/tailpost/internal/wire"
)

// oneBusyWorker returns a scheduler whose one worker has the first of these keys' events, and that job.
func oneBusyWorker(t *testing.T, keys ...string) (*Scheduler, Job) {
	t.Helper()
	s := New(Policy{
		Timings: wire.DefaultTimings(), Streams: 1, Workers: 1, Batch: 1, Shared: true, Events: 100, Bytes: 1000,
	})
	s.Step(epoch, Opened{Ownership: 1})
	for _, key := range keys {
		s.Step(epoch, Arrived{{Ownership: 1, Key: key, Fields: wire.Fields{"key", key}}})
	}
	return s, onlyJob(t, s)
}

func onlyJob(t *testing.T, s *Scheduler) Job {
	t.Helper()
	jobs := s.Plan(epoch).Jobs
	require.Len(t, jobs, 1)
	return jobs[0]
}

func TestSuccessorHasAnotherKeyAndTheSameWorker(t *testing.T) {
	s, first := oneBusyWorker(t, "a", "a", "b", "c")
	require.True(t, first.MayHandOver)
	s.Step(epoch, Committing{Job: first.ID})
	second := onlyJob(t, s)
	require.Equal(t, first.ID, second.Predecessor)
	require.Equal(t, "b", second.Events[0].Key)

	s.Step(epoch, Ended{Job: first.ID, Outcomes: []Outcome{{Kind: Done}}})
	require.Empty(t, s.Plan(epoch).Jobs)
}

func TestSuccessorThatDidNotRunKeepsItsTurnAndBeginsByItself(t *testing.T) {
	s, first := oneBusyWorker(t, "a", "b", "c", "d")
	s.Step(epoch, Committing{Job: first.ID})
	s.Step(epoch, Ended{Job: onlyJob(t, s).ID, Outcomes: []Outcome{{Kind: NotRun}}})
	s.Step(epoch, Committing{Job: first.ID})
	require.Empty(t, s.Plan(epoch).Jobs)

	s.Step(epoch, Ended{Job: first.ID, Outcomes: []Outcome{{Kind: Done}}})
	again := onlyJob(t, s)
	require.Equal(t, "b", again.Events[0].Key)
	require.Zero(t, again.Predecessor)
}

func TestWhatStopsNewJobsStopsSuccessors(t *testing.T) {
	// An overdue checkpoint comes as Paused, and a shutdown as Closing.
	stops := map[string]Input{
		"a pause":       Paused{Paused: true},
		"a lost lease":  Closing{Ownership: 1, Lost: true},
		"a shard's end": Closing{Ownership: 1},
	}
	for name, stop := range stops {
		t.Run(name, func(t *testing.T) {
			s, first := oneBusyWorker(t, "a", "b")
			s.Step(epoch, Committing{Job: first.ID})
			s.Step(epoch, stop)
			require.Empty(t, s.Plan(epoch).Jobs)
		})
	}
}

func TestOfferOfAWorkerLastsForOnePlan(t *testing.T) {
	s, first := oneBusyWorker(t, "a", "a")
	s.Step(epoch, Committing{Job: first.ID})
	require.Empty(t, s.Plan(epoch).Jobs)
	s.Step(epoch, Arrived{{Ownership: 1, Key: "b", Fields: wire.Fields{"key", "b"}}})
	require.Empty(t, s.Plan(epoch).Jobs)
}
