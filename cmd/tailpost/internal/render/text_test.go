package render

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/tailpost/tailpost/internal/consumer/store"
	"github.com/tailpost/tailpost/internal/ops/status"
)

func TestNothingReachesTheTerminalAsACommand(t *testing.T) {
	require.Equal(t, `café "€" \x1b[2J\r\n\x9b\u202e`, Text("café \"€\" \x1b[2J\r\n\x9b\u202e"))
	require.Equal(t, "one\n  two\\a", Lines("one\ntwo\a\n"))

	var printed strings.Builder
	names := newTable("NAME", "N")
	names.add("a\tb\nc", "")
	names.print(&printed)
	require.Equal(t, "NAME     N\na\\tb\\nc  -\n", printed.String())
}

func TestNoteThatNeedsNoFixShowsNone(t *testing.T) {
	var printed strings.Builder
	findingsAsProse(&printed, "", []status.Finding{{Text: "it has healed"}, {Text: "it is full", Cure: "Make room"}})
	require.Equal(t, "\n   Note: it has healed.\n\n   Note: it is full.\n    Fix: Make room.\n", printed.String())
}

func TestAges(t *testing.T) {
	wanted := map[float64]string{
		0: "", 0.25: "250ms", 10: "10s", 600: "10m", 630: "10m30s", 3600: "1h", 5400: "1h30m", 604800: "7d",
	}
	for seconds, want := range wanted {
		require.Equal(t, want, age(seconds))
	}
}

func TestNextTryIsNeverInThePast(t *testing.T) {
	past, future := time.Now().Add(-time.Minute), time.Now().Add(time.Hour)
	var printed strings.Builder
	Waiters(&printed, []store.Waiter{{NextTry: &past}, {NextTry: &future}, {Held: true}}, "")
	rows := strings.Split(printed.String(), "\n")[1:]
	for i, want := range []string{"due now", moment(future), "a dead letter"} {
		require.Contains(t, rows[i], want)
	}
}
