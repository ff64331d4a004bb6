package consumerkit

import (
	"context"
	"log/slog"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/trace"
	"golang.org/x/time/rate"

	"github.com/tailpost/tailpost/internal/deadletter"
	"github.com/tailpost/tailpost/internal/metric"
	"github.com/tailpost/tailpost/internal/wire"
)

// An outcome is what became of one delivery of an event.
type outcome string

const (
	applied   outcome = "applied"
	duplicate outcome = "duplicate"
	retried   outcome = "retried"
	dead      outcome = "dead"
	trimmed   outcome = "trimmed"
)

type telemetry struct {
	log      *slog.Logger
	outcomes map[outcome]prometheus.Counter
	// lines limits each outcome's log lines. The counters miss nothing.
	lines       map[outcome]*rate.Limiter
	handlerTime prometheus.Observer

	tracer   trace.Tracer
	spanName string
	spanOpts []trace.SpanStartOption
}

func newTelemetry(cfg Config) (*telemetry, error) {
	set := &metric.Set{Registerer: cfg.Metrics}
	events := metric.Add(set, prometheus.NewCounterVec(prometheus.CounterOpts{
		Name: "tailpost_consumer_events_total", Help: "Deliveries of events, by what became of them.",
	}, []string{"stream", "group", "outcome"}))
	seconds := metric.Add(set, prometheus.NewHistogramVec(prometheus.HistogramOpts{
		Name: "tailpost_consumer_handler_seconds", Help: "Time spent in each call of the handler.",
		Buckets: []float64{.001, .005, .025, .1, .5, 2.5, 10, 30},
	}, []string{"stream", "group"}))

	t := &telemetry{
		log: cfg.Logger, outcomes: map[outcome]prometheus.Counter{}, lines: map[outcome]*rate.Limiter{},
		handlerTime: seconds.WithLabelValues(cfg.Stream, cfg.Group),
		tracer:      cfg.TracerProvider.Tracer("github.com/tailpost/tailpost/consumerkit"),
		spanName:    "process " + cfg.Stream,
		spanOpts: []trace.SpanStartOption{trace.WithSpanKind(trace.SpanKindConsumer), trace.WithAttributes(
			attribute.String("messaging.system", "redis"),
			attribute.String("messaging.destination.name", cfg.Stream),
			attribute.String("messaging.consumer.group.name", cfg.Group),
		)},
	}
	for _, o := range []outcome{applied, duplicate, retried, dead, trimmed} {
		t.outcomes[o], t.lines[o] = events.WithLabelValues(cfg.Stream, cfg.Group, string(o)), rate.NewLimiter(1, 20)
	}
	return t, set.Err
}

func (t *telemetry) count(o outcome, events int) { t.outcomes[o].Add(float64(events)) }

func (t *telemetry) report(o outcome, level slog.Level, message string, attrs ...slog.Attr) {
	if t.count(o, 1); t.lines[o].Allow() {
		t.log.LogAttrs(context.Background(), level, message, attrs...)
	}
}

func (t *telemetry) retrying(m Message, attempt int, wait time.Duration, err error) {
	t.report(retried, slog.LevelWarn, "handler failed; its key waits for the next attempt", slog.String("event_id", m.ID),
		slog.Int("attempt", attempt), slog.Duration("wait", wait.Round(time.Millisecond)), slog.String("error", err.Error()))
}

func (t *telemetry) died(l deadletter.Letter) {
	t.report(dead, slog.LevelError, "event is a dead letter: see `tailpost dlq show`",
		slog.String("event_id", l.EventID), slog.Int("attempts", l.Attempts), slog.String("error", l.Error))
}

func (t *telemetry) trimmed(key string, id wire.EntryID) {
	t.report(trimmed, slog.LevelError, "a pending entry was trimmed before it was handled: `tailpost replay` can send it again",
		slog.String("key", key), slog.String("entry_id", id.String()))
}

// observe times a handler and gives it a span: a child of the writer's or, for a batch, one with
// a link to each writer's.
func (t *telemetry) observe(ctx context.Context, batch []Message, handle func(context.Context) error) error {
	opts := t.spanOpts
	if len(batch) == 1 {
		ctx = writersContext(ctx, batch[0])
	} else {
		var links []trace.Link
		for _, m := range batch {
			if m.Headers["traceparent"] != "" {
				links = append(links, trace.LinkFromContext(writersContext(ctx, m)))
			}
		}
		opts = append([]trace.SpanStartOption{trace.WithLinks(links...)}, opts...)
	}
	ctx, span := t.tracer.Start(ctx, t.spanName, opts...)
	defer span.End()
	if span.IsRecording() && len(batch) == 1 {
		span.SetAttributes(attribute.String("messaging.message.id", batch[0].ID))
	}

	began := time.Now()
	err := handle(ctx)
	t.handlerTime.Observe(time.Since(began).Seconds())
	if err != nil {
		span.SetStatus(codes.Error, errorText(err, 1<<10))
	}
	return err
}

func writersContext(ctx context.Context, m Message) context.Context {
	return propagation.TraceContext{}.Extract(ctx, propagation.MapCarrier(m.Headers))
}
