package main

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"time"
)

func (b *bench) push() {
	d := b.newDatabase("push")
	defer d.drop()
	compare := func(work time.Duration, events int) {
		endpoint := startEndpoint(work)
		defer endpoint.Close()
		name := fmt.Sprintf("push, endpoint of %s: ", work)
		bare := b.add(name+"bare client", perSecond, b.timeBareClient(endpoint, events))
		ours := b.add(name+"Tailpost", perSecond, d.timePush(endpoint, events))
		b.add(name+"Tailpost / bare client", "ratio", ours/bare)
	}
	for range b.rounds {
		compare(0, b.events/25)
		compare(10*time.Millisecond, b.events/250)
	}
}

// An endpoint counts the requests that it has answered.
type endpoint struct {
	*httptest.Server
	requests atomic.Int64
}

func startEndpoint(work time.Duration) *endpoint {
	var e endpoint
	e.Server = httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		time.Sleep(work)
		e.requests.Add(1)
	}))
	return &e
}

func (b *bench) timeBareClient(e *endpoint, events int) (rate float64) {
	client := &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: workers}}
	post := func([]string) {
		check(must(client.Post(e.URL, "application/json", strings.NewReader(payload))).Body.Close()) //nolint:bodyclose,noctx // closed here
	}
	began := time.Now()
	byHand(events, workers, 1, post)(b.ctx, func(int) {})
	return float64(e.requests.Swap(0)) / time.Since(began).Seconds()
}

// timePush times the command from its first request to its last.
func (d database) timePush(e *endpoint, events int) (rate float64) {
	d.b.fillStream(events, manyKeys)
	pusher := d.spawn(d.command, "push", "s0", "billing", "--url", e.URL, "--listen=off", "--log-level=error")
	defer pusher.stop()
	d.b.until(time.Millisecond, func() bool { return e.requests.Load() > 0 })
	took := d.b.until(5*time.Millisecond, func() bool { return e.requests.Load() >= int64(events) })
	return float64(events) / took.Seconds()
}
