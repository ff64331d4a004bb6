package main

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func wantParsed[T any](t *testing.T, parse func(string) (T, error), good map[string]T, bad ...string) {
	for text, want := range good {
		got, err := parse(text)
		require.NoError(t, err, text)
		require.Equal(t, want, got, text)
	}
	for _, text := range bad {
		_, err := parse(text)
		require.ErrorContains(t, err, "write a", text)
	}
}

func TestDurations(t *testing.T) {
	wantParsed(t, parseDuration, map[string]time.Duration{
		"0":      0,
		"90s":    90 * time.Second,
		"1h 30m": 90 * time.Minute,
		"7D":     168 * time.Hour,
		"1.5d":   36 * time.Hour,
		"1d2h":   26 * time.Hour,
		"5 min":  5 * time.Minute,
		"3 days": 72 * time.Hour,
	}, "60", "-1h", "week", "999999d")
}

func TestCounts(t *testing.T) {
	good := map[string]int64{"0": 0, "010": 10, "1,000,000": 1e6, "250_000": 250_000}
	wantParsed(t, parseCount, good, "-1", "1,5", "1.5", "1e6", "99999999999999999999")
}

func TestMoments(t *testing.T) {
	unix := func(text string) (int64, error) {
		at, err := parsePastTime(text)
		return at.Unix(), err
	}
	utc := time.Date(2026, 3, 1, 14, 30, 0, 0, time.UTC).Unix()
	local := time.Date(2026, 3, 1, 14, 30, 0, 0, time.Local).Unix()
	wantParsed(t, unix, map[string]int64{
		"2026-03-01t14:30:00z":     utc,
		"2026-03-01 15:30:00.5+01": utc,
		"2026-03-01T09:30-05:00":   utc,
		"2026-03-01 14:30":         local,
	}, "03/01/2026", "2026-02-30", "yesterday")

	ago, err := parsePastTime("2h")
	require.NoError(t, err)
	require.WithinDuration(t, time.Now().Add(-2*time.Hour), ago, time.Minute)
}
