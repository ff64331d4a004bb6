package web

import (
	"net/url"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/tailpost/tailpost/internal/ops/status"
)

func TestOnlyARecentAndWholeSuccessIsGreen(t *testing.T) {
	now := time.Now()
	for _, test := range []struct {
		result      result
		class, says string
	}{
		{result{outcome: finished, asked: 3, changed: 3, at: now}, "good", "3 dead letters discarded."},
		{result{outcome: finished, asked: 3, changed: 3, at: now.Add(-time.Hour)}, "past", "3 dead letters discarded."},
		{result{outcome: finished, asked: 3, changed: 2, at: now}, "warning", "1 dead letter had been dealt with"},
		{result{outcome: finished, asked: 1, state: status.Applied, at: now}, "warning", "The event has been applied."},
		{result{outcome: finished, asked: 1, changed: 1, retrying: 1, at: now}, "warning", "A retry had been asked for."},
		{result{outcome: unreached, asked: 3, changed: 2, at: now}, "warning", "out of reach"},
		{result{outcome: failed, asked: 3, changed: 2, at: now.Add(-time.Hour)}, "problem", "after 2 of 3 dead letters"},
	} {
		test.result.action = "discard"
		query, err := url.ParseQuery(test.result.encode())
		require.NoError(t, err)
		shown := new(dashboard).describeResult(query)
		require.Equal(t, test.class, shown.Class, test.says)
		require.Contains(t, shown.Text, test.says)
	}
}
