package main

import (
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/tailpost/tailpost/cmd/tailpost/internal/jsonl"
)

func loadZone(t *testing.T, name string) *time.Location {
	t.Helper()
	zone, err := time.LoadLocation(name)
	require.NoError(t, err)
	return zone
}

func TestLocalTimeThatIsSkippedOrRepeatedIsRefused(t *testing.T) {
	newYork := loadZone(t, "America/New_York")
	for text, cause := range map[string]string{
		"2037-03-08 02:30":     "does not exist",
		"2037-11-01 01:30":     "2037-11-01T01:30:00-04:00 or 2037-11-01T01:30:00-05:00",
		"2037-07-01 12:00 CET": "CET is not the local zone",
	} {
		_, err := parseLocal(text, newYork)
		require.ErrorContains(t, err, cause, text)
	}

	// That day has no midnight.
	start, err := parseLocal("2024-09-08", loadZone(t, "America/Santiago"))
	require.NoError(t, err)
	require.Equal(t, "2024-09-08T01:00:00-03:00", start.Format(time.RFC3339))
}

func TestEveryPrintedTimeIsReadBack(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	zones := []string{
		"UTC", "America/New_York", "Europe/London", "Asia/Kathmandu",
		"America/Sao_Paulo", "Australia/Lord_Howe", "Pacific/Guam",
	}
	for _, name := range zones {
		zone := loadZone(t, name)
		_, change := time.Date(2030, 1, 1, 0, 0, 0, 0, zone).ZoneBounds()
		for range 200 {
			want := time.Date(2030, 1, 1, 0, 0, 0, 0, zone)
			if !change.IsZero() {
				want = change
				_, change = change.ZoneBounds()
			}
			want = want.Add(time.Duration(random.IntN(7_200_000)-3_600_000) * time.Millisecond)
			for _, layout := range []string{"2006-01-02 15:04:05.000 MST", time.RFC3339Nano} {
				text := want.Format(layout)
				got, zoned := jsonl.ZonedTime(text)
				if !zoned {
					var err error
					got, err = parseLocal(text, zone)
					require.NoError(t, err, text)
				}
				require.True(t, want.Equal(got), "%s in %s was read as %s", text, name, got)
			}
		}
	}
}
