package status

import (
	"fmt"
	"time"

	"github.com/tailpost/tailpost/internal/consumer/group"
	"github.com/tailpost/tailpost/internal/redisrun"
	"github.com/tailpost/tailpost/internal/support/shell"
	"github.com/tailpost/tailpost/internal/wire"
)

// problems finds what needs an operator now. Those of the servers come first, since they may explain the others.
func problems(s Status) []Finding {
	found := serverProblems(s)
	for _, stream := range s.Streams {
		if stream.State == Held {
			found = append(found, heldStream(stream))
		}
		for _, g := range stream.Groups {
			name := group.Name{Stream: stream.Name, Group: g.Name}
			found = append(found, groupProblems(name, g)...)
		}
	}
	return found
}

func serverProblems(s Status) []Finding {
	found := []Finding{}
	if s.Relay == "" {
		cure := "Start one with `tailpost relay`; if one is running, its log says what it cannot reach"
		if redisrun.Unreachable(s.failures.redis) {
			cure = "A relay stands by for as long as it cannot reach Redis, so mend that first"
		}
		found = append(found, Finding{
			Check: "relay",
			Level: Problem,
			Text:  "no relay is working, so events wait in Postgres",
			Cure:  cure,
		})
	}
	if s.failures.redis != nil {
		found = append(found, Finding{
			Check: "redis",
			Level: Problem,
			Text:  describeRedisFailure(s.failures.redis),
			Cure:  "Check the server, --redis-url and its ACL. Nothing is lost meanwhile",
		})
	}
	if s.otherRedis {
		found = append(found, Finding{
			Check: "redis",
			Level: Problem,
			Text:  "this Redis has none of the relay's streams",
			Cure: "Check --redis-url or TAILPOST_REDIS_URL, and its database number. " +
				"If Redis has just lost them, the relay refills them within seconds",
		})
	}
	if s.failures.stored != nil {
		found = append(found, Finding{
			Check: "dead_letters",
			Level: Problem,
			Text:  "cannot count dead letters: " + s.failures.stored.Error(),
			Cure:  "Check --consumer-database-url and its grants",
		})
	}
	return found
}

func describeRedisFailure(err error) string {
	if redisrun.Unreachable(err) {
		return "Redis does not answer: " + err.Error()
	}
	return "Redis refuses to answer: " + err.Error()
}

// heldStream words the finding from the kind of hold. The text that the relay stored has the details and what to do
// about them. It may come from any release, so it is shown whole, as the cure.
func heldStream(stream *Stream) Finding {
	text := fmt.Sprintf("stream %q is held: %s", stream.Name, describeHold(stream.Reason))
	cure := stream.Cause

	blocker := stream.Blocker
	if blocker.EntryID != "" {
		text += fmt.Sprintf("; the oldest is entry %s of %q", blocker.EntryID, blocker.RedisKey)
	}
	if blocker.EventID != "" {
		text += fmt.Sprintf(", event %q", blocker.EventID)
		cure = fmt.Sprintf("See why its consumer has not acknowledged it with `%s`. The relay says: %s",
			shell.Line("tailpost trace", blocker.EventID), stream.Cause)
	}
	if blocker.Error != "" {
		text += fmt.Sprintf(", which has failed %d time(s) with %s", blocker.Attempts, quoteFirstLine(blocker.Error))
	}
	return Finding{Check: "held_streams", Level: Problem, Text: text, Cure: cure, Stream: stream.Name}
}

func describeHold(kind wire.HoldKind) string {
	switch kind {
	case wire.HoldFull:
		return "it is full of entries that have yet to be acknowledged"
	case wire.HoldNoMemory:
		return "Redis has too little memory"
	case wire.HoldBadKey:
		return "one of its Redis keys is in use for something else"
	case wire.HoldRefused:
		return "Redis refuses its events"
	case wire.HoldCloned:
		return "two databases with the same identity write it"
	case wire.HoldResharding:
		return "it must drain before its keys change"
	case wire.HoldDisagreed:
		return "its sources disagree on its shard count"
	case wire.HoldRemoved:
		return "another program removes its entries"
	case wire.HoldUnread:
		return "Postgres does not return its events"
	}
	return fmt.Sprintf("the relay gives the reason %q", kind) // It is of a later release.
}

func groupProblems(name group.Name, g *Group) []Finding {
	var found []Finding
	add := func(f Finding) {
		f.Level = Problem
		f.Text = describeGroup(name) + " " + f.Text
		found = append(found, f.about(name))
	}

	if g.DeadLetters > 0 {
		text := fmt.Sprintf("has %d dead letter(s)", g.DeadLetters)
		cure := fmt.Sprintf("See why with `%s`, mend that, then run `%s`",
			filteredCommand("tailpost dlq list", name), filteredCommand("tailpost dlq retry", name))
		if g.HeldKeys > 0 {
			text += fmt.Sprintf(", which hold %d key(s); %d event(s) wait behind them", g.HeldKeys, g.HeldEvents)
			cure += ". A key goes on, in order, once its letter has been applied or discarded"
		}
		add(Finding{Check: "dead_letters", Text: text, Cure: cure})
	}
	if !g.Outage.Since.IsZero() {
		add(Finding{
			Check: "outages",
			Text: fmt.Sprintf("has found a service unavailable since %s: %s",
				g.Outage.Since.Format(time.RFC3339), quoteFirstLine(g.Outage.Error)),
			Cure: "Bring the service back. The group goes on by itself, and loses nothing meanwhile",
		})
	}
	if g.NotInForce != "" {
		add(Finding{
			Check: "controls",
			Text:  "has a pause or start time that is not in force: " + g.NotInForce,
			Cure:  "Upgrade that program, or stop it",
		})
	}
	if g.parkingIsFull() {
		add(Finding{
			Check: "parked",
			Text:  "has parked all that it may, and reads no more",
			Cure: fmt.Sprintf("See what the keys wait for with `%s`, and mend that",
				filteredCommand("tailpost parked list", name)),
		})
	}
	for _, member := range g.Members {
		if member.Trouble == "" {
			continue
		}
		add(Finding{
			Check: "consumers",
			Text:  fmt.Sprintf("has a consumer, %q, that cannot work: %s", member.Name, quoteFirstLine(member.Trouble)),
			Cure:  "See its log",
		})
	}
	return found
}
