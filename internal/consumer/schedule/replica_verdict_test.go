package schedule

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/cockroachdb/datadriven"
	"github.com/stretchr/testify/require"

	"github.com/tailpost/tailpost/internal/wire"
)

// TestVerdictScripts runs the scripts in testdata/verdicts. Each case gives the accounts, and its answer has the
// verdicts that follow, with any new history named "new".
//
//	compare [shards=N] [new-ticket] [is-source] [no-source] [dropped] [returned=AGO] [lifted] [stopped=REASON]
//	        [replaced] [pending] [retries]
//	history ID [earlier=ID,…] [abandoned=ID,…]
//	saved NUMBER [calls=N] [ms=N] [underived=N] [confirmed]      a line for each shard
//	redis HISTORY NUMBER SHARD/SHARDS [calls=N] [ms=N] [underived=N]
func TestVerdictScripts(t *testing.T) {
	datadriven.Walk(t, "testdata/verdicts", func(t *testing.T, path string) {
		datadriven.RunTest(t, path, func(t *testing.T, d *datadriven.TestData) string {
			accounts := parseAccounts(t, d)
			if d.HasArg("lifted") {
				accounts.Lifted = Compare(accounts).Stop.ID
			}
			return followVerdicts(accounts)
		})
	})
}

func parseAccounts(t *testing.T, d *datadriven.TestData) Accounts {
	a := Accounts{
		Now:          time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC),
		Shards:       1,
		HasSource:    !d.HasArg("no-source"),
		HasPositions: !d.HasArg("dropped"),
		IsSource:     d.HasArg("is-source"),
		IsReplaced:   d.HasArg("replaced"),
		HasPending:   d.HasArg("pending"),
		HasRetries:   d.HasArg("retries"),
		Ticket:       "old",
	}
	d.MaybeScanArgs(t, "shards", &a.Shards)
	if d.HasArg("new-ticket") || a.IsReplaced {
		a.Ticket = "new"
	}
	var returned, stopped string
	if d.MaybeScanArgs(t, "returned", &returned) {
		ago, err := time.ParseDuration(returned)
		require.NoError(t, err)
		a.ReturnedAt = a.Now.Add(-ago)
	}
	if d.MaybeScanArgs(t, "stopped", &stopped) {
		a.Stop = &wire.Stop{Reason: wire.StopReason(stopped), Detail: "As recorded."}
	}

	for line := range strings.Lines(d.Input) {
		words := strings.Fields(line)
		switch words[0] {
		case "history":
			a.History = wire.History{ID: words[1], Ticket: "old"}
			a.History.Earlier = listNamed("earlier", words)
			a.History.Abandoned = listNamed("abandoned", words)
		case "saved":
			saved := wire.ParseCheckpoint(fmt.Sprintf("%s %s 0/1 0 0 0", a.History.ID, words[1]))
			saved.Outside = parseOutside(t, words)
			if slices.Contains(words, "confirmed") {
				a.Confirmed = append(a.Confirmed, len(a.Saved))
			}
			a.Saved = append(a.Saved, saved)
		case "redis":
			acknowledged := wire.ParseCheckpoint(strings.Join(words[1:4], " ") + " 0 0 0")
			require.NotZero(t, acknowledged, line)
			acknowledged.Outside = parseOutside(t, words)
			a.Acknowledged = append(a.Acknowledged, acknowledged)
		default:
			d.Fatalf(t, "unknown line %q", line)
		}
	}
	return a
}

// listNamed finds a word such as "earlier=a,b".
func listNamed(name string, words []string) []string {
	for _, word := range words {
		if list, isIt := strings.CutPrefix(word, name+"="); isIt {
			return strings.Split(list, ",")
		}
	}
	return nil
}

func parseOutside(t *testing.T, words []string) wire.OutsideEffects {
	number := func(name string) int64 {
		list := listNamed(name, words)
		if list == nil {
			return 0
		}
		n, err := strconv.ParseInt(list[0], 10, 64)
		require.NoError(t, err)
		return n
	}
	return wire.OutsideEffects{Calls: number("calls"), CallMillis: number("ms"), Underived: number("underived")}
}

// followVerdicts plays the database, for as long as it is told to begin a history.
func followVerdicts(a Accounts) string {
	repairNames := map[Repair]string{
		NoRepair: "none", Relabel: "relabel", Verify: "verify", Recheck: "recheck",
		SetBack: "set back", Resend: "resend",
	}
	var lines []string
	for range 3 {
		verdict := Compare(a)
		switch {
		case verdict.Stop != nil:
			lines = append(lines, fmt.Sprintf("stop for %s: %s", verdict.Stop.Reason, verdict.Stop.Detail))
		case verdict.AwaitShards:
			lines = append(lines, "await the shards")
		case verdict.Next != nil:
			lines = append(lines, describeNext(*verdict.Next))
			a.History = verdict.Next.History
			a.History.ID = "new"
			a.IsReplaced = false
			if len(a.Saved) != a.Shards {
				a.Saved = slices.Repeat([]wire.Checkpoint{{}}, a.Shards)
			}
			continue
		default:
			var names []string
			for _, repair := range verdict.Repairs {
				names = append(names, repairNames[repair])
			}
			lines = append(lines, "repair: "+strings.Join(names, ", "))
		}
		break
	}
	return strings.Join(lines, "\n")
}

func describeNext(next NextHistory) string {
	text := fmt.Sprintf("begin a history: earlier %v, abandoned %v", next.History.Earlier, next.History.Abandoned)
	if next.IsReturn {
		return "returned; " + text
	}
	if next.WentBack {
		return "went back; " + text
	}
	return text
}

func TestHistoriesKeptAreTheLatest(t *testing.T) {
	var kept []string
	for i := range 2 * historiesKept {
		kept = latestHistories(kept, []string{strconv.Itoa(i), "always"})
	}
	require.Len(t, kept, historiesKept)
	require.Equal(t, []string{"126", "127", "always"}, kept[historiesKept-3:])
}
