package status

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/tailpost/tailpost/internal/consumer/group"
	"github.com/tailpost/tailpost/internal/redisrun"
	"github.com/tailpost/tailpost/internal/support/shell"
	"github.com/tailpost/tailpost/internal/window"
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
	Check string `json:"check"`
	Level Level  `json:"level"`
	Text  string `json:"text"`
	Cure  string `json:"cure"`
}

func problems(s Status) []Finding {
	found := []Finding{}
	if s.Relay == "" {
		cure := "Start one with `tailpost relay`; if one is running, its log says what it cannot reach"
		if redisrun.Unreachable(s.surveyErr) {
			cure = "A relay stands by for as long as it cannot reach Redis, so mend that first"
		}
		found = append(found, Finding{"relay", Problem, "no relay is working, so events wait in Postgres", cure})
	}
	if s.surveyErr != nil {
		found = append(found, Finding{"redis", Problem, redisTrouble(s.surveyErr), "Check the server, --redis-url and its ACL. Nothing is lost meanwhile"})
	}
	if s.otherRedis {
		found = append(found, Finding{"redis", Problem, "this Redis has none of the relay's streams",
			"Check --redis-url or TAILPOST_REDIS_URL, and its database number. If Redis has just lost them, the relay refills them within seconds"})
	}
	if s.storedErr != nil {
		found = append(found, Finding{"dead_letters", Problem, "cannot count dead letters: " + s.storedErr.Error(), "Check --consumer-database-url and its grants"})
	}
	for _, stream := range s.Streams {
		if stream.State == Held {
			found = append(found, held(stream))
		}
		for _, g := range stream.Groups {
			found = append(found, groupProblems(stream.Name, g)...)
		}
	}
	return found
}

func redisTrouble(err error) string {
	if redisrun.Unreachable(err) {
		return "Redis does not answer: " + err.Error()
	}
	return "Redis refuses to answer: " + err.Error()
}

func held(s *Stream) Finding {
	why, cure := splitCause(s.Cause)
	if b := s.Blocker; b.EntryID != "" {
		why += fmt.Sprintf("; the oldest is entry %s of %q", b.EntryID, b.RedisKey)
		if b.EventID != "" {
			why += ", event " + quote(b.EventID)
			cure = fmt.Sprintf("See why its consumer has not acknowledged it with `%s`, or raise --max-len", shell.Line("tailpost trace", b.EventID))
		}
		if b.Error != "" {
			why += fmt.Sprintf(", which has failed %d time(s) with %s", b.Attempts, firstLine(b.Error))
		}
	}
	return Finding{"held_streams", Problem, fmt.Sprintf("stream %q is held: %s", s.Name, why), cure}
}

func groupProblems(stream string, g *Group) (found []Finding) {
	add := func(check, text, cure string) {
		found = append(found, Finding{check, Problem, fmt.Sprintf("group %q of stream %q %s", g.Name, stream, text), cure})
	}
	command := func(name string) string { return forGroup(name, stream, g.Name) }
	if g.DeadLetters > 0 {
		text := fmt.Sprintf("has %d dead letter(s)", g.DeadLetters)
		cure := fmt.Sprintf("See why with `%s`, mend that, then run `%s`", command("dlq list"), command("dlq retry"))
		if g.HeldKeys > 0 {
			text += fmt.Sprintf(", which hold %d key(s); %d event(s) wait behind them", g.HeldKeys, g.HeldEvents)
			cure += ". A key goes on, in order, once its letter has been applied or discarded"
		}
		add("dead_letters", text, cure)
	}
	if !g.Outage.Since.IsZero() {
		add("outages", fmt.Sprintf("has found a service unavailable since %s: %s", g.Outage.Since.Format(time.RFC3339), firstLine(g.Outage.Error)),
			"Bring the service back. The group goes on by itself, and loses nothing meanwhile")
	}
	if g.NotInForce != "" {
		add("controls", "has a pause or start time that is not in force: "+g.NotInForce, "Upgrade that program, or stop it")
	}
	if slices.ContainsFunc(g.Members, func(m group.Report) bool { return m.ParkingFull }) {
		add("parked", "has parked all that it may, and reads no more", fmt.Sprintf("See what the keys wait for with `%s`, and mend that", command("parked list")))
	}
	for _, m := range g.Members {
		if m.Trouble != "" {
			add("consumers", fmt.Sprintf("has a consumer, %q, that cannot work: %s", m.Name, firstLine(m.Trouble)), "See its log")
		}
	}
	return found
}

func forGroup(command, stream, group string) string {
	return "tailpost " + command + shell.Flag("stream", stream) + shell.Flag("group", group)
}

func quote(s string) string { return strconv.Quote(s) }

func firstLine(s string) string {
	line, _, _ := strings.Cut(s, "\n")
	return fmt.Sprintf("%.200q", cmp.Or(line, s))
}

// markersMissing reports whether some stream should have this source's marker, and none does.
func markersMissing(s Status) (missing bool) {
	for _, stream := range s.Streams {
		for _, survey := range stream.surveys {
			if slices.ContainsFunc(survey.Sources, func(source window.Source) bool { return source.ID == s.Source }) {
				return false
			}
		}
		missing = missing || stream.Shards > 0 && stream.State == Flowing
	}
	return missing
}

// splitCause parts a hold's first sentence from its cure. Whatever users wrote is quoted in that sentence.
func splitCause(cause string) (why, cure string) {
	for i := 0; i < len(cause); i++ {
		if quoted, err := strconv.QuotedPrefix(cause[i:]); err == nil && cause[i] == '"' {
			i += len(quoted) - 1
		} else if strings.HasPrefix(cause[i:], ". ") {
			return cause[:i], cause[i+2:]
		}
	}
	return cause, ""
}
