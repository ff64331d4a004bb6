package render

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/tailpost/tailpost/internal/ops/status"
)

// Status prints the relay, the streams, their groups and the findings.
func Status(w io.Writer, s status.Status) {
	relay := cmp.Or(s.Relay, "none is working")
	source := s.Source
	if s.Namespace != "" {
		source += ", namespace " + s.Namespace
	}
	fmt.Fprintf(w, "Relay: %s (source %s)\n\n", Text(relay), Text(source))

	if len(s.Streams) == 0 {
		fmt.Fprintln(w, "There is no stream yet. Write an event, for example with `tailpost emit orders hello`.")
	} else {
		streamsAndGroups(w, s.Streams)
	}
	findingsAsProse(w, "", slices.Concat(s.Problems, s.Notes))
}

// findingsAsProse prints each finding, after the prefix, with its cure.
func findingsAsProse(w io.Writer, prefix string, findings []status.Finding) {
	for _, f := range findings {
		heading := "   Note"
		if f.Level == status.Problem {
			heading = "Problem"
		}
		fmt.Fprintf(w, "\n%s: %s.\n", heading, Text(prefix+f.Text))
		if f.Cure != "" {
			fmt.Fprintf(w, "    Fix: %s.\n", Text(f.Cure))
		}
	}
}

func streamsAndGroups(w io.Writer, streams []*status.Stream) {
	t := newTable("STREAM", "STATE", "SHARDS", "WRITTEN/S", "BACKLOG", "OLDEST", "LENGTH", "DELAYED")
	for _, s := range streams {
		state := words(s.State)
		if s.State == status.Held {
			state += " (" + words(s.Reason) + ")"
		}
		t.add(
			s.Name,
			ifKnown(s.Unknown, status.StateName, state),
			count(s.Shards),
			fmt.Sprintf("%.1f", s.Rate),
			ifKnown(s.Unknown, status.Backlog, estimate(s.Backlog, s.BacklogExact)),
			age(s.BacklogSeconds),
			ifKnown(s.Unknown, status.Length, count(s.Length)),
			ifKnown(s.Unknown, status.DelayedSize, count(s.Delayed)))
	}
	t.print(w)

	hasGroups := slices.ContainsFunc(streams, func(s *status.Stream) bool { return len(s.Groups) > 0 })
	if hasGroups {
		fmt.Fprintln(w)
		Groups(w, streams)
	}
}

// Groups prints the streams' groups. A figure that is unknown shows as a question mark.
func Groups(w io.Writer, streams []*status.Stream) {
	t := newTable(
		"STREAM", "GROUP", "LAG", "OLDEST", "PENDING", "CONSUMERS", "DEAD", "PARKED", "HELD KEYS", "HELD EVENTS", "NOTE")
	for _, s := range streams {
		for _, g := range s.Groups {
			t.add(
				s.Name,
				g.Name,
				ifKnown(g.Unknown, status.Lag, estimate(g.Lag, g.LagExact)),
				ifKnown(g.Unknown, status.LagSeconds, age(g.LagSeconds)),
				ifKnown(g.Unknown, status.PendingSize, count(g.Pending)),
				ifKnown(g.Unknown, status.Consumers, count(g.Consumers)),
				ifKnown(g.Unknown, status.DeadLetters, count(g.DeadLetters)),
				ifKnown(g.Unknown, status.ParkedSize, count(g.Parked)),
				ifKnown(g.Unknown, status.HeldKeys, count(g.HeldKeys)),
				ifKnown(g.Unknown, status.HeldEvents, count(g.HeldEvents)),
				groupNote(g))
		}
	}
	t.print(w)
}

// staleReportSeconds is the age from which a consumer's report is pointed out as old.
const staleReportSeconds = 90

func groupNote(g *status.Group) string {
	var notes []string
	if g.Recovery.Stopped != "" {
		notes = append(notes, "stopped")
	}
	if g.Paused {
		notes = append(notes, "paused")
	}
	if !g.Start.IsZero() {
		notes = append(notes, "from "+moment(g.Start))
	}
	if g.NotInForce != "" {
		notes = append(notes, "not in force")
	}
	if !g.Outage.Since.IsZero() {
		notes = append(notes, "outage for "+age(time.Since(g.Outage.Since).Seconds()))
	}
	if g.ReportedSeconds > staleReportSeconds {
		notes = append(notes, "last reported "+age(g.ReportedSeconds)+" ago")
	}
	return strings.Join(notes, ", ")
}

// Settings prints each stream's settings.
func Settings(w io.Writer, streams []*status.Stream) {
	t := newTable("STREAM", "MAX-LEN", "KEEP", "ON-FULL", "SHARDS", "MODE")
	for _, s := range streams {
		keep := cmp.Or(age(s.Settings.KeepSeconds), "0s")
		t.add(s.Name, count(s.Settings.MaxLen), keep, s.Settings.OnFull, count(s.Settings.Shards), s.Settings.Mode)
	}
	t.print(w)
}

// Stream prints all that is known of one stream.
func Stream(w io.Writer, s *status.Stream) {
	Settings(w, []*status.Stream{s})
	fmt.Fprintln(w)
	streamsAndGroups(w, []*status.Stream{s})
	if s.Cause != "" {
		fmt.Fprintf(w, "\nHeld: %s.\n", Text(s.Cause))
	}
}

// Findings prints the doctor's checks.
func Findings(w io.Writer, findings []status.Finding) {
	const blank = " " // An empty cell would show as a dash.
	var t table
	for _, f := range findings {
		t.add(string(f.Level), words(f.Check), f.Text)
		if f.Cure != "" {
			t.add(blank, blank, "Fix: "+f.Cure)
		}
	}
	t.print(w)
}
