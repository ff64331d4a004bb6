package status

import (
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/tailpost/tailpost/internal/redisrun"
)

// describeGauges returns each gauge's description by its name, which is without the prefix "tailpost_".
func describeGauges(fixedLabels prometheus.Labels) map[string]*prometheus.Desc {
	descs := map[string]*prometheus.Desc{}
	describe := func(name, help string, labels ...string) {
		descs[name] = prometheus.NewDesc("tailpost_"+name, help, labels, fixedLabels)
	}
	ofGroup := func(name, help string) { describe(name, help, "stream", "group") }

	describe("relay_working", "1 while this relay works, 0 while it stands by.")
	describe("status_up", "1 if the gauges of streams, groups and Redis could all be read.")

	describe("stream_backlog_events", "Events that wait in Postgres.", "stream")
	describe("stream_backlog_seconds", "Age of the oldest event that waits in Postgres.", "stream")
	describe("stream_length", "Entries in Redis, over all shards.", "stream")
	describe("stream_held", "1 for each stream that is held.", "stream", "reason")

	ofGroup("group_lag_events", "Entries that the group has yet to read.")
	ofGroup("group_lag_seconds", "Age of the oldest entry that the group has not acknowledged.")
	ofGroup("group_pending_events", "Entries that the group has read and not acknowledged.")
	ofGroup("group_consumers", "Consumers heard from in the last 30 seconds.")
	ofGroup("group_dead_letters", "Dead letters.")
	ofGroup("group_parked_events", "Events that wait in the group's database.")
	ofGroup("group_parked_seconds", "The longest time for which one of the group's keys has been parked.")
	ofGroup("group_due_events", "Parked events that have a due time, and dead letters that are to be retried.")
	ofGroup("group_held_keys", "Keys that wait for a dead letter.")
	ofGroup("group_held_events", "Events that wait behind a dead letter.")
	ofGroup("group_parking_full", "1 while the group is at its limit of parked events.")
	ofGroup("group_outage_seconds", "How long the group's oldest outage has lasted, or 0.")
	describe("group_outage_type", "1 for the type of events in that outage.", "stream", "group", "type")
	ofGroup("group_paused", "1 while the group is paused.")
	ofGroup("group_stopped", "1 while the group is stopped because its database has gone back.")
	ofGroup("group_recovery_timestamp_seconds", "When the group last began to apply lost events again, or 0.")

	describe("redis_memory_bytes", "Memory used, over all masters.")
	describe("redis_memory_ratio", "Memory used as a share of maxmemory, on the fullest master; 0 with no limit.")
	describe("redis_evicted_keys_total", "Keys that Redis has evicted, over all masters.")
	return descs
}

// A GaugeWriter sends one database's gauges in one scrape.
type GaugeWriter struct {
	out   chan<- prometheus.Metric
	descs map[string]*prometheus.Desc
	// written has the series that were sent. Sending one twice would fail the whole scrape.
	written map[string]bool
}

// NewGaugeWriter returns one that gives every gauge the label "database", unless that name is empty.
func NewGaugeWriter(out chan<- prometheus.Metric, database string) *GaugeWriter {
	var fixedLabels prometheus.Labels
	if database != "" {
		fixedLabels = prometheus.Labels{"database": labelValue(database)}
	}
	return &GaugeWriter{out: out, descs: describeGauges(fixedLabels), written: map[string]bool{}}
}

func (w *GaugeWriter) write(name string, value float64, labels ...string) {
	// A group's name in Redis can be any bytes, and two may look alike once they are text.
	for i, label := range labels {
		labels[i] = labelValue(label)
	}
	series := name + strings.Join(labels, "\x00")
	if w.written[series] {
		return
	}
	w.written[series] = true

	kind := prometheus.GaugeValue
	if strings.HasSuffix(name, "_total") {
		kind = prometheus.CounterValue
	}
	w.out <- prometheus.MustNewConstMetric(w.descs[name], kind, value, labels...)
}

func labelValue(text string) string { return strings.ToValidUTF8(text, "\uFFFD") }

// WriteWorking says whether this process works for the database.
func (w *GaugeWriter) WriteWorking(isWorking bool) { w.write("relay_working", oneIf(isWorking)) }

// WriteStatus leaves out what is unknown, because a zero would end an alert and scale consumers down. The status is
// nil if it could not be read.
func (w *GaugeWriter) WriteStatus(s *Status) {
	if s == nil {
		w.write("status_up", 0)
		return
	}
	w.write("status_up", oneIf(s.failures.ofGroups() == nil))
	for _, stream := range s.Streams {
		w.writeStream(stream)
		for _, g := range stream.Groups {
			w.WriteGroup(stream.Name, g)
		}
	}
	if len(s.Redis) > 0 {
		w.writeNodes(s.Redis)
	}
}

func (w *GaugeWriter) writeStream(s *Stream) {
	if !s.Unknown.Has(Backlog) {
		w.write("stream_backlog_events", float64(s.Backlog), s.Name)
	}
	w.write("stream_backlog_seconds", s.BacklogSeconds, s.Name)
	if !s.Unknown.Has(Length) {
		w.write("stream_length", float64(s.Length), s.Name)
	}
	if s.State == Held {
		w.write("stream_held", 1, s.Name, string(s.Reason))
	}
}

// WriteGroup sends the gauges of one group.
func (w *GaugeWriter) WriteGroup(stream string, g *Group) {
	ifKnown := func(figure Figure, name string, value float64) {
		if !g.Unknown.Has(figure) {
			w.write(name, value, stream, g.Name)
		}
	}
	ifKnown(Lag, "group_lag_events", float64(g.Lag))
	ifKnown(LagSeconds, "group_lag_seconds", g.LagSeconds)
	ifKnown(PendingSize, "group_pending_events", float64(g.Pending))
	ifKnown(Consumers, "group_consumers", float64(g.Consumers))
	ifKnown(DeadLetters, "group_dead_letters", float64(g.DeadLetters))
	ifKnown(ParkedSize, "group_parked_events", float64(g.Parked))
	ifKnown(ParkedSize, "group_parked_seconds", secondsSince(g.Oldest.Since))
	ifKnown(Due, "group_due_events", float64(g.Due))
	ifKnown(HeldKeys, "group_held_keys", float64(g.HeldKeys))
	ifKnown(HeldEvents, "group_held_events", float64(g.HeldEvents))
	// These are known if the pending entries are, since both come from Redis alone.
	ifKnown(PendingSize, "group_stopped", oneIf(g.Recovery.Stopped != ""))
	ifKnown(PendingSize, "group_recovery_timestamp_seconds", float64(max(g.Recovery.BeganAt.Unix(), 0)))

	w.write("group_paused", oneIf(g.Paused), stream, g.Name)
	// Only a running consumer can tell these.
	if len(g.Members) > 0 {
		w.write("group_outage_seconds", secondsSince(g.Outage.Since), stream, g.Name)
		w.write("group_parking_full", oneIf(g.parkingIsFull()), stream, g.Name)
	}
	if !g.Outage.Since.IsZero() {
		w.write("group_outage_type", 1, stream, g.Name, g.Outage.Type)
	}
}

func (w *GaugeWriter) writeNodes(nodes []redisrun.Node) {
	var used, evicted int64
	var fullest float64
	for _, node := range nodes {
		used += node.UsedMemory
		evicted += node.EvictedKeys
		if node.MaxMemory > 0 {
			fullest = max(fullest, float64(node.UsedMemory)/float64(node.MaxMemory))
		}
	}
	w.write("redis_memory_bytes", float64(used))
	w.write("redis_memory_ratio", fullest)
	w.write("redis_evicted_keys_total", float64(evicted))
}

func oneIf(condition bool) float64 {
	if condition {
		return 1
	}
	return 0
}

// secondsSince is 0 for the zero time. For any other it is above 0, although another machine's clock may be ahead.
func secondsSince(t time.Time) float64 {
	if t.IsZero() {
		return 0
	}
	return max(time.Since(t).Seconds(), 0.001)
}
