package admin

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
)

// The caps on label values. Whatever is beyond them is added up under Other.
const (
	MaxStreams = 100
	maxGroups  = 20
	Other      = "tailpost:other"
)

// A Watcher shares one recent Status among any number of viewers and scrapers.
type Watcher struct {
	Admin Admin

	mu      sync.Mutex
	status  Status
	err     error
	expires time.Time
}

// Status is capped: see Status.Capped. It is asked for at most a fifth of the time.
func (w *Watcher) Status(ctx context.Context) (Status, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if began := time.Now(); began.After(w.expires) {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 8*time.Second)
		defer cancel()
		w.status, w.err = w.Admin.Status(ctx)
		w.status = w.status.Capped()
		w.expires = time.Now().Add(min(max(4*time.Since(began), 500*time.Millisecond), 10*time.Second))
	}
	return w.status, w.err
}

// Capped keeps the streams and groups that most need attention, and adds up the rest.
func (s Status) Capped() Status {
	s.Problems = s.Problems[:min(len(s.Problems), MaxStreams)]
	if len(s.Streams) > MaxStreams {
		ranked := slices.SortedStableFunc(slices.Values(s.Streams), func(a, b *Stream) int { return cmp.Compare(b.urgency(), a.urgency()) })
		other := &Stream{Name: Other, State: Flowing}
		for _, stream := range ranked[MaxStreams:] {
			other.Backlog, other.Length, other.Rate = other.Backlog+stream.Backlog, other.Length+stream.Length, other.Rate+stream.Rate
			other.BacklogSeconds = max(other.BacklogSeconds, stream.BacklogSeconds)
			for _, g := range stream.Groups {
				other.addGroup(Other).add(g)
			}
		}
		s.Streams = append(ranked[:MaxStreams], other)
	}
	for _, stream := range s.Streams {
		if len(stream.Groups) > maxGroups {
			slices.SortStableFunc(stream.Groups, func(a, b *Group) int { return cmp.Compare(b.urgency(), a.urgency()) })
			rest := slices.Clone(stream.Groups[maxGroups:])
			stream.Groups = stream.Groups[:maxGroups]
			for _, g := range rest {
				stream.addGroup(Other).add(g)
			}
		}
	}
	return s
}

func (s *Stream) urgency() (score int64) {
	if s.State == Held {
		score = 1 << 50
	}
	for _, g := range s.Groups {
		score += g.urgency()
	}
	return score + s.Backlog
}

func (g *Group) urgency() int64 { return g.Lag + g.Pending + g.DeadLetters }

func (g *Group) add(h *Group) {
	g.Lag, g.Pending, g.DeadLetters, g.Consumers = g.Lag+h.Lag, g.Pending+h.Pending, g.DeadLetters+h.DeadLetters, g.Consumers+h.Consumers
	g.LagExact, g.LagSeconds = false, max(g.LagSeconds, h.LagSeconds)
}

type collector struct {
	Watcher
	descs map[string]*prometheus.Desc
}

// NewCollector reports a Status at each scrape. Every replica reports the same, so take the max.
func NewCollector(a Admin) prometheus.Collector {
	c := &collector{Watcher: Watcher{Admin: a}, descs: map[string]*prometheus.Desc{}}
	describe := func(name, help string, labels ...string) {
		c.descs[name] = prometheus.NewDesc("tailpost_"+name, help, labels, nil)
	}
	describe("status_up", "1 if the other gauges could be read from Postgres.")
	describe("stream_backlog_events", "Events that wait in Postgres.", "stream")
	describe("stream_backlog_seconds", "Age of the oldest event that waits in Postgres.", "stream")
	describe("stream_length", "Entries in Redis, over all shards.", "stream")
	describe("stream_held", "1 for each stream that is held.", "stream", "reason")
	describe("group_lag_events", "Entries that the group has yet to read.", "stream", "group")
	describe("group_lag_seconds", "Age of the oldest entry that the group has not acknowledged.", "stream", "group")
	describe("group_pending_events", "Entries that the group has read and not acknowledged.", "stream", "group")
	describe("group_consumers", "Consumers heard from in the last 30 seconds.", "stream", "group")
	describe("group_dead_letters", "Dead letters.", "stream", "group")
	describe("redis_memory_bytes", "Memory used, over all masters.")
	describe("redis_memory_ratio", "Memory used as a share of maxmemory, on the fullest master; 0 with no limit.")
	describe("redis_evicted_keys_total", "Keys that Redis has evicted, over all masters.")
	return c
}

func (c *collector) Describe(out chan<- *prometheus.Desc) {
	for _, desc := range c.descs {
		out <- desc
	}
}

func (c *collector) Collect(out chan<- prometheus.Metric) {
	sent := map[string]bool{}
	send := func(name string, value float64, labels ...string) {
		// A group's name in Redis can be any bytes, and two may look alike once they are text.
		for i, label := range labels {
			labels[i] = strings.ToValidUTF8(label, "\uFFFD")
		}
		kind := prometheus.GaugeValue
		if strings.HasSuffix(name, "_total") {
			kind = prometheus.CounterValue
		}
		if series := name + strings.Join(labels, "\x00"); !sent[series] {
			sent[series] = true
			out <- prometheus.MustNewConstMetric(c.descs[name], kind, value, labels...)
		}
	}

	status, err := c.Status(context.Background())
	if err != nil {
		send("status_up", 0)
		return
	}
	send("status_up", 1)
	for _, s := range status.Streams {
		send("stream_backlog_events", float64(s.Backlog), s.Name)
		send("stream_backlog_seconds", s.BacklogSeconds, s.Name)
		send("stream_length", float64(s.Length), s.Name)
		if s.State == Held {
			send("stream_held", 1, s.Name, string(s.Reason))
		}
		for _, g := range s.Groups {
			send("group_lag_events", float64(g.Lag), s.Name, g.Name)
			send("group_lag_seconds", g.LagSeconds, s.Name, g.Name)
			send("group_pending_events", float64(g.Pending), s.Name, g.Name)
			send("group_consumers", float64(g.Consumers), s.Name, g.Name)
			send("group_dead_letters", float64(g.DeadLetters), s.Name, g.Name)
		}
	}
	var used, ratio, evicted float64
	for _, node := range status.Redis {
		used, evicted = used+float64(node.UsedMemory), evicted+float64(node.EvictedKeys)
		if node.MaxMemory > 0 {
			ratio = max(ratio, float64(node.UsedMemory)/float64(node.MaxMemory))
		}
	}
	if len(status.Redis) > 0 {
		send("redis_memory_bytes", used)
		send("redis_memory_ratio", ratio)
		send("redis_evicted_keys_total", evicted)
	}
}
