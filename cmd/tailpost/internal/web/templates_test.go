package web

import (
	"bytes"
	"net/http"
	"net/http/httptest"
	"net/url"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/tailpost/tailpost/internal/consumer/store"
	"github.com/tailpost/tailpost/internal/consumer/store/deadletter"
	"github.com/tailpost/tailpost/internal/ops/action"
	"github.com/tailpost/tailpost/internal/ops/status"
	"github.com/tailpost/tailpost/internal/wire"
)

// hostile stands for any text of a user's.
const hostile = `<script>"a  b"</script>`

// A samplePage is a template's name, with data that takes some of its branches.
type samplePage struct {
	name string
	data any
	// hasGap means that some database is out of reach.
	hasGap bool
	// shows is a part of its HTML.
	shows string
}

func samplePages() []samplePage {
	at := time.Date(2030, 1, 2, 3, 4, 5, 0, time.UTC)
	findings := []status.Finding{{Check: "parked", Level: status.Problem, Text: hostile, Cure: "run `tailpost doctor`"}}

	held := &status.Stream{Name: hostile, State: status.Held, Reason: wire.HoldBadKey, Backlog: 1200, Delayed: 3}
	held.Groups = []*status.Group{
		{Name: "idle", Consumers: 1, LagExact: true},
		{Name: "blind", Unknown: status.Figures{status.Consumers, status.Lag, status.LagSeconds, status.DeadLetters}},
		{
			Name: hostile, Paused: true, NotInForce: "old", Outage: status.Outage{Since: at, Type: hostile},
			LagSeconds: 200, Parked: 2, DeadLetters: 1, HeldKeys: 1, HeldEvents: 2,
		},
	}
	streams := []*status.Stream{
		held,
		{Name: "news", State: status.NoRelay, Settings: status.Settings{Mode: "pubsub", OnFull: "trim"}},
		{Name: "blind", State: status.Flowing, Rate: 2, Unknown: status.Figures{status.StateName, status.Length}},
	}
	charts := chartsOf(status.Status{Streams: streams})

	sent := status.Trace{
		EventID: hostile, Stage: status.InStream, Stream: "orders", Key: hostile, CausationID: "before", Stuck: hostile,
		WrittenAt: at, SequencedAt: at, EntryID: "1-0", Payload: bytes.Repeat([]byte("x"), status.MaxTracedPayload),
		Groups: []status.GroupTrace{
			{Name: "a", State: status.Dead, At: at, Attempts: 2, Error: hostile, MayBeOvertaken: true, HeldEvents: 1},
			{Name: "b", State: status.Parked, At: at, Consumer: "pod-0"},
			{Name: "c", State: status.Parked, Behind: "before"},
			{Name: "d", State: status.Unseen, Reason: hostile},
		},
	}
	delayed := status.Trace{EventID: "later", Stage: status.Delayed, DeliverAt: at}
	found := status.Events{Events: []status.Trace{sent, delayed}, Next: 7, More: true}
	listed := eventList{Events: found, Older: "./search?before=7", Longer: "./search?limit=80"}

	past, future := time.Unix(1, 0), time.Date(2999, 1, 1, 0, 0, 0, 0, time.UTC)
	waiters := []store.Waiter{{Held: true, Error: hostile}, {NextTry: &past, Key: hostile}, {NextTry: &future}, {AwaitsOutage: true}}
	causes := []deadletter.Cause{{Cause: hostile, Letters: 3, Retrying: 1, MayBeOvertaken: 2, Last: at}}
	letters := []deadletter.Letter{{Error: hostile, Retry: true, MayBeOvertaken: true}, {HoldsKey: true, DiedAt: at}}
	risky := confirmation{
		button: buttons["retry"], Overtaken: 1, InOrder: "./act?", Shown: "x",
		Examples: []example{{Key: hostile, Error: hostile}}, Unlisted: 2, Findings: findings,
		Filter: deadletter.Filter{Cause: hostile, EventIDs: []string{hostile}},
	}

	return []samplePage{
		{name: "error", data: hostile, shows: "cannot be shown"},
		{name: "overview", data: overview{}, shows: "Nothing needs attention"},
		{name: "overview", data: overview{Findings: findings, Streams: streams, Total: 3}, shows: "held: bad key"},
		{
			name:  "overview",
			data:  overview{Findings: findings, Unlisted: 2, Charts: charts, Streams: streams, Total: 30},
			shows: "Run <code>tailpost doctor</code>.",
		},
		{name: "streams", data: streamList{}, shows: "0 streams"},
		{name: "streams", data: streamList{part: partOf(slices.Repeat(streams, 40), 2)}, shows: "page=3"},
		{name: "stream", data: streamPage{Stream: held, Findings: findings}, shows: "1 held key, 2 events waiting"},
		{name: "stream", data: streamPage{Stream: streams[1]}, shows: "oldest entries are dropped"},
		{name: "search", data: searchPage{eventList: listed, Streams: streams, StreamTotal: 30}, shows: "Show more"},
		{name: "search", data: searchPage{eventList: eventList{Older: "./search?"}}, shows: "None among the newest"},
		{name: "search", data: searchPage{}, shows: "--retention"},
		{name: "events", data: listed, shows: "before=7"},
		{name: "event", data: eventPage{Trace: sent, Caused: found}, shows: "2 failed attempts"},
		{name: "event", data: eventPage{Trace: delayed, Caused: status.Events{Next: 7}}, shows: "<b>Due</b>"},
		{name: "event", data: eventPage{Trace: status.Trace{Stage: status.Expired}}, shows: "None in this outbox"},
		{name: "event", data: eventPage{Trace: status.Trace{Stage: status.Unknown}}, shows: "not found"},
		{name: "parked", data: storedList[store.Waiter]{part: partOf(waiters, 1)}, shows: "due now"},
		{name: "parked", data: storedList[store.Waiter]{}, hasGap: true, shows: "can reach"},
		{name: "causes", data: storedList[deadletter.Cause]{part: partOf(causes, 1)}, shows: "1 to be retried"},
		{name: "causes", data: storedList[deadletter.Cause]{}, hasGap: true, shows: "can reach"},
		{name: "letters", data: storedList[deadletter.Letter]{part: partOf(letters, 1), Cause: hostile}, shows: "held, with"},
		{name: "letters", data: storedList[deadletter.Letter]{}, hasGap: true, shows: "can reach"},
		{name: "confirm", data: risky, shows: "Retry anyway"},
		{name: "confirm", data: confirmation{button: buttons["discard"], Retrying: 1}, shows: `class="danger"`},
		{name: "confirm", data: confirmation{button: buttons["pause"]}, shows: `class="primary"`},
	}
}

func TestEveryPageRendersAndKeepsUsersTextAsText(t *testing.T) {
	query := url.Values{"q": {hostile}, "name": {hostile}, "stream": {hostile}, "group": {hostile}}
	readOnly := Site{Admin: &action.Admin{}}
	acting := Site{Admin: &action.Admin{}, Password: "s3cr3t", ShowPayloads: true}
	for _, site := range []Site{readOnly, acting} {
		d := newDashboard(site)
		for _, sample := range samplePages() {
			address := "/" + sample.name + "?" + query.Encode()
			v := newVisit(httptest.NewRequestWithContext(t.Context(), http.MethodGet, address, nil))
			if sample.hasGap {
				v.caveats.Gaps = []status.Gap{{Kind: status.MissingDatabase, Group: hostile, Database: hostile}}
			}
			var html strings.Builder
			err := d.templates.ExecuteTemplate(&html, sample.name+".html", newView(d, sample.name, v, sample.data))
			require.NoError(t, err, sample.name)
			require.Contains(t, html.String(), sample.shows, sample.name)
			require.NotContains(t, html.String(), "<script>", sample.name)
			if site.Password == "" && sample.name != "confirm" {
				require.NotContains(t, html.String(), "./act?", sample.name)
			}
		}
	}
}

func TestAPageBeyondTheEndIsTheLast(t *testing.T) {
	items := make([]int, 2*pageSize+1)
	require.Equal(t, part[int]{Items: items[:pageSize], Next: 2}, partOf(items, 1))
	require.Equal(t, part[int]{Items: items[:1], Previous: 2}, partOf(items, 9))
	require.Equal(t, part[int]{Items: items[:pageSize]}, partOf(items[:pageSize], 2))
	require.Equal(t, part[int]{}, partOf[int](nil, 3))
}
