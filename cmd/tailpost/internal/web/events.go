package web

import (
	"context"
	"strconv"
	"strings"
	"time"

	"github.com/tailpost/tailpost/internal/ops/status"
	"github.com/tailpost/tailpost/internal/wire"
)

const eventsPerPage = 20

// isText reports whether Postgres could have stored the text in that many bytes.
func isText(text string, maxBytes int) bool { return wire.CheckText("", text, maxBytes) == nil }

// search takes its text for an event's id, a key and a correlation id at once. If an event has that id, it goes to
// the event's page, unless the address asks for a chain or for older events.
func (d *dashboard) search(ctx context.Context, v visit) (status.Events, error) {
	text := strings.TrimSpace(v.query.Get("q"))
	if text == "" || !isText(text, wire.MaxKey) {
		return status.Events{}, mistake("Search for an event's id, a key or a correlation id, of up to 1,024 bytes.")
	}
	before, _ := strconv.ParseInt(v.query.Get("before"), 10, 64)

	wantsList := before != 0 || v.query.Has("chain")
	if !wantsList && len(text) <= wire.MaxName {
		trace, err := v.admin.Trace(ctx, text)
		if err != nil {
			return status.Events{}, err
		}
		// If the id is also the event's key, the list has this event and the key's others.
		if trace.Stage != status.Unknown && trace.Key != text {
			return status.Events{}, redirect(link("event", "id", text))
		}
	}
	return v.admin.Events(ctx, status.Search{
		Key:         text,
		Correlation: text,
		Before:      before,
		Limit:       eventsPerPage,
		Budget:      3 * time.Second,
	})
}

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
	trace, err := v.admin.Trace(ctx, id)
	if err != nil {
		return eventPage{}, err
	}
	if trace.Stage == status.Unknown || trace.Stage == status.Delayed {
		return eventPage{Trace: trace}, nil // No handler can have had it.
	}
	if trace.Payload == nil && d.ShowPayloads {
		trace.Payload = v.admin.DeadPayload(ctx, trace)
	}
	caused, err := v.admin.Events(ctx, status.Search{
		Cause:  trace.EventID,
		Since:  trace.WrittenAt,
		Limit:  eventsPerPage,
		Budget: time.Second,
	})
	return eventPage{Trace: trace, Caused: caused}, err
}
