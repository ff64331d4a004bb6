package status

import (
	"context"
	"net"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/tailpost/tailpost/internal/consumer/group"
)

// A Collector reports a Status at each scrape. Every replica reports the same, so take the max.
type Collector struct {
	gauges map[string]gauge

	mu       sync.Mutex
	subjects []*Subject
}

type gauge struct {
	help   string
	labels []string
}

// A Subject is one of the relays that share a Collector.
type Subject struct {
	Working, Stopped atomic.Bool
	watcher          Watcher
}

// NewCollector returns one that has yet to watch anything.
func NewCollector() *Collector {
	c := &Collector{gauges: map[string]gauge{}}
	describe := func(name, help string, labels ...string) { c.gauges[name] = gauge{help, labels} }
	describe("relay_working", "1 while this relay works, 0 while it stands by.")
	describe("status_up", "1 if the gauges of streams, groups and Redis could all be read.")
	describe("stream_backlog_events", "Events that wait in Postgres.", "stream")
	describe("stream_backlog_seconds", "Age of the oldest event that waits in Postgres.", "stream")
	describe("stream_length", "Entries in Redis, over all shards.", "stream")
	describe("stream_held", "1 for each stream that is held.", "stream", "reason")
	describe("group_lag_events", "Entries that the group has yet to read.", "stream", "group")
	describe("group_lag_seconds", "Age of the oldest entry that the group has not acknowledged.", "stream", "group")
	describe("group_pending_events", "Entries that the group has read and not acknowledged.", "stream", "group")
	describe("group_consumers", "Consumers heard from in the last 30 seconds.", "stream", "group")
	describe("group_dead_letters", "Dead letters.", "stream", "group")
	describe("group_parked_events", "Events that wait in the group's database.", "stream", "group")
	describe("group_parked_seconds", "How long the key has waited that has waited longest.", "stream", "group")
	describe("group_due_events", "Parked events that have a due time, and dead letters that are to be retried.", "stream", "group")
	describe("group_held_keys", "Keys that wait for a dead letter.", "stream", "group")
	describe("group_held_events", "Events that wait behind a dead letter.", "stream", "group")
	describe("group_parking_full", "1 while the group has parked all that it may.", "stream", "group")
	describe("group_outage_seconds", "How long the group's handlers have found a service unavailable.", "stream", "group")
	describe("group_paused", "1 while the group is paused.", "stream", "group")
	describe("redis_memory_bytes", "Memory used, over all masters.")
	describe("redis_memory_ratio", "Memory used as a share of maxmemory, on the fullest master; 0 with no limit.")
	describe("redis_evicted_keys_total", "Keys that Redis has evicted, over all masters.")
	return c
}

// Watch adds a relay. It takes the place of those that have stopped.
func (c *Collector) Watch(a Servers) *Subject {
	c.mu.Lock()
	defer c.mu.Unlock()
	s := &Subject{watcher: Watcher{Servers: a, Patience: 8 * time.Second}}
	c.subjects = append(slices.DeleteFunc(c.subjects, func(s *Subject) bool { return s.Stopped.Load() }), s)
	return s
}

func (c *Collector) desc(name string, fixed prometheus.Labels) *prometheus.Desc {
	return prometheus.NewDesc("tailpost_"+name, c.gauges[name].help, c.gauges[name].labels, fixed)
}

// Describe implements prometheus.Collector.
func (c *Collector) Describe(out chan<- *prometheus.Desc) {
	for name := range c.gauges {
		out <- c.desc(name, nil)
	}
}

// Collect implements prometheus.Collector.
func (c *Collector) Collect(out chan<- prometheus.Metric) {
	c.mu.Lock()
	subjects := slices.Clone(c.subjects)
	c.mu.Unlock()
	if running := slices.DeleteFunc(slices.Clone(subjects), func(s *Subject) bool { return s.Stopped.Load() }); len(running) > 0 {
		subjects = running
	}
	databases := map[string][]*Subject{}
	for _, s := range subjects {
		cfg := s.watcher.Servers.DB.Config().ConnConfig
		name := net.JoinHostPort(cfg.Host, strconv.Itoa(int(cfg.Port))) + "/" + cfg.Database
		databases[name] = append(databases[name], s)
	}
	var collecting sync.WaitGroup
	for name, relays := range databases {
		var fixed prometheus.Labels
		if len(databases) > 1 {
			fixed = prometheus.Labels{"database": strings.ToValidUTF8(name, "\uFFFD")}
		}
		collecting.Go(func() { c.collect(out, relays, fixed) })
	}
	collecting.Wait()
}

func (c *Collector) collect(out chan<- prometheus.Metric, relays []*Subject, fixed prometheus.Labels) {
	descs := map[string]*prometheus.Desc{}
	for name := range c.gauges {
		descs[name] = c.desc(name, fixed)
	}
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
			out <- prometheus.MustNewConstMetric(descs[name], kind, value, labels...)
		}
	}

	send("relay_working", oneIf(slices.ContainsFunc(relays, func(s *Subject) bool { return s.Working.Load() })))
	status, err := relays[0].watcher.Status(context.Background())
	if err != nil {
		send("status_up", 0)
		return
	}
	status = status.Capped()
	// What is not known is left out, because a zero would end an alert and scale consumers down.
	if status.surveyErr == nil && status.storedErr == nil {
		send("status_up", 1)
	} else {
		send("status_up", 0)
	}
	for _, s := range status.Streams {
		if !s.Unknown.Has(Backlog) {
			send("stream_backlog_events", float64(s.Backlog), s.Name)
		}
		send("stream_backlog_seconds", s.BacklogSeconds, s.Name)
		if !s.Unknown.Has(Length) {
			send("stream_length", float64(s.Length), s.Name)
		}
		if s.State == Held {
			send("stream_held", 1, s.Name, string(s.Reason))
		}
		for _, g := range s.Groups {
			for name, value := range g.gauges() {
				send(name, value, s.Name, g.Name)
			}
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

func (g *Group) gauges() map[string]float64 {
	gauges := map[string]float64{"group_paused": oneIf(g.Paused)}
	add := func(figure Figure, name string, value float64) {
		if !g.Unknown.Has(figure) {
			gauges[name] = value
		}
	}
	add(Lag, "group_lag_events", float64(g.Lag))
	add(LagSeconds, "group_lag_seconds", g.LagSeconds)
	add(PendingSize, "group_pending_events", float64(g.Pending))
	add(Consumers, "group_consumers", float64(g.Consumers))
	add(DeadLetters, "group_dead_letters", float64(g.DeadLetters))
	add(ParkedSize, "group_parked_events", float64(g.Parked))
	add(ParkedSize, "group_parked_seconds", secondsSince(g.Oldest.Since))
	add(Due, "group_due_events", float64(g.Due))
	add(HeldKeys, "group_held_keys", float64(g.HeldKeys))
	add(HeldEvents, "group_held_events", float64(g.HeldEvents))
	if len(g.Members) > 0 {
		gauges["group_outage_seconds"] = secondsSince(g.Outage.Since)
		gauges["group_parking_full"] = oneIf(slices.ContainsFunc(g.Members, func(m group.Report) bool { return m.ParkingFull }))
	}
	return gauges
}

func oneIf(holds bool) float64 {
	if holds {
		return 1
	}
	return 0
}

// secondsSince is 0 only for no time at all, although another machine's clock may be ahead.
func secondsSince(t time.Time) float64 {
	if t.IsZero() {
		return 0
	}
	return max(time.Since(t).Seconds(), 0.001)
}
