package term

import (
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/tailpost/tailpost/internal/source/lane"
	"github.com/tailpost/tailpost/internal/support/metric"
	"github.com/tailpost/tailpost/internal/wire"
)

// Metrics count what this process does. What the servers hold is reported by the collector in ops/status.
type Metrics struct {
	appended prometheus.Counter
	refilled prometheus.Counter
	refills  prometheus.Counter
	removals prometheus.Counter
	holds    *prometheus.CounterVec
	messages *prometheus.CounterVec
	latency  prometheus.Histogram
}

// The outcomes of a Pub/Sub message.
const (
	messageSent    = "sent"
	messageDropped = "dropped"
)

// NewMetrics adds the relay's metrics to the set.
func NewMetrics(set *metric.Set) *Metrics {
	counter := func(name, help string) prometheus.Counter {
		return metric.Add(set, prometheus.NewCounter(prometheus.CounterOpts{Name: name, Help: help}))
	}
	counterBy := func(label, name, help string) *prometheus.CounterVec {
		return metric.Add(set, prometheus.NewCounterVec(prometheus.CounterOpts{Name: name, Help: help}, []string{label}))
	}
	m := &Metrics{
		appended: counter("tailpost_appended_events_total", "Events appended to a stream for the first time."),
		refilled: counter("tailpost_refilled_events_total", "Events appended again, by a refill or a replay."),
		refills:  counter("tailpost_refills_total", "Times that a Redis key was found to lack events it had been sent."),
		removals: counter("tailpost_removals_total",
			"Times that someone else removed entries which a group had yet to acknowledge."),
		holds:    counterBy("reason", "tailpost_holds_total", "Times that a stream became held."),
		messages: counterBy("outcome", "tailpost_pubsub_messages_total", "Pub/Sub messages."),
		latency: metric.Add(set, prometheus.NewHistogram(prometheus.HistogramOpts{
			Name:    "tailpost_relay_latency_seconds",
			Help:    "Time from an event's insert, through its commit, to its stream.",
			Buckets: []float64{.0025, .005, .01, .025, .05, .1, .25, 1, 5, 30, 300},
		})),
	}

	// Each series starts at zero, so that its first increase shows in a rate.
	for _, kind := range wire.HoldKinds {
		m.holds.WithLabelValues(string(kind))
	}
	m.messages.WithLabelValues(messageSent)
	m.messages.WithLabelValues(messageDropped)
	return m
}

func (m *Metrics) countDeliveries(deliveries []lane.Delivery, now time.Time) {
	for _, delivery := range deliveries {
		m.refilled.Add(float64(delivery.Repeats))
		m.appended.Add(float64(len(delivery.Fresh)))
		for _, event := range delivery.Fresh {
			// The time of the insert is by Postgres's clock, which may be ahead of this one.
			micros := max(now.UnixMicro()-event.Written, 0)
			m.latency.Observe(float64(micros) / 1e6)
		}
	}
}

func (m *Metrics) countMessages(outcome string, count int) {
	m.messages.WithLabelValues(outcome).Add(float64(count))
}

func (m *Metrics) countNews(news lane.News) {
	switch news.Kind {
	case lane.Held:
		m.holds.WithLabelValues(string(news.Hold.Kind)).Inc()
	case lane.Refilling:
		m.refills.Inc()
	case lane.Removed:
		m.removals.Inc()
	case lane.Flowing, lane.WentBack, lane.Resharded:
	}
}
