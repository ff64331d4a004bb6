package status

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/tailpost/tailpost/internal/consumer/group"
	"github.com/tailpost/tailpost/internal/ops/status/cure"
)

// notes finds what an operator should know of, although it may be meant or may pass by itself.
func notes(s Status) []Finding {
	found := []Finding{}
	found = append(found, likelyMistakes(s)...)
	found = append(found, abandonedGroups(s)...)
	found = append(found, waitingGroups(s)...)
	found = append(found, recoveringGroups(s)...)
	return WorstFirst(found)
}

// likelyMistakes finds what can be meant, but often is not.
func likelyMistakes(s Status) []Finding {
	var found []Finding
	if s.restored {
		found = append(found, Finding{
			Check: "unsequenced",
			Level: Warning,
			Text:  "this database's transaction ids have changed or gone back, as after a restore, so its backlog is unknown",
			Cure:  cure.AwaitRelay(),
		})
	}
	for _, name := range s.unwritten {
		stream := s.Stream(name.Stream)
		if stream != nil && len(stream.Sources) > 0 {
			continue // It has been written to since the group said so.
		}
		found = append(found, Finding{
			Check: "unwritten_streams",
			Level: Warning,
			Text:  fmt.Sprintf("group %q waits on the stream %q, to which nobody has written", name.Group, name.Stream),
			Cure:  cure.CheckStreamName(),
		}.about(name))
	}
	for _, stream := range s.Streams {
		isUnread := len(stream.Groups) == 0 && stream.Length > 0
		if isUnread && stream.State == Flowing && stream.Settings.OnFull == "hold" {
			found = append(found, Finding{
				Check:  "unread_streams",
				Level:  Warning,
				Text:   fmt.Sprintf("no group reads the stream %q, so its entries stay until it is full", stream.Name),
				Cure:   cure.ReadStream(stream.Name),
				Stream: stream.Name,
			})
		}
		others := otherSources(stream.Sources, s.Source)
		// One that has no relay is a problem already, and to retire it would strand its events.
		others = slices.DeleteFunc(others, func(id string) bool { return slices.Contains(s.absentSources, id) })
		if len(others) > 0 {
			found = append(found, Finding{
				Check: "sources",
				Level: Warning,
				Text: fmt.Sprintf("stream %q is fed by this database, source %s, and also by source %s",
					stream.Name, s.Source, strings.Join(others, " and ")),
				Cure:    cure.SeparateSources(others[0]),
				Sources: others,
				Stream:  stream.Name,
			})
		}
	}
	return found
}

// abandonedGroups finds groups with work and no consumer. A group that scales to zero is like that for a while, so it
// is a problem only after an hour, or if its stream is held.
func abandonedGroups(s Status) []Finding {
	var found []Finding
	for name, g := range s.groups() {
		work := g.Lag + g.Pending + g.Due
		// The consumers of a stopped group give their shards up, and Redis then does not count them.
		if g.Consumers > 0 || work == 0 || g.Recovery.Stopped != "" {
			continue
		}
		waited := time.Duration(g.LagSeconds) * time.Second
		level := Warning
		if waited > time.Hour || s.Stream(name.Stream).State == Held {
			level = Problem
		}
		found = append(found, Finding{
			Check: "abandoned_groups",
			Level: level,
			Text: fmt.Sprintf("%s has no consumer, and has kept %d entries waiting for %s",
				describeGroup(name), work, waited),
			Cure: cureForAbandoned(s.Stream(name.Stream), name),
		}.about(name))
	}
	return found
}

// cureForAbandoned gives the hold's cure if the stream waits for its groups, since dropping one may not be enough.
func cureForAbandoned(stream *Stream, name group.Name) string {
	g := stream.Group(name.Group)
	if stream.waitsForGroups() && g.Lag+g.Pending > 0 {
		return cureForHold(stream)
	}
	return cure.StartOrDrop(name)
}

// cureForParked sends the operator to the dead letters if every parked event waits for one.
func cureForParked(name group.Name, g *Group) string {
	if g.Parked > 0 && g.HeldEvents == g.Parked {
		return cure.RetryLetters(g.store(name))
	}
	return cure.RetryParked(g.store(name))
}

// waitingGroups finds what makes no progress on purpose, or goes on by itself in the end.
func waitingGroups(s Status) []Finding {
	var found []Finding
	for name, g := range s.groups() {
		if g.Paused {
			found = append(found, Finding{
				Check: "controls",
				Level: Warning,
				Text:  describeGroup(name) + " is paused",
				Cure:  cure.Resume(name),
			}.about(name))
		}
		if g.Parked > 0 {
			found = append(found, Finding{
				Check: "parked",
				Level: Warning,
				Text: fmt.Sprintf("%s has %d parked event(s); the key that has waited longest is behind event %q: %s",
					describeGroup(name), g.Parked, g.Oldest.EventID, quoteFirstLine(g.Oldest.Error)),
				Cure: cureForParked(name, g),
			}.about(name))
		}
		// If a server has failed, that is the reason, and it is a problem already.
		if g.Unknown.Has(DeadLetters) && s.failures.ofGroups() == nil {
			found = append(found, Finding{
				Check: "dead_letters",
				Level: Warning,
				Text:  "it is unknown whether " + describeGroup(name) + " has dead letters: no consumer has reported",
				Cure:  cure.MakeGroupReport(),
			}.about(name))
		}
	}
	return found
}
