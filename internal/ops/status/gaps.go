package status

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/tailpost/tailpost/internal/consumer/group"
	"github.com/tailpost/tailpost/internal/ops/status/cure"
)

// A Gap is a place that has, or may have, a part of a stream, and that a command cannot reach.
type Gap struct {
	Kind          GapKind
	Stream, Group string
	// Database is the identity of one that is missing, or the name of one that is silent.
	Database string
	// Census is what the group last reported from a missing database. It is nil if that is unknown.
	Census *group.Census
	// Err says why a server is silent.
	Err error

	// isSource means that a silent database was given as a source.
	isSource bool
}

// A GapKind says what is out of reach.
type GapKind int

// The kinds of gap.
const (
	// MissingSource is a source whose URL was not given.
	MissingSource GapKind = iota
	// MissingDatabase is a group's database whose URL was not given.
	MissingDatabase
	// UnplacedGroup is a group of which it is unknown whether it has a database.
	UnplacedGroup
	// SilentDatabase was given, but does not answer or has not been migrated.
	SilentDatabase
	// SilentRedis may know of places that Postgres has yet to record.
	SilentRedis
)

// Place names it.
func (g Gap) Place() string {
	switch g.Kind {
	case MissingSource:
		return fmt.Sprintf("source %s of stream %q", g.Database, g.Stream)
	case MissingDatabase:
		return fmt.Sprintf("database %s of group %q of stream %q", g.Database, g.Group, g.Stream)
	case UnplacedGroup:
		return fmt.Sprintf("any database of group %q of stream %q", g.Group, g.Stream)
	case SilentDatabase:
		return fmt.Sprintf("database %q", g.Database)
	default:
		return "Redis"
	}
}

// Cure says how to close the gap.
func (g Gap) Cure() string {
	switch g.Kind {
	case MissingSource:
		return cure.GiveURL("--source-database-url", g.Database)
	case MissingDatabase:
		return cure.GiveURL("--consumer-database-url", g.Database)
	case UnplacedGroup:
		return cure.PlaceGroup(group.Name{Stream: g.Stream, Group: g.Group})
	default:
		return g.Err.Error()
	}
}

func (g Gap) String() string {
	if g.Census == nil {
		return g.Place() + ": " + g.Cure()
	}
	return fmt.Sprintf("%s, with %d dead letter(s) and %d parked event(s) when it last reported: %s",
		g.Place(), g.Census.DeadLetters, g.Census.Parked, g.Cure())
}

// Describe returns a line for each of the first few gaps, and one for the rest. Each database's first gap comes before
// any repeat, so that a database which many streams or groups share does not crowd out the others.
func Describe(gaps []Gap) []string {
	const most = 8
	var firsts, repeats []Gap
	isNamed := map[string]bool{}
	for _, gap := range gaps {
		if isNamed[gap.Database] {
			repeats = append(repeats, gap)
		} else {
			firsts = append(firsts, gap)
		}
		isNamed[gap.Database] = true
	}

	ordered := slices.Concat(firsts, repeats)
	var lines []string
	for _, gap := range ordered[:min(len(ordered), most)] {
		lines = append(lines, gap.String())
	}
	if len(gaps) > most {
		lines = append(lines, fmt.Sprintf("%d more", len(gaps)-most))
	}
	return lines
}

// Refuse returns the error of a command that must reach everywhere, or nil if there is no gap.
func Refuse(gaps []Gap) error {
	if len(gaps) == 0 {
		return nil
	}
	return errors.New("nothing was done, because this cannot reach " + strings.Join(Describe(gaps), "; nor "))
}

// StoreGaps returns the gaps that may hide dead letters, parked events or processed ids.
func (r Reach) StoreGaps() []Gap {
	return slices.DeleteFunc(slices.Clone(r.Gaps), func(gap Gap) bool { return gap.Kind == MissingSource })
}

// SourceGaps returns the gaps that may hide a source.
func (r Reach) SourceGaps() []Gap {
	return slices.DeleteFunc(slices.Clone(r.Gaps), func(gap Gap) bool { return !gap.mayHideSource() })
}

func (g Gap) mayHideSource() bool {
	return g.Kind == MissingSource || g.Kind == SilentRedis || g.isSource
}
