package web

import (
	"context"
	"fmt"
	"math"
	"strings"

	"github.com/tailpost/tailpost/internal/ops/status"
)

// The overview shows only this many problems, notes and streams.
const (
	overviewFindings = 8
	overviewStreams  = 10
)

type overview struct {
	Problems, Notes []status.Finding
	// Unlisted counts the findings beyond those.
	Unlisted int
	Charts   []chart
	// Streams has those that most need attention, and Total counts them all.
	Streams []*status.Stream
	Total   int
}

// A chart has only its present value. The browser's script keeps the earlier ones.
type chart struct {
	Title string
	figure
}

func (d *dashboard) overview(ctx context.Context, _ visit) (overview, error) {
	s, err := d.currentStatus(ctx)
	if err != nil {
		return overview{}, err
	}
	problems := firstOf(s.Problems, overviewFindings)
	notes := firstOf(s.Notes, overviewFindings)
	return overview{
		Problems: problems,
		Notes:    notes,
		Unlisted: len(s.Problems) - len(problems) + len(s.Notes) - len(notes),
		Charts:   chartsOf(s),
		Streams:  firstOf(s.Urgent(), overviewStreams),
		Total:    len(s.Streams),
	}, nil
}

func firstOf[T any](all []T, limit int) []T { return all[:min(len(all), limit)] }

func chartsOf(s status.Status) []chart {
	var rate float64
	var backlog, unacknowledged figure
	for _, stream := range s.Streams {
		rate += stream.Rate
		backlog = backlog.plus(backlogOf(stream))
		unacknowledged = unacknowledged.plus(sumOverGroups(stream, unacknowledgedOf))
	}
	return []chart{
		// The rate comes from the log, which only a working relay writes.
		{Title: "Events a second", figure: figure{Value: int64(math.Round(rate)), Unknown: s.Relay == ""}},
		{Title: "Waiting in Postgres", figure: backlog},
		{Title: "Unacknowledged by groups", figure: unacknowledged},
	}
}

type streamList struct {
	part[*status.Stream]
	Total int
}

// streams lists those that have a text in their name.
func (d *dashboard) streams(ctx context.Context, v visit) (streamList, error) {
	s, err := d.currentStatus(ctx)
	if err != nil {
		return streamList{}, err
	}
	text := strings.ToLower(strings.TrimSpace(v.query.Get("name")))
	var found []*status.Stream
	for _, stream := range s.Streams {
		if strings.Contains(strings.ToLower(stream.Name), text) {
			found = append(found, stream)
		}
	}
	return streamList{part: partOf(found, v.pageNumber()), Total: len(found)}, nil
}

type streamPage struct {
	*status.Stream
	Findings []status.Finding
}

func (d *dashboard) stream(ctx context.Context, v visit) (streamPage, error) {
	s, err := d.currentStatus(ctx)
	if err != nil {
		return streamPage{}, err
	}
	name := v.query.Get("name")
	stream := s.Stream(name)
	if stream == nil {
		return streamPage{}, mistake(fmt.Sprintf("There is no stream %q.", name))
	}
	return streamPage{Stream: stream, Findings: s.FindingsOf(name)}, nil
}
