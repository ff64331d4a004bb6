package window

import (
	"context"
	"strings"
	"time"

	"github.com/tailpost/tailpost/internal/redisrun"
	"github.com/tailpost/tailpost/internal/wire"
)

// A Survey describes one key. The survey of a missing key is the zero value.
type Survey struct {
	Length  int64
	Groups  []Group
	Sources []Source
	Err     error
}

// A Group is a consumer group's progress on one key.
type Group struct {
	Name string
	// Unread counts the entries that the group has yet to read, and Quality says how good that count is.
	Unread  int64
	Quality Quality
	// NextEvent is the id of the oldest unread event. It is set only if Unread is not Exact.
	NextEvent string
	// Pending counts the entries that the group has read but not acknowledged.
	Pending int64
	// Oldest is the first entry that the group has not acknowledged, if there is one, and Wait is its age.
	Oldest wire.EntryID
	Wait   time.Duration
	// Delivered is the last entry that the group has read.
	Delivered wire.EntryID
	// Consumers has those heard from in the last 30 seconds.
	Consumers []Consumer
}

// A Quality says how far a count can be trusted.
type Quality string

// The qualities.
const (
	Exact    Quality = "exact"
	Estimate Quality = "estimate"
	Floor    Quality = "floor" // there are at least so many
)

// A Consumer is a reader in a group.
type Consumer struct {
	Name string
	Idle time.Duration
}

// A Source is a database that feeds a key.
type Source struct {
	ID     string
	Marker wire.Marker
	// Since is a time such that no event that was sequenced earlier can be sent again. It is the Unix
	// epoch until the source's relay has checked the key.
	Since time.Time
	// Marks are oldest first.
	Marks []Mark
}

// A Mark says where a source's marker stood when an entry was the last.
type Mark struct {
	Entry  wire.EntryID
	Marker wire.Marker
}

var surveyScript = withHelpers(lua("notes.lua", "groups.lua", "survey.lua"))

// Surveys describes the keys. It counts each group's unread entries up to about countUpTo.
func Surveys(ctx context.Context, r *redisrun.Runner, keys []string, countUpTo int) []Survey {
	calls := make([]redisrun.Call, len(keys))
	for i, key := range keys {
		calls[i] = surveyScript.Call([]string{key}, max(countUpTo, 1))
	}
	return runSurveys(ctx, r, calls)
}

// SurveysFor is Surveys for one group, so that its cost does not grow with the other groups. It counts only
// far enough to tell whether anything is unread.
func SurveysFor(ctx context.Context, r *redisrun.Runner, keys []string, group string) []Survey {
	const countUpTo = 1
	calls := make([]redisrun.Call, len(keys))
	for i, key := range keys {
		calls[i] = surveyScript.Call([]string{key}, countUpTo, group)
	}
	return runSurveys(ctx, r, calls)
}

func runSurveys(ctx context.Context, r *redisrun.Runner, calls []redisrun.Call) []Survey {
	surveys := make([]Survey, len(calls))
	for i, reply := range r.Run(ctx, calls) {
		surveys[i] = parseSurvey(reply)
	}
	return surveys
}

// parseSurvey reads the rows that survey.lua describes.
func parseSurvey(reply redisrun.Reply) Survey {
	rows, err := redisrun.Rows(reply)
	if err != nil {
		return Survey{Err: err}
	}
	var survey Survey
	var redisNow time.Time
	for _, row := range rows {
		switch row[0] {
		case "stream": // always the first row
			survey.Length = number(row[1])
			redisNow = time.UnixMilli(number(row[2]))
		case "source":
			survey.Sources = append(survey.Sources, parseSource(row))
		case "group":
			survey.Groups = append(survey.Groups, parseGroup(row, redisNow))
		}
	}
	return survey
}

func parseSource(row []string) Source {
	const (
		colID = 1 + iota
		colMarker
		colSince
		colFirstMark
	)
	source := Source{
		ID:     row[colID],
		Marker: wire.Marker(row[colMarker]),
		Since:  time.Unix(number(row[colSince]), 0),
	}
	for _, text := range row[colFirstMark:] {
		entry, marker, _ := strings.Cut(text, " ")
		source.Marks = append(source.Marks, Mark{Entry: wire.ParseEntryID(entry), Marker: wire.Marker(marker)})
	}
	return source
}

func parseGroup(row []string, redisNow time.Time) Group {
	const (
		colName = 1 + iota
		colUnread
		colQuality
		colPending
		colOldest
		colDelivered
		colOldestWritten
		colNextEvent
		colFirstConsumer
	)
	group := Group{
		Name:      row[colName],
		Unread:    number(row[colUnread]),
		Quality:   Quality(row[colQuality]),
		NextEvent: row[colNextEvent],
		Pending:   number(row[colPending]),
		Oldest:    wire.ParseEntryID(row[colOldest]),
		Delivered: wire.ParseEntryID(row[colDelivered]),
	}
	if row[colOldest] != "" {
		// The script gives the time of writing only if the entry's id does not tell its age.
		waitingSince, err := time.Parse(time.RFC3339, row[colOldestWritten])
		if err != nil {
			waitingSince = group.Oldest.Time()
		}
		group.Wait = max(redisNow.Sub(waitingSince), 0)
	}
	for _, text := range row[colFirstConsumer:] {
		idleMillis, name, _ := strings.Cut(text, " ")
		idle := time.Duration(number(idleMillis)) * time.Millisecond
		group.Consumers = append(group.Consumers, Consumer{Name: name, Idle: idle})
	}
	return group
}
