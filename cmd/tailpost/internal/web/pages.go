package web

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/tailpost/tailpost/internal/consumer/store"
	"github.com/tailpost/tailpost/internal/consumer/store/deadletter"
	"github.com/tailpost/tailpost/internal/ops/action"
	"github.com/tailpost/tailpost/internal/ops/status"
	"github.com/tailpost/tailpost/internal/wire"
)

const pageSize = 50

// A part is one page of a longer list.
type part[T any] struct {
	Items []T
	// Previous and Next are page numbers, or 0.
	Previous, Next int
}

func (v visit) pageNumber() int {
	n, _ := strconv.Atoi(v.Get("page"))
	return min(max(n, 1), 10_000)
}

// needed is how many items show whether there is a next page.
func (v visit) needed() int { return v.pageNumber()*pageSize + 1 }

func partOf[T any](v visit, all []T) part[T] {
	n := min(v.pageNumber(), (len(all)+pageSize-1)/pageSize)
	p := part[T]{Items: all[max(n-1, 0)*pageSize : min(n*pageSize, len(all))], Previous: max(n-1, 0)}
	if n*pageSize < len(all) {
		p.Next = n + 1
	}
	return p
}

type overview struct {
	Problems, Notes []status.Finding
	// Unlisted counts the findings beyond those.
	Unlisted int
	Charts   []chart
	Streams  []*status.Stream
	Total    int
}

type chart struct {
	Title string
	figure
}

func (d *dashboard) overview(ctx context.Context, _ visit) (overview, error) {
	const most = 8
	s, err := d.watcher.Status(ctx)
	o := overview{Problems: s.Problems[:min(len(s.Problems), most)], Notes: s.Notes[:min(len(s.Notes), most)], Total: len(s.Streams)}
	o.Unlisted, o.Streams = len(s.Problems)+len(s.Notes)-len(o.Problems)-len(o.Notes), s.Urgent()[:min(o.Total, 10)]
	var rate float64
	var backlog, unfinished figure
	for _, stream := range s.Streams {
		rate, backlog, unfinished = rate+stream.Rate, backlog.plus(backlogOf(stream)), unfinished.plus(sum(stream, unacknowledged))
	}
	o.Charts = []chart{{"Events a second", figure{Value: int64(rate + 0.5), Unknown: s.Relay == ""}}, {"Waiting in Postgres", backlog}, {"Unacknowledged by groups", unfinished}}
	return o, err
}

type streamList struct {
	part[*status.Stream]
	Total int
}

func (d *dashboard) streams(ctx context.Context, v visit) (streamList, error) {
	s, err := d.watcher.Status(ctx)
	text := strings.ToLower(strings.TrimSpace(v.Get("name")))
	found := slices.DeleteFunc(slices.Clone(s.Streams), func(s *status.Stream) bool { return !strings.Contains(strings.ToLower(s.Name), text) })
	return streamList{partOf(v, found), len(found)}, err
}

type streamPage struct {
	*status.Stream
	Findings []status.Finding
}

func (d *dashboard) stream(ctx context.Context, v visit) (streamPage, error) {
	s, err := d.watcher.Status(ctx)
	p := streamPage{Stream: s.Stream(v.Get("name"))}
	if err == nil && p.Stream == nil {
		err = mistake(fmt.Sprintf("There is no stream %q.", v.Get("name")))
	}
	p.Findings = slices.DeleteFunc(slices.Concat(s.Problems, s.Notes), func(f status.Finding) bool {
		return !strings.Contains(f.Text, "stream "+strconv.Quote(v.Get("name")))
	})
	return p, err
}

// search takes its text for an event's id, a key and a correlation id at once.
func (d *dashboard) search(ctx context.Context, v visit) (status.Events, error) {
	text := strings.TrimSpace(v.Get("q"))
	if text == "" || wire.CheckText("", text, wire.MaxKey) != nil {
		return status.Events{}, mistake("Search for an event's id, a key or a correlation id, of up to 1,024 bytes.")
	}
	before, _ := strconv.ParseInt(v.Get("before"), 10, 64)
	if before == 0 && len(text) <= wire.MaxName && !v.Has("chain") {
		if t, err := v.Trace(ctx, text); err != nil {
			return status.Events{}, err
		} else if t.Stage != status.Unknown && t.Key != text {
			return status.Events{}, redirect(link("event", "id", text))
		}
	}
	return v.Events(ctx, status.Search{Key: text, Correlation: text, Before: before, Limit: 20, Budget: 3 * time.Second})
}

type eventPage struct {
	status.Trace
	Caused status.Events
}

func (d *dashboard) event(ctx context.Context, v visit) (p eventPage, err error) {
	if wire.CheckText("", v.Get("id"), wire.MaxName) != nil || v.Get("id") == "" {
		return p, mistake("An event's id is 1 to 255 bytes of text.")
	}
	if p.Trace, err = v.Trace(ctx, v.Get("id")); err != nil || p.Stage == status.Unknown || p.Stage == status.Delayed {
		return p, err
	}
	if p.Payload == nil && d.ShowPayloads {
		p.Payload = v.DeadPayload(ctx, p.Trace)
	}
	p.Caused, err = v.Events(ctx, status.Search{Cause: p.EventID, Since: p.WrittenAt, Limit: 20, Budget: time.Second})
	return p, err
}

// A selection is what an address picks among the dead letters and parked events.
type selection struct {
	// admin has only the databases that answered.
	admin  action.Admin
	filter deadletter.Filter
	// unreached names the places in which there may be more.
	unreached []string
}

func (v visit) selection(ctx context.Context) (selection, error) {
	for _, name := range []string{"stream", "group", "key", "id", "cause"} {
		if wire.CheckText("", v.Get(name), wire.MaxKey) != nil {
			return selection{}, mistake("Nothing has such a " + name + ".")
		}
	}
	f := deadletter.Filter{Stream: v.Get("stream"), Group: v.Get("group"), Key: v.Get("key"), EventIDs: v.Values["id"]}
	if v.Has("in-order") {
		f.Overtaken = new(false)
	}
	reach, err := v.Reach(ctx, status.ScopeOf(f))
	if err != nil {
		return selection{}, err
	}
	s := selection{admin: v.Within(reach), unreached: status.Describe(reach.StoreGaps())}
	s.filter, err = s.admin.WithCause(ctx, f, v.Get("cause"))
	return s, err
}

// A stored list has what is within reach, and names what is not.
type stored[T any] struct {
	part[T]
	Unreached []string
	Cause     string
}

func listStored[T any](ctx context.Context, v visit, list func(selection) ([]T, error)) (stored[T], error) {
	s, err := v.selection(ctx)
	if err != nil {
		return stored[T]{}, err
	}
	all, err := list(s)
	if err != nil {
		return stored[T]{}, err
	}
	return stored[T]{part: partOf(v, all), Unreached: s.unreached, Cause: s.filter.Cause}, nil
}

func (d *dashboard) parked(ctx context.Context, v visit) (stored[store.Waiter], error) {
	return listStored(ctx, v, func(s selection) ([]store.Waiter, error) {
		return s.admin.Parked(ctx, s.filter, v.needed())
	})
}

func (d *dashboard) causes(ctx context.Context, v visit) (stored[deadletter.Cause], error) {
	return listStored(ctx, v, func(s selection) ([]deadletter.Cause, error) { return s.admin.Causes(ctx, s.filter) })
}

func (d *dashboard) letters(ctx context.Context, v visit) (stored[deadletter.Letter], error) {
	return listStored(ctx, v, func(s selection) ([]deadletter.Letter, error) {
		return s.admin.ListLetters(ctx, s.filter, v.needed())
	})
}
