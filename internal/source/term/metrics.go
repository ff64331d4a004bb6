package term

import (
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/tailpost/tailpost/internal/source/batchlog"
	"github.com/tailpost/tailpost/internal/source/catalog"
	"github.com/tailpost/tailpost/internal/source/lane"
	"github.com/tailpost/tailpost/internal/support/metric"
)

// Metrics count what this process does. What the servers hold is reported by admin's collector.
type Metrics struct {
	appended, refilled, refills, removals prometheus.Counter
	holds, published                      *prometheus.CounterVec
	latency                               prometheus.Histogram
}

// NewMetrics registers them.
func NewMetrics(set *metric.Set) *Metrics {
	counter := func(name, help string) prometheus.Counter {
		return metric.Add(set, prometheus.NewCounter(prometheus.CounterOpts{Name: name, Help: help}))
	}
	counters := func(name, help, label string, values ...string) *prometheus.CounterVec {
		vec := metric.Add(set, prometheus.NewCounterVec(prometheus.CounterOpts{Name: name, Help: help}, []string{label}))
		for _, value := range values {
			vec.WithLabelValues(value) // so that the first increase shows in a rate
		}
		return vec
	}
	m := &Metrics{
		appended:  counter("tailpost_appended_events_total", "Events appended to a stream for the first time."),
		refilled:  counter("tailpost_refilled_events_total", "Events appended again, by a refill or a replay."),
		refills:   counter("tailpost_refills_total", "Times that a Redis key was found to lack events it had been sent."),
		removals:  counter("tailpost_removals_total", "Times that someone else removed entries which a group had yet to acknowledge."),
		holds:     counters("tailpost_holds_total", "Times that a stream became held.", "reason"),
		published: counters("tailpost_pubsub_messages_total", "Pub/Sub messages.", "outcome", "sent", "dropped"),
		latency: metric.Add(set, prometheus.NewHistogram(prometheus.HistogramOpts{
			Name: "tailpost_relay_latency_seconds", Help: "Time from an event's insert, through its commit, to its stream.",
			Buckets: []float64{.0025, .005, .01, .025, .05, .1, .25, 1, 5, 30, 300},
		})),
	}
	for _, kind := range catalog.HoldKinds {
		m.holds.WithLabelValues(string(kind))
	}
	return m
}

func (m *Metrics) observe(fresh []batchlog.Event, again int, now time.Time) {
	m.refilled.Add(float64(again))
	m.appended.Add(float64(len(fresh)))
	for _, e := range fresh {
		m.latency.Observe(float64(max(now.UnixMicro()-e.Written, 0)) / 1e6)
	}
}

func (m *Metrics) count(news lane.News) {
	switch news.Kind {
	case lane.Held:
		m.holds.WithLabelValues(string(news.Hold)).Inc()
	case lane.Refilling:
		m.refills.Inc()
	case lane.Removed:
		m.removals.Inc()
	case lane.Flowing, lane.WentBack:
	}
}
