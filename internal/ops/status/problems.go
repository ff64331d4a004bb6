package status

import (
	"fmt"
	"time"

	"github.com/tailpost/tailpost/internal/consumer/group"
	"github.com/tailpost/tailpost/internal/ops/status/cure"
	"github.com/tailpost/tailpost/internal/redisrun"
)

// problems finds what needs an operator now. Those of the servers come first, since they may explain the others.
func problems(s Status) []Finding {
	found := serverProblems(s)
	found = append(found, absentSourceProblems(s)...)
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
	if s.failures.redis != nil {
		found = append(found, Finding{
			Check: "redis",
			Level: Problem,
			Text:  describeRedisFailure(s.failures.redis),
			Cure:  cure.CheckRedis(),
		})
	}
	if s.Relay == "" {
		found = append(found, Finding{
			Check: "relay",
			Level: Problem,
			Text:  "no relay is working, so events wait in Postgres",
			Cure:  cureForNoRelay(s),
		})
	}
	if s.otherRedis {
		found = append(found, Finding{
			Check: "redis",
			Level: Problem,
			Text:  "this Redis has none of the relay's streams",
			Cure:  cure.UseRelaysRedis(),
		})
	}
	if s.failures.stored != nil {
		found = append(found, Finding{
			Check: "dead_letters",
			Level: Problem,
			Text:  "cannot count dead letters: " + s.failures.stored.Error(),
			Cure:  cure.CheckConsumerDatabase(),
		})
	}
	return found
}

func cureForNoRelay(s Status) string {
	if redisrun.Unreachable(s.failures.redis) {
		return cure.FixRedisFirst()
	}
	return cure.StartRelay()
}

func describeRedisFailure(err error) string {
	if redisrun.Unreachable(err) {
		return "Redis does not answer: " + err.Error()
	}
	return "Redis refuses to answer: " + err.Error()
}

func groupProblems(name group.Name, g *Group) []Finding {
	var found []Finding
	add := func(f Finding) {
		f.Level = Problem
		f.Text = describeGroup(name) + " " + f.Text
		found = append(found, f.about(name))
	}

	if g.Recovery.Stopped != "" {
		found = append(found, stoppedGroup(name, g.Recovery))
	}
	for _, source := range g.Recovery.MissingSources {
		found = append(found, missingSource(name, source))
	}
	if g.DeadLetters > 0 {
		text := fmt.Sprintf("has %d dead letter(s)", g.DeadLetters)
		if g.HeldKeys > 0 {
			text += fmt.Sprintf(", which hold %d key(s); %d event(s) wait behind them", g.HeldKeys, g.HeldEvents)
		}
		add(Finding{Check: "dead_letters", Text: text, Cure: cure.RetryLetters(g.store(name))})
	}
	if !g.Outage.Since.IsZero() {
		add(Finding{Check: "outages", Text: describeOutage(g.Outage), Cure: cure.RestoreService()})
	}
	if g.NotInForce != "" {
		add(Finding{
			Check: "controls",
			Text:  "has a pause or start time that is not in force: " + g.NotInForce,
			Cure:  cure.ReplaceClient(),
		})
	}
	if g.parkingIsFull() {
		add(Finding{
			Check: "parked",
			Text:  "has reached its limit of parked events, so it has stopped reading the stream",
			Cure:  cureForParked(name, g),
		})
	}
	for _, member := range g.Members {
		if member.Trouble == "" {
			continue
		}
		add(Finding{
			Check: "consumers",
			Text:  fmt.Sprintf("has a consumer, %q, that cannot work: %s", member.Name, quoteFirstLine(member.Trouble)),
			Cure:  cure.FixConsumer(),
		})
	}
	return found
}

func describeOutage(outage Outage) string {
	events := fmt.Sprintf("events of type %q", outage.Type)
	if outage.Type == "" {
		events = "events without a type"
	}
	text := fmt.Sprintf("has been in an outage for %v, since %s. Its %s fail with %s",
		max(time.Since(outage.Since), 0).Round(time.Second),
		outage.Since.Format(time.RFC3339),
		events,
		quoteFirstLine(outage.Error))
	if outage.MoreTypes > 0 {
		text += fmt.Sprintf(", and those of %d more type(s) fail too", outage.MoreTypes)
	}
	return text
}
