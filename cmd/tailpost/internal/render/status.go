package render

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/tailpost/tailpost/internal/ops/status"
)

// Status prints the relay, the streams, their groups and the problems.
func Status(w io.Writer, s status.Status) {
	source := s.Source
	if s.Namespace != "" {
		source += ", namespace " + s.Namespace
	}
	fmt.Fprintf(w, "Relay: %s (source %s)\n\n", Text(cmp.Or(s.Relay, "none is working")), Text(source))
	if len(s.Streams) == 0 {
		fmt.Fprintln(w, "No stream yet. Write an event, say with `tailpost emit orders hello`.")
	} else {
		streams(w, s.Streams)
	}
	for _, p := range s.Problems {
		fmt.Fprintf(w, "\nProblem: %s.\n   Cure: %s.\n", Text(p.Text), Text(p.Cure))
	}
	for _, n := range s.Notes {
		fmt.Fprintf(w, "\n   Note: %s.\n   Cure: %s.\n", Text(n.Text), Text(n.Cure))
	}
}

func streams(w io.Writer, all []*status.Stream) {
	rows := [][]string{{"STREAM", "STATE", "SHARDS", "EVENTS/S", "BACKLOG", "OLDEST", "LENGTH", "DELAYED"}}
	for _, s := range all {
		state := strings.ReplaceAll(string(s.State), "_", " ")
		if s.State == status.Held {
			state += " (" + strings.ReplaceAll(string(s.Reason), "_", " ") + ")"
		}
		rows = append(rows, []string{
			s.Name, unless(s.Unknown, status.StateName, state), count(s.Shards), fmt.Sprintf("%.1f", s.Rate), unless(s.Unknown, status.Backlog, estimate(s.Backlog, s.BacklogExact)),
			age(s.BacklogSeconds), unless(s.Unknown, status.Length, count(s.Length)), unless(s.Unknown, status.DelayedSize, count(s.Delayed)),
		})
	}
	table(w, rows)
	if slices.ContainsFunc(all, func(s *status.Stream) bool { return len(s.Groups) > 0 }) {
		fmt.Fprintln(w)
		Groups(w, all)
	}
}

func unless(unknown status.Figures, figure status.Figure, text string) string {
	if unknown.Has(figure) {
		return "?"
	}
	return text
}

// Groups prints the streams' groups. A figure that is unknown shows as a question mark.
func Groups(w io.Writer, all []*status.Stream) {
	rows := [][]string{{"STREAM", "GROUP", "LAG", "OLDEST", "PENDING", "CONSUMERS", "DEAD", "PARKED", "HELD KEYS", "HELD EVENTS", "NOTE"}}
	for _, s := range all {
		for _, g := range s.Groups {
			u := g.Unknown
			rows = append(rows, []string{
				s.Name, g.Name, unless(u, status.Lag, estimate(g.Lag, g.LagExact)), unless(u, status.LagSeconds, age(g.LagSeconds)),
				unless(u, status.PendingSize, count(g.Pending)), unless(u, status.Consumers, count(g.Consumers)),
				unless(u, status.DeadLetters, count(g.DeadLetters)), unless(u, status.ParkedSize, count(g.Parked)), unless(u, status.HeldKeys, count(g.HeldKeys)),
				unless(u, status.HeldEvents, count(g.HeldEvents)), note(g),
			})
		}
	}
	table(w, rows)
}

func note(g *status.Group) string {
	var notes []string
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
		notes = append(notes, "service unavailable")
	}
	if g.ReportedSeconds > 90 {
		notes = append(notes, "last reported "+age(g.ReportedSeconds)+" ago")
	}
	return strings.Join(notes, ", ")
}

// Settings prints each stream's settings.
func Settings(w io.Writer, all []*status.Stream) {
	rows := [][]string{{"STREAM", "MAX-LEN", "KEEP", "ON-FULL", "SHARDS", "MODE"}}
	for _, s := range all {
		rows = append(rows, []string{
			s.Name, count(s.Settings.MaxLen), cmp.Or(age(s.Settings.KeepSeconds), "0s"), s.Settings.OnFull, count(s.Settings.Shards), s.Settings.Mode,
		})
	}
	table(w, rows)
}

// Stream prints all that is known of one stream.
func Stream(w io.Writer, s *status.Stream) {
	Settings(w, []*status.Stream{s})
	fmt.Fprintln(w)
	streams(w, []*status.Stream{s})
	if s.Cause != "" {
		fmt.Fprintf(w, "\nHeld: %s.\n", Text(s.Cause))
	}
}

// Findings prints the doctor's checks.
func Findings(w io.Writer, findings []status.Finding) {
	var rows [][]string
	for _, f := range findings {
		rows = append(rows, []string{string(f.Level), strings.ReplaceAll(f.Check, "_", " "), f.Text})
		if f.Cure != "" {
			rows = append(rows, []string{" ", " ", "Cure: " + f.Cure})
		}
	}
	table(w, rows)
}
