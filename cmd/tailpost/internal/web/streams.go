package web

import (
	"context"
	"fmt"
	"math"
	"slices"

	"github.com/tailpost/tailpost/internal/ops/status"
)

// The overview shows only this many findings and streams.
const (
	overviewFindings = 16
	overviewStreams  = 10
)

type overview struct {
	// Findings has the worst ones first, and Unlisted counts those beyond them.
	Findings []status.Finding
	Unlisted int
	Charts   []chart
	// Streams has those that most need attention, and Total counts them all.
	Streams []*status.Stream
	Total   int
}

// Heading goes by the worst finding.
func (o overview) Heading() string {
	switch {
	case len(o.Findings) == 0:
		return "Nothing needs attention"
	case o.Findings[0].Level == status.Problem:
		return "Something needs attention"
	}
	return "Running, with something to look at"
}

// A chart has only its present value. The browser's script keeps the earlier ones.
type chart struct {
	Title string
	figure
}

func (d *dashboard) overview(ctx context.Context, v visit) (overview, error) {
	s, err := d.statusFor(ctx, v)
	if err != nil {
		return overview{}, err
	}
	all := status.WorstFirst(slices.Concat(s.Problems, s.Notes))
	listed := firstOf(all, overviewFindings)
	return overview{
		Findings: listed,
		Unlisted: len(all) - len(listed),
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
		{Title: "Events written a second", figure: figure{Value: int64(math.Round(rate)), Unknown: s.Relay == ""}},
		{Title: "Waiting in Postgres", figure: backlog},
		{Title: "Unacknowledged by groups", figure: unacknowledged},
	}
}

type streamList struct {
	part[*status.Stream]
	Total int
}

// streams lists those that have a text in their name or in a group's.
func (d *dashboard) streams(ctx context.Context, v visit) (streamList, error) {
	s, err := d.statusFor(ctx, v)
	if err != nil {
		return streamList{}, err
	}
	found := streamsNamed(s, v.query.Get("name"))
	return streamList{part: partOf(found, v.pageNumber()), Total: len(found)}, nil
}

type streamPage struct {
	*status.Stream
	Findings []status.Finding
}

func (d *dashboard) stream(ctx context.Context, v visit) (streamPage, error) {
	s, err := d.statusFor(ctx, v)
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
