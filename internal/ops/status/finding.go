package status

import (
	"cmp"
	"fmt"
	"iter"
	"slices"

	"github.com/tailpost/tailpost/internal/consumer/group"
	"github.com/tailpost/tailpost/internal/consumer/store/deadletter"
	"github.com/tailpost/tailpost/internal/ops/status/cure"
)

// Level says how much a finding matters.
type Level string

// The levels. Only a problem makes a command exit non-zero.
const (
	OK      Level = "ok"
	Warning Level = "warning"
	Problem Level = "problem"
)

// A Finding is the result of one check.
type Finding struct {
	// Check names it for programs.
	Check string `json:"check"`
	Level Level  `json:"level"`
	// Text says what was found, and Cure what to do about it. Both are for people, and have no closing full stop.
	// Every Cure comes from package cure, directly or through a function whose name begins with cureFor.
	Text string `json:"text"`
	Cure string `json:"cure"`
	// Stream and Group say what it is about. Each is empty if it is not about one.
	Stream string `json:"-"`
	Group  string `json:"-"`
	// Sources has the ids of the other sources that it is about, if any.
	Sources []string `json:"-"`
}

// WorstFirst returns the findings with the problems before the others. It keeps their order otherwise.
func WorstFirst(findings []Finding) []Finding {
	rank := map[Level]int{Problem: 0, Warning: 1, OK: 2}
	sorted := slices.Clone(findings)
	slices.SortStableFunc(sorted, func(a, b Finding) int { return cmp.Compare(rank[a.Level], rank[b.Level]) })
	return sorted
}

// FindingsOf returns the problems, and then the notes, that are about a stream or one of its groups.
func (s Status) FindingsOf(stream string) []Finding {
	all := slices.Concat(s.Problems, s.Notes)
	return slices.DeleteFunc(all, func(f Finding) bool { return f.Stream != stream })
}

// about returns the finding with its stream and group set.
func (f Finding) about(name group.Name) Finding {
	f.Stream = name.Stream
	f.Group = name.Group
	return f
}

// groups yields every group of every stream, with its full name.
func (s Status) groups() iter.Seq2[group.Name, *Group] {
	return func(yield func(group.Name, *Group) bool) {
		for _, stream := range s.Streams {
			for _, g := range stream.Groups {
				if !yield(group.Name{Stream: stream.Name, Group: g.Name}, g) {
					return
				}
			}
		}
	}
}

func describeGroup(name group.Name) string {
	return fmt.Sprintf("group %q of stream %q", name.Group, name.Stream)
}

// store describes where the group, which has this name, keeps its dead letters and parked events.
func (g *Group) store(name group.Name) cure.Store {
	return cure.Store{Name: name, IsOutOfReach: g.isOutOfReach}
}

// quoteFirstLine quotes the start of a user's error, which may be a whole stack trace.
func quoteFirstLine(text string) string {
	return fmt.Sprintf("%.200q", deadletter.Headline(text))
}
