package status

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/tailpost/tailpost/internal/ops/status/cure"
	"github.com/tailpost/tailpost/internal/redisrun"
	"github.com/tailpost/tailpost/internal/window"
)

// findAbsentSources asks Redis which of the streams' other sources have no working relay.
func (q *inquiry) findAbsentSources(ctx context.Context) {
	var others []string
	for stream := range q.surveys {
		others = append(others, otherSources(q.sources(stream), q.catalog.Source)...)
	}
	// A Redis that is full refuses a relay's sign of life too.
	if len(others) == 0 || slices.ContainsFunc(q.nodes, redisrun.Node.Short) {
		return
	}
	slices.Sort(others)
	q.absentSources, q.failures.redis = window.Absent(ctx, q.servers.Redis, slices.Compact(others))
}

// absentSourceProblems has one finding for each other source that has no working relay.
func absentSourceProblems(s Status) []Finding {
	var found []Finding
	for _, source := range s.absentSources {
		var streams []string
		for _, stream := range s.Streams {
			if slices.Contains(stream.Sources, source) {
				streams = append(streams, fmt.Sprintf("%q", stream.Name))
			}
		}
		const maxNamed = 3
		if len(streams) > maxNamed {
			streams = append(streams[:maxNamed], fmt.Sprintf("%d more", len(streams)-maxNamed))
		}
		found = append(found, Finding{
			Check: "sources",
			Level: Problem,
			Text: fmt.Sprintf("no relay is working for source %s, which also feeds %s, so its events wait in its database",
				source, strings.Join(streams, ", ")),
			Cure:    cure.StartOtherRelay(),
			Sources: []string{source},
		})
	}
	return found
}
