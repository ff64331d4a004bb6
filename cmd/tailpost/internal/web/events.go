package web

import (
	"context"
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
}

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
	caused, err := v.admin.Events(ctx, status.Search{
		Cause:  trace.EventID,
		Since:  trace.WrittenAt,
		Limit:  eventsPerPage,
		Budget: time.Second,
	})
	return eventPage{Trace: trace, Caused: caused}, err
}
