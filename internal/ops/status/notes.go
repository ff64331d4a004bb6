package status

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/tailpost/tailpost/internal/support/shell"
)

func notes(s Status) []Finding {
	return append([]Finding{}, slices.Concat(mistakes(s), abandoned(s), waiting(s))...)
}

// mistakes finds what can be meant, but often is not.
func mistakes(s Status) (found []Finding) {
	if s.restored {
		found = append(found, Finding{"unsequenced", Warning, "this database's transaction ids have changed or gone back, as after a restore, so its backlog is unknown",
			"None is needed: the next relay takes in every event that it has not sequenced"})
	}
	for _, name := range s.unwritten {
		if stream := s.Stream(name.Stream); stream == nil || len(stream.Sources) == 0 {
			found = append(found, Finding{"unwritten_streams", Warning, fmt.Sprintf("group %q waits on the stream %q, to which nobody has written", name.Group, name.Stream),
				"Check that name against the producer's"})
		}
	}
	for _, stream := range s.Streams {
		if len(stream.Groups) == 0 && stream.Length > 0 && stream.State == Flowing && stream.Settings.OnFull == "hold" {
			found = append(found, Finding{"unread_streams", Warning, fmt.Sprintf("no group reads the stream %q, so its entries stay until it is full", stream.Name),
				"Start its consumers, or check that name against theirs. If its readers have no group, set --on-full trim"})
		}
		if others := slices.DeleteFunc(slices.Clone(stream.Sources), func(id string) bool { return id == s.Source }); len(others) > 0 {
			found = append(found, Finding{"sources", Warning,
				fmt.Sprintf("stream %q is fed by this database, source %s, and also by source %s", stream.Name, s.Source, strings.Join(others, " and ")),
				fmt.Sprintf("If that is a mistake, give one of them a Redis or a namespace of its own, and run `%s`", shell.Line("tailpost source retire", others[0]))})
		}
	}
	return found
}

// waiting finds what makes no progress on purpose, or goes on by itself in the end.
func waiting(s Status) (found []Finding) {
	for _, stream := range s.Streams {
		for _, g := range stream.Groups {
			name := fmt.Sprintf("group %q of stream %q", g.Name, stream.Name)
			if g.Paused {
				found = append(found, Finding{"controls", Warning, name + " is paused", fmt.Sprintf("Run `%s`", shell.Line("tailpost group resume", stream.Name, g.Name))})
			}
			if g.Parked > 0 {
				found = append(found, Finding{"parked", Warning,
					fmt.Sprintf("%s has %d parked event(s); the key that has waited longest is behind event %q: %s", name, g.Parked, g.Oldest.EventID, firstLine(g.Oldest.Error)),
					fmt.Sprintf("See them with `%s`", forGroup("parked list", stream.Name, g.Name))})
			}
			if g.Unknown.Has(DeadLetters) && s.surveyErr == nil && s.storedErr == nil {
				found = append(found, Finding{"dead_letters", Warning, "it is unknown whether " + name + " has dead letters: no consumer has reported",
					"Run a consumer of this release, or give --consumer-database-url. Other clients have none"})
			}
		}
	}
	return found
}

// abandoned finds groups with work and nobody to do it. One that scales to zero is so for a while.
func abandoned(s Status) (found []Finding) {
	for _, stream := range s.Streams {
		for _, g := range stream.Groups {
			if g.Consumers > 0 || g.Lag+g.Pending+g.Due == 0 {
				continue
			}
			wait, level := time.Duration(g.LagSeconds)*time.Second, Warning
			if wait > time.Hour || stream.State == Held {
				level = Problem
			}
			found = append(found, Finding{"abandoned_groups", level,
				fmt.Sprintf("group %q of stream %q has no consumer, and has kept %d entries waiting for %s", g.Name, stream.Name, g.Lag+g.Pending+g.Due, wait),
				fmt.Sprintf("Start its consumers, or run `%s`", shell.Line("tailpost group drop", stream.Name, g.Name))})
		}
	}
	return found
}
