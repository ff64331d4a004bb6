package web

import (
	"context"
	"slices"
	"time"

	"github.com/tailpost/tailpost/internal/ops/status"
	"github.com/tailpost/tailpost/internal/wire"
)

const eventsPerPage = 20

// isText reports whether Postgres could have stored the text in that many bytes.
func isText(text string, maxBytes int) bool { return wire.CheckText("", text, maxBytes) == nil }

type eventPage struct {
	status.Trace
	// Caused has the events that its handlers wrote.
	Caused status.Events
	// Deaths are those after which an operator has retried it.
	Deaths []status.Death
}

// clockMargin is how far the servers' clocks may differ before the timeline draws a wrong conclusion.
const clockMargin = 5 * time.Second

// WasAppendedAgain reports whether some group had finished with the event before its present entry was added.
func (p eventPage) WasAppendedAgain() bool {
	return slices.ContainsFunc(p.Groups, func(g status.GroupTrace) bool {
		hasFinished := g.State == status.Applied || g.State == status.Dead || g.State == status.Discarded
		return hasFinished && !g.At.IsZero() && p.AppendedAt().Sub(g.At) > clockMargin
	})
}

// WasAppendedLate reports whether the present entry is much younger than the event's place in the log.
func (p eventPage) WasAppendedLate() bool { return p.AppendedAt().Sub(p.SequencedAt) > clockMargin }

// PayloadIsCut reports whether there may be more of the payload than the trace has.
func (p eventPage) PayloadIsCut() bool { return len(p.Payload) == status.MaxTracedPayload }

func (d *dashboard) event(ctx context.Context, v visit) (eventPage, error) {
	id := v.query.Get("id")
	if id == "" || !isText(id, wire.MaxName) {
		return eventPage{}, mistake("An event's id is 1 to 255 bytes of text.")
	}
	trace, err := v.admin.TraceInAnySource(ctx, id)
	if err != nil {
		return eventPage{}, err
	}
	if trace.Stage == status.Unknown || trace.Stage == status.Delayed {
		return eventPage{Trace: trace}, nil // No handler can have had it.
	}
	if trace.Stage == status.Expired && d.ShowPayloads {
		trace.Payload = v.admin.StoredPayload(ctx, trace)
	}
	var deaths []status.Death
	if !trace.Unknown.Has(status.StageName) {
		// The page is worth showing without them.
		deaths, _ = v.admin.RetriedDeaths(ctx, trace)
	}
	caused, err := v.admin.Events(ctx, status.Search{
		Cause:  trace.EventID,
		Since:  trace.WrittenAt,
		Limit:  eventsPerPage,
		Budget: time.Second,
	})
	return eventPage{Trace: trace, Caused: caused, Deaths: deaths}, err
}
