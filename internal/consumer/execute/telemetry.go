package execute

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

	"github.com/tailpost/tailpost/internal/consumer/handler"
	"github.com/tailpost/tailpost/internal/consumer/schedule"
	"github.com/tailpost/tailpost/internal/consumer/store"
	"github.com/tailpost/tailpost/internal/consumer/store/deadletter"
	"github.com/tailpost/tailpost/internal/support/metric"
	"github.com/tailpost/tailpost/internal/wire"
)

// A fate is what became of one delivery of an event.
type fate string

const (
	applied     fate = "applied"
	duplicate   fate = "duplicate"
	retried     fate = "retried"
	dead        fate = "dead"
	trimmed     fate = "trimmed"
	parked      fate = "parked"
	unavailable fate = "unavailable"
	contended   fate = "contended"
	skipped     fate = "skipped"
)

// Telemetry has one stream's log, metrics and spans.
type Telemetry struct {
	Log   *slog.Logger
	fates map[fate]prometheus.Counter
	// lines limits each fate's log lines. The counters miss nothing.
	lines       map[fate]*rate.Limiter
	handlerTime prometheus.Observer
	abandoned   prometheus.Counter

	tracer   trace.Tracer
	spanName string
	spanOpts []trace.SpanStartOption
}

// NewTelemetry registers the metrics, unless there is no registerer.
func NewTelemetry(stream, group string, log *slog.Logger, metrics prometheus.Registerer, tracing trace.TracerProvider) (*Telemetry, error) {
	set := &metric.Set{Registerer: metrics}
	events := metric.Add(set, prometheus.NewCounterVec(prometheus.CounterOpts{
		Name: "tailpost_consumer_events_total", Help: "Deliveries of events, by what became of them.",
	}, []string{"stream", "group", "outcome"}))
	seconds := metric.Add(set, prometheus.NewHistogramVec(prometheus.HistogramOpts{
		Name: "tailpost_consumer_handler_seconds", Help: "Time spent in each call of the handler.",
		Buckets: []float64{.001, .005, .025, .1, .5, 2.5, 10, 30},
	}, []string{"stream", "group"}))
	abandoned := metric.Add(set, prometheus.NewCounterVec(prometheus.CounterOpts{
		Name: "tailpost_consumer_abandoned_handlers_total", Help: "Calls of the handler that did not return when their context ended.",
	}, []string{"stream", "group"}))

	t := &Telemetry{
		Log: log.With("stream", stream, "group", group), fates: map[fate]prometheus.Counter{}, lines: map[fate]*rate.Limiter{},
		handlerTime: seconds.WithLabelValues(stream, group), abandoned: abandoned.WithLabelValues(stream, group),
		tracer:   tracing.Tracer("github.com/tailpost/tailpost/consumerkit"),
		spanName: "process " + stream,
		spanOpts: []trace.SpanStartOption{trace.WithSpanKind(trace.SpanKindConsumer), trace.WithAttributes(
			attribute.String("messaging.system", "redis"),
			attribute.String("messaging.operation.name", "process"),
			attribute.String("messaging.operation.type", "process"),
			attribute.String("messaging.destination.name", stream),
			attribute.String("messaging.consumer.group.name", group),
		)},
	}
	for _, f := range []fate{applied, duplicate, retried, dead, trimmed, parked, unavailable, contended, skipped} {
		t.fates[f], t.lines[f] = events.WithLabelValues(stream, group, string(f)), rate.NewLimiter(1, 20)
	}
	return t, set.Err
}

func (t *Telemetry) count(f fate) { t.fates[f].Inc() }

func (t *Telemetry) report(f fate, level slog.Level, message string, attrs ...slog.Attr) {
	if t.count(f); t.lines[f].Allow() {
		t.Log.LogAttrs(context.Background(), level, message, attrs...)
	}
}

// settled reports an outcome. A failure is reported later, if it comes to count as an attempt.
func (t *Telemetry) settled(action schedule.Action, it *store.Item, o schedule.Outcome) {
	id := slog.String("event_id", it.Decoded.ID)
	switch {
	case o.Kind == schedule.Duplicate:
		t.count(duplicate)
	case o.Kind == schedule.Done && action == schedule.Handle:
		t.count(applied)
	case o.Kind == schedule.Done && action == schedule.Park && it.Tries.Due.IsZero():
		t.count(parked)
	case o.Kind == schedule.Done && action == schedule.Park:
		t.report(parked, slog.LevelInfo, "event is parked with its key: see `tailpost parked list`", id, slog.Time("due", it.Tries.Due))
	case o.Kind == schedule.Unavailable:
		t.report(unavailable, slog.LevelWarn, "handler found a service unavailable; no attempt is used", id, slog.String("error", o.Error))
	case o.Kind == schedule.Busy:
		t.report(contended, slog.LevelWarn, "another transaction has the event or its key; waiting for it to end", id)
	case o.Kind == schedule.Conflict:
		t.count(contended)
	}
}

func (t *Telemetry) retrying(id string, tries wire.Tries) {
	t.report(retried, slog.LevelWarn, "handler failed; its key waits for the next attempt", slog.String("event_id", id), slog.Int("attempt", tries.Failures),
		slog.Duration("wait", max(time.Until(tries.Due), 0).Round(time.Millisecond)), slog.String("error", tries.Error))
}

func (t *Telemetry) died(l deadletter.Letter) {
	t.report(dead, slog.LevelError, "event is a dead letter: see `tailpost dlq list`",
		slog.String("event_id", l.EventID), slog.Int("attempts", l.Attempts), slog.String("error", l.Error))
}

func (t *Telemetry) trimmed(key string, id wire.EntryID) {
	t.report(trimmed, slog.LevelError, "a pending entry was trimmed before it was handled: `tailpost replay` can send it again",
		slog.String("key", key), slog.String("entry_id", id.String()))
}

var errorTypes = map[schedule.Kind]string{
	schedule.Failed: "failed", schedule.Permanent: "permanent", schedule.Conflict: "contended", schedule.Unavailable: "unavailable",
}

// observe times a handler and gives it a span: a child of the writer's or, for a batch, one with
// a link to each writer's.
func (t *Telemetry) observe(ctx context.Context, batch []Delivery, handle func(context.Context) handler.Result) handler.Result {
	opts, first := t.spanOpts, batch[0].ID
	if len(batch) == 1 {
		ctx = writersContext(ctx, &batch[0])
	} else {
		var links []trace.Link
		for i := range batch {
			if batch[i].Headers["traceparent"] != "" {
				links = append(links, trace.LinkFromContext(writersContext(ctx, &batch[i])))
			}
		}
		opts = append([]trace.SpanStartOption{trace.WithLinks(links...), trace.WithAttributes(attribute.Int("messaging.batch.message_count", len(batch)))}, opts...)
	}
	ctx, span := t.tracer.Start(ctx, t.spanName, opts...)
	defer span.End()
	if span.IsRecording() && len(batch) == 1 {
		span.SetAttributes(attribute.String("messaging.message.id", first))
	}

	began := time.Now()
	result := handle(ctx)
	t.handlerTime.Observe(time.Since(began).Seconds())
	if result.Kind != schedule.Done {
		span.SetStatus(codes.Error, wire.MakeStorable(result.Error, 1<<10))
		span.SetAttributes(attribute.String("error.type", errorTypes[result.Kind]))
	}
	if result.Abandoned {
		t.abandoned.Inc()
		t.Log.Error("handler abandoned: it must return when its context ends", "event_id", first, "events", len(batch), "error", result.Error)
	}
	return result
}

func writersContext(ctx context.Context, d *Delivery) context.Context {
	return propagation.TraceContext{}.Extract(ctx, propagation.MapCarrier(d.Headers))
}
