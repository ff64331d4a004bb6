package fleet

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/tailpost/tailpost/internal/ops/status"
	"github.com/tailpost/tailpost/internal/support/shell"
)

// A Report is the state of a whole fleet. Its JSON names are public: scripts read them.
type Report struct {
	// FileProblem, unless empty, says why the file is not being followed.
	FileProblem string `json:"file_problem"`
	// Databases are listed worst first.
	Databases []Database `json:"databases"`
	// Shared has the groups of the streams that several databases feed. No Database repeats them, or their findings.
	Shared []SharedGroup `json:"shared_groups"`
}

// Health sums up a database.
type Health string

// The kinds of health, from the worst to the best.
const (
	// Failed means that the database cannot be read, or is refused.
	Failed  Health = "failed"
	Problem Health = "problem"
	// Unknown means that the database has yet to be read.
	Unknown Health = "unknown"
	Warning Health = "warning"
	OK      Health = "ok"
)

// rank is lower for a worse health.
func (h Health) rank() int { return slices.Index([]Health{Failed, Problem, Unknown, Warning, OK}, h) }

// A Database is one row of a Report.
type Database struct {
	Name   string `json:"name"`
	Health Health `json:"health"`
	// Error says why it has Failed.
	Error  string    `json:"error"`
	ReadAt time.Time `json:"read_at,omitzero"`
	// Status is nil if it has Failed, or is Unknown.
	Status *status.Status `json:"status"`
}

// A SharedGroup is a group whose stream is fed by several databases.
type SharedGroup struct {
	Namespace string `json:"namespace"`
	Stream    string `json:"stream"`
	// Databases has their names. The figures are those that the first has seen.
	Databases []string         `json:"databases"`
	Group     *status.Group    `json:"group"`
	Findings  []status.Finding `json:"findings"`
}

// NewReport sums up readings, and changes none of them.
func NewReport(readings []Reading, fileErr error) Report {
	report := Report{Databases: []Database{}}
	if fileErr != nil {
		report.FileProblem = fileErr.Error()
	}
	readings = slices.SortedFunc(slices.Values(readings), func(a, b Reading) int { return cmp.Compare(a.Name, b.Name) })
	readings = withoutForeignGroups(readings)
	report.Shared = findSharedGroups(readings)

	isShared := map[groupID]bool{}
	for _, shared := range report.Shared {
		isShared[groupID{namespace: shared.Namespace, stream: shared.Stream, group: shared.Group.Name}] = true
	}
	nameOfSource := map[string]string{}
	for _, reading := range readings {
		nameOfSource[reading.Status.Source] = reading.Name
	}
	for _, reading := range readings {
		report.Databases = append(report.Databases, newDatabase(reading, isShared, nameOfSource))
	}
	slices.SortStableFunc(report.Databases, func(a, b Database) int {
		return cmp.Or(
			cmp.Compare(a.Health.rank(), b.Health.rank()),
			cmp.Compare(b.OldestWait(), a.OldestWait()))
	})
	return report
}

// HasProblems reports whether anything needs an operator now.
func (r Report) HasProblems() bool {
	isBad := func(d Database) bool { return d.Health == Failed || d.Health == Problem }
	hasProblem := func(g SharedGroup) bool { return healthOf(g.Findings) == Problem }
	return r.FileProblem != "" || slices.ContainsFunc(r.Databases, isBad) || slices.ContainsFunc(r.Shared, hasProblem)
}

// Findings returns the database's problems and notes, worst first.
func (d Database) Findings() []status.Finding {
	if d.Status == nil {
		return nil
	}
	return status.WorstFirst(slices.Concat(d.Status.Problems, d.Status.Notes))
}

// Backlog adds up the events that wait in the database. It reports whether all its streams' figures are known.
func (d Database) Backlog() (events int64, isKnown bool) {
	if d.Status == nil {
		return 0, false
	}
	for _, stream := range d.Status.Streams {
		if stream.Unknown.Has(status.Backlog) {
			return 0, false
		}
		events += stream.Backlog
	}
	return events, true
}

// OldestWait is the age in seconds of the oldest event that waits in the database, or 0.
func (d Database) OldestWait() float64 {
	oldest := 0.0
	if d.Status != nil {
		for _, stream := range d.Status.Streams {
			oldest = max(oldest, stream.BacklogSeconds)
		}
	}
	return oldest
}

type groupID struct{ namespace, stream, group string }

// newDatabase leaves out the shared groups, and what its status says of sources that have a row of their own.
func newDatabase(reading Reading, isShared map[groupID]bool, nameOfSource map[string]string) Database {
	d := Database{Name: reading.Name, ReadAt: reading.At}
	switch {
	case reading.Err != nil:
		d.Health = Failed
		d.Error = reading.Err.Error()
		return d
	case reading.At.IsZero():
		d.Health = Unknown
		return d
	}

	own := withoutGroups(reading.Status, isShared)
	isElsewhere := func(f status.Finding) bool { return isAboutListedSources(f, nameOfSource) }
	own.Problems = slices.DeleteFunc(own.Problems, isElsewhere)
	own.Notes = slices.DeleteFunc(own.Notes, isElsewhere)
	d.Status = &own
	d.Health = healthOf(d.Findings())
	return d
}

// withoutGroups returns a copy of a status that has neither the groups nor their findings.
func withoutGroups(s status.Status, isLeftOut map[groupID]bool) status.Status {
	isAboutThem := func(f status.Finding) bool {
		return isLeftOut[groupID{namespace: s.Namespace, stream: f.Stream, group: f.Group}]
	}
	s.Problems = slices.DeleteFunc(slices.Clone(s.Problems), isAboutThem)
	s.Notes = slices.DeleteFunc(slices.Clone(s.Notes), isAboutThem)
	s.Streams = slices.Clone(s.Streams)
	for i, stream := range s.Streams {
		copied := *stream
		copied.Groups = slices.DeleteFunc(slices.Clone(stream.Groups), func(g *status.Group) bool {
			return isLeftOut[groupID{namespace: s.Namespace, stream: stream.Name, group: g.Name}]
		})
		s.Streams[i] = &copied
	}
	return s
}

// withoutForeignGroups leaves out the groups that a database knows only by their dead letters. Every database sees
// those in Redis and in the consumers' databases, even for a stream that it does not feed, and has no other figures
// for them. Such a group stays if no database that feeds its stream has counted as many letters.
func withoutForeignGroups(readings []Reading) []Reading {
	countedByFeeders := map[groupID]int64{}
	for _, reading := range readings {
		for id, letters := range deadLettersOf(reading.Status, isFed) {
			countedByFeeders[id] = max(countedByFeeders[id], letters)
		}
	}
	isNotFed := func(stream *status.Stream) bool { return !isFed(stream) }
	readings = slices.Clone(readings)
	for i, reading := range readings {
		isForeign := map[groupID]bool{}
		for id, letters := range deadLettersOf(reading.Status, isNotFed) {
			isForeign[id] = letters <= countedByFeeders[id]
		}
		readings[i].Status = withoutGroups(reading.Status, isForeign)
	}
	return readings
}

// isFed reports whether the database that describes the stream writes to it.
func isFed(stream *status.Stream) bool { return stream.Shards > 0 }

// deadLettersOf returns the counts of the groups that have dead letters, in the wanted streams.
func deadLettersOf(s status.Status, isWanted func(*status.Stream) bool) map[groupID]int64 {
	counts := map[groupID]int64{}
	for _, stream := range s.Streams {
		for _, g := range stream.Groups {
			if isWanted(stream) && g.DeadLetters > 0 {
				counts[groupID{namespace: s.Namespace, stream: stream.Name, group: g.Name}] = g.DeadLetters
			}
		}
	}
	return counts
}

func healthOf(findings []status.Finding) Health {
	has := func(level status.Level) bool {
		return slices.ContainsFunc(findings, func(f status.Finding) bool { return f.Level == level })
	}
	switch {
	case has(status.Problem):
		return Problem
	case has(status.Warning):
		return Warning
	}
	return OK
}

// findSharedGroups describes each group that several readings have, by the reading that knows most of it.
func findSharedGroups(readings []Reading) []SharedGroup {
	type view struct {
		reading *Reading
		group   *status.Group
	}
	views := map[groupID][]view{}
	for i := range readings {
		reading := &readings[i]
		for _, stream := range reading.Status.Streams {
			for _, g := range stream.Groups {
				id := groupID{namespace: reading.Status.Namespace, stream: stream.Name, group: g.Name}
				views[id] = append(views[id], view{reading: reading, group: g})
			}
		}
	}

	shared := []SharedGroup{}
	for id, all := range views {
		if len(all) < 2 {
			continue
		}
		// A database that holds the group's dead letters counts them even while no consumer reports.
		slices.SortStableFunc(all, func(a, b view) int {
			return cmp.Or(
				cmp.Compare(len(a.group.Unknown), len(b.group.Unknown)),
				cmp.Compare(b.group.DeadLetters, a.group.DeadLetters))
		})
		g := SharedGroup{Namespace: id.namespace, Stream: id.stream, Group: all[0].group}
		for _, v := range all {
			g.Databases = append(g.Databases, v.reading.Name)
		}
		g.Findings = slices.DeleteFunc(all[0].reading.Status.FindingsOf(id.stream), func(f status.Finding) bool {
			return f.Group != id.group
		})
		shared = append(shared, g)
	}
	slices.SortFunc(shared, func(a, b SharedGroup) int {
		return cmp.Or(
			cmp.Compare(healthOf(a.Findings).rank(), healthOf(b.Findings).rank()),
			cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Stream, b.Stream), cmp.Compare(a.Group.Name, b.Group.Name))
	})
	return shared
}

// isAboutListedSources reports whether a finding is only about other sources that have a row of their own.
func isAboutListedSources(f status.Finding, nameOfSource map[string]string) bool {
	isUnlisted := func(source string) bool { return nameOfSource[source] == "" }
	return len(f.Sources) > 0 && !slices.ContainsFunc(f.Sources, isUnlisted)
}

// WithFlags returns the report with commands that can be pasted: each names the file at path, and its database.
func (r Report) WithFlags(path string) Report {
	r.Databases = slices.Clone(r.Databases)
	for i, d := range r.Databases {
		r.Databases[i].Error = addFlags(d.Error, path, d.Name)
		if d.Status != nil {
			flagged := *d.Status
			flagged.Problems = withFlags(flagged.Problems, path, d.Name)
			flagged.Notes = withFlags(flagged.Notes, path, d.Name)
			r.Databases[i].Status = &flagged
		}
	}
	r.Shared = slices.Clone(r.Shared)
	for i, shared := range r.Shared {
		r.Shared[i].Findings = withFlags(shared.Findings, path, shared.Databases[0])
	}
	return r
}

func withFlags(findings []status.Finding, path, name string) []status.Finding {
	flagged := make([]status.Finding, len(findings))
	for i, finding := range findings {
		finding.Cure = addFlags(finding.Cure, path, name)
		if finding.Check == "databases" {
			finding.Text = addFlags(finding.Text, path, name)
		}
		flagged[i] = finding
	}
	return flagged
}

// addFlags edits the commands in a text, which stand in backticks and may be joined by &&.
func addFlags(text, path, name string) string {
	ofFile := "tailpost" + shell.Flag("databases", path)
	ofDatabase := ofFile + shell.Flag("database", name)
	return strings.NewReplacer(
		"`tailpost relay`", "`"+ofFile+" relay`",
		"`tailpost ", "`"+ofDatabase+" ",
		"&& tailpost ", "&& "+ofDatabase+" ",
	).Replace(text)
}

func sameSourceError(other string) error {
	return fmt.Errorf("it has the same source id as %q, so it is not relayed. If both are one database, remove a line. "+
		"If this is a copy, as from a template, run `tailpost source renew`", other)
}
