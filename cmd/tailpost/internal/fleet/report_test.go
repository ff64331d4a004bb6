package fleet

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/tailpost/tailpost/internal/ops/status"
)

// readingOfBilling is that of a database which sees the group billing of the stream orders.
func readingOfBilling(name string, shards int, lag, letters int64) Reading {
	billing := &status.Group{Name: "billing", Lag: lag, DeadLetters: letters}
	s := status.Status{Streams: []*status.Stream{{Name: "orders", Shards: shards, Groups: []*status.Group{billing}}}}
	if letters > 0 {
		s.Problems = []status.Finding{{Level: status.Problem, Stream: "orders", Group: "billing"}}
	}
	return Reading{Name: name, At: time.Now(), Status: s}
}

func TestDatabaseThatOnlySeesAGroupsLettersDoesNotCountAsFeedingIt(t *testing.T) {
	bystander := readingOfBilling("a", 0, 0, 1)
	feeder := readingOfBilling("b", 1, 7, 1)

	report := NewReport([]Reading{bystander, feeder}, nil)
	require.Empty(t, report.Shared)
	require.Equal(t, "b", report.Databases[0].Name)
	require.Equal(t, Problem, report.Databases[0].Health)
	require.Equal(t, OK, report.Databases[1].Health)

	report = NewReport([]Reading{bystander, feeder, readingOfBilling("c", 1, 7, 1)}, nil)
	require.Len(t, report.Shared, 1)
	require.Equal(t, []string{"b", "c"}, report.Shared[0].Databases)
	require.EqualValues(t, 7, report.Shared[0].Group.Lag)
}

func TestLettersThatNoFeedingDatabaseSeesAreStillReported(t *testing.T) {
	report := NewReport([]Reading{readingOfBilling("a", 0, 0, 1), readingOfBilling("b", 1, 7, 0)}, nil)
	require.True(t, report.HasProblems())
}
