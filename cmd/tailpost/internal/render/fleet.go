package render

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/tailpost/tailpost/cmd/tailpost/internal/fleet"
	"github.com/tailpost/tailpost/internal/ops/status"
	"github.com/tailpost/tailpost/internal/wire"
)

// Fleet prints the databases, the groups that they share, and the findings of both.
func Fleet(w io.Writer, report fleet.Report) {
	t := newTable("DATABASE", "HEALTH", "RELAY", "STREAMS", "BACKLOG", "OLDEST")
	for _, d := range report.Databases {
		if d.Status == nil {
			t.add(d.Name, string(d.Health), "?", "?", "?", "?")
			continue
		}
		backlog := "?"
		if events, isKnown := d.Backlog(); isKnown {
			backlog = count(events)
		}
		t.add(d.Name, string(d.Health), cmp.Or(d.Status.Relay, "none"), count(len(d.Status.Streams)), backlog, age(d.OldestWait()))
	}
	t.print(w)

	if len(report.Shared) > 0 {
		var streams []*status.Stream
		for _, shared := range report.Shared {
			name := wire.Namespace(shared.Namespace).Key(shared.Stream)
			streams = append(streams, &status.Stream{Name: name, Groups: []*status.Group{shared.Group}})
		}
		fmt.Fprint(w, "\nGroups that several databases feed:\n")
		Groups(w, streams)
	}

	for _, d := range report.Databases {
		if d.Error != "" {
			fmt.Fprintf(w, "\nProblem: %s: %s.\n", Text(d.Name), Text(d.Error))
		}
		findingsAsProse(w, d.Name+": ", d.Findings())
	}
	for _, shared := range report.Shared {
		findingsAsProse(w, "", shared.Findings)
	}
}

// Checkups prints what the doctor has found wrong with each database, and names those with which nothing is.
func Checkups(w io.Writer, checkups []fleet.Checkup) {
	var sound []string
	for _, checkup := range checkups {
		faults := slices.DeleteFunc(slices.Clone(checkup.Findings), func(f status.Finding) bool { return f.Level == status.OK })
		if len(faults) == 0 {
			sound = append(sound, checkup.Name)
			continue
		}
		fmt.Fprintf(w, "%s:\n", Text(checkup.Name))
		Findings(w, status.WorstFirst(faults))
		fmt.Fprintln(w)
	}
	if len(sound) > 0 {
		fmt.Fprintf(w, "Every check passes for %s.\n", Text(strings.Join(sound, ", ")))
	}
}
