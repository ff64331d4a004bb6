package web

import (
	"context"
	"maps"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/tailpost/tailpost/internal/consumer/store/deadletter"
	"github.com/tailpost/tailpost/internal/ops/status"
	"github.com/tailpost/tailpost/internal/wire"
)

const (
	// maxEventsPerPage bounds a list that the viewer has asked to make longer. Each event in it is traced.
	maxEventsPerPage = 1280
	maxStreamsFound  = 10
)

// An eventList is one page of a search.
type eventList struct {
	status.Events
	// Older and Longer are the addresses of the next page, and of this one with more rows. Each may be empty.
	Older, Longer string
}

type searchPage struct {
	eventList
	// Streams has the first of those that have the text in their name or in a group's, and StreamTotal counts them.
	Streams     []*status.Stream
	StreamTotal int64
}

// search takes its text for an event's id, a key, a correlation id and a part of a name, all at once. If the event with
// that id is the only match, it goes to the event's page, unless the address asks for a chain.
func (d *dashboard) search(ctx context.Context, v visit) (searchPage, error) {
	text := v.query.Get("q")
	// A link has a key exactly. A person may have pasted white space with it.
	if !v.query.Has("chain") {
		text = strings.TrimSpace(text)
	}
	if text == "" || !isText(text, wire.MaxKey) {
		return searchPage{}, mistake("Search for an event's id, a key, a correlation id or a name, of up to 1,024 bytes.")
	}
	events, err := listEvents(ctx, v, status.Search{Key: text, Correlation: text})
	if err != nil {
		return searchPage{}, err
	}
	if v.query.Has("chain") || v.query.Has("before") {
		return searchPage{eventList: events}, nil
	}

	current, err := d.statusFor(ctx, v)
	if err != nil {
		return searchPage{}, err
	}
	streams := streamsNamed(current, text)
	found := events.Events.Events
	isOnlyMatch := len(found) == 1 && len(streams) == 0 && events.Next == 0 && len(v.caveats.Gaps) == 0
	if isOnlyMatch && found[0].EventID == text {
		return searchPage{}, redirect(link("event", "id", text))
	}
	return searchPage{eventList: events, Streams: firstOf(streams, maxStreamsFound), StreamTotal: int64(len(streams))}, nil
}

// streamsNamed returns the streams that have a text in their name or in a group's, whatever its case.
func streamsNamed(s status.Status, text string) []*status.Stream {
	text = strings.ToLower(strings.TrimSpace(text))
	matches := func(name string) bool { return strings.Contains(strings.ToLower(name), text) }
	var found []*status.Stream
	for _, stream := range s.Streams {
		hasGroup := slices.ContainsFunc(stream.Groups, func(g *status.Group) bool { return matches(g.Name) })
		if matches(stream.Name) || hasGroup {
			found = append(found, stream)
		}
	}
	return found
}

// streamEvents lists the events of one stream.
func (d *dashboard) streamEvents(ctx context.Context, v visit) (eventList, error) {
	stream := v.query.Get("stream")
	if stream == "" || !isText(stream, wire.MaxName) {
		return eventList{}, mistake("A stream's name is 1 to 255 bytes of text.")
	}
	return listEvents(ctx, v, status.Search{Stream: stream})
}

// listEvents returns the page of a search that the address asks for.
func listEvents(ctx context.Context, v visit, search status.Search) (eventList, error) {
	reach, err := v.admin.Reach(ctx, status.ScopeOf(deadletter.Filter{Stream: search.Stream}))
	if err != nil {
		return eventList{}, err
	}
	v.caveats.Gaps = append(v.caveats.Gaps, reach.Gaps...)

	search.Before = numberIn(v.query, "before")
	search.Limit = int(min(max(numberIn(v.query, "limit"), eventsPerPage), maxEventsPerPage))
	search.Budget = 3 * time.Second
	events, err := v.admin.Within(reach).Events(ctx, search)
	if err != nil {
		return eventList{}, err
	}

	list := eventList{Events: events}
	if events.Next != 0 {
		list.Older = v.addressWith("before", events.Next)
	}
	if events.More && search.Limit < maxEventsPerPage {
		list.Longer = v.addressWith("limit", 4*int64(search.Limit))
	}
	return list, nil
}

// addressWith returns the visit's address with one parameter changed.
func (v visit) addressWith(name string, value int64) string {
	query := maps.Clone(v.query)
	query.Set(name, strconv.FormatInt(value, 10))
	return "." + v.request.URL.Path + "?" + query.Encode()
}

// numberIn returns 0 for a parameter that is missing, or is no number.
func numberIn(query url.Values, name string) int64 {
	n, _ := strconv.ParseInt(query.Get(name), 10, 64)
	return n
}
