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

// An outcomeLabel is a value of the label "outcome", which says what became of one delivery of an event.
type outcomeLabel string

const (
	applied     outcomeLabel = "applied"
	duplicate   outcomeLabel = "duplicate"
	retried     outcomeLabel = "retried"
	dead        outcomeLabel = "dead"
	trimmed     outcomeLabel = "trimmed"
	parked      outcomeLabel = "parked"
	unavailable outcomeLabel = "unavailable"
	contended   outcomeLabel = "contended"
	skipped     outcomeLabel = "skipped"
)

var outcomeLabels = []outcomeLabel{applied, duplicate, retried, dead, trimmed, parked, unavailable, contended, skipped}

// Each outcome may log a burst of lines, and then one a second. The counters miss nothing.
const (
	logLinesPerSecond = 1
	logLineBurst      = 20
)

// Telemetry has one stream's log, metrics and spans.
type Telemetry struct {
	Log       *slog.Logger
	logLimits map[outcomeLabel]*rate.Limiter

	deliveries     map[outcomeLabel]prometheus.Counter
	handlerSeconds prometheus.Observer
	abandonedCalls prometheus.Counter

	tracer      trace.Tracer
	spanName    string
	spanOptions []trace.SpanStartOption
}

// NewTelemetry registers the metrics, unless the registerer is nil.
func NewTelemetry(
	stream, group string, log *slog.Logger, metrics prometheus.Registerer, tracing trace.TracerProvider,
) (*Telemetry, error) {
	set := &metric.Set{Registerer: metrics}
	deliveries := metric.Add(set, prometheus.NewCounterVec(prometheus.CounterOpts{
		Name: "tailpost_consumer_events_total",
		Help: "Deliveries of events, by what became of them.",
	}, []string{"stream", "group", "outcome"}))
	handlerSeconds := metric.Add(set, prometheus.NewHistogramVec(prometheus.HistogramOpts{
		Name:    "tailpost_consumer_handler_seconds",
		Help:    "Time spent in each call of the handler.",
		Buckets: []float64{.001, .005, .025, .1, .5, 2.5, 10, 30},
	}, []string{"stream", "group"}))
	abandonedCalls := metric.Add(set, prometheus.NewCounterVec(prometheus.CounterOpts{
		Name: "tailpost_consumer_abandoned_handlers_total",
		Help: "Calls of the handler that did not return when their context ended.",
	}, []string{"stream", "group"}))

	t := &Telemetry{
		Log:            log.With("stream", stream, "group", group),
		logLimits:      map[outcomeLabel]*rate.Limiter{},
		deliveries:     map[outcomeLabel]prometheus.Counter{},
		handlerSeconds: handlerSeconds.WithLabelValues(stream, group),
		abandonedCalls: abandonedCalls.WithLabelValues(stream, group),
		tracer:         tracing.Tracer("github.com/tailpost/tailpost/consumerkit"),
		spanName:       "process " + stream,
		spanOptions: []trace.SpanStartOption{
			trace.WithSpanKind(trace.SpanKindConsumer),
			trace.WithAttributes(
				attribute.String("messaging.system", "redis"),
				attribute.String("messaging.operation.name", "process"),
				attribute.String("messaging.operation.type", "process"),
				attribute.String("messaging.destination.name", stream),
				attribute.String("messaging.consumer.group.name", group),
			),
		},
	}
	for _, label := range outcomeLabels {
		t.deliveries[label] = deliveries.WithLabelValues(stream, group, string(label))
		t.logLimits[label] = rate.NewLimiter(logLinesPerSecond, logLineBurst)
	}
	return t, set.Err
}

func (t *Telemetry) count(label outcomeLabel) { t.deliveries[label].Inc() }

// countAndLog counts a delivery, and logs it unless too many with that outcome have just been logged.
func (t *Telemetry) countAndLog(label outcomeLabel, level slog.Level, message string, attrs ...slog.Attr) {
	t.count(label)
	mayLog := t.logLimits[label].Allow()
	if mayLog {
		t.Log.LogAttrs(context.Background(), level, message, attrs...)
	}
}

// reportOutcome reports what a job did with an item. A failure is reported later, once it is known what it costs.
func (t *Telemetry) reportOutcome(action schedule.Action, item *store.Item, outcome schedule.Outcome) {
	id := slog.String("event_id", item.Decoded.ID)
	switch outcome.Kind {
	case schedule.Done:
		switch {
		case action == schedule.Handle:
			t.count(applied)
		case action == schedule.Park && item.Tries.Due.IsZero():
			t.count(parked) // it has only joined the queue of a key that was logged before
		case action == schedule.Park && !item.Tries.OutageSince.IsZero():
			t.countAndLog(parked, slog.LevelInfo, "event is parked with its key until the outage ends", id)
		case action == schedule.Park:
			t.countAndLog(parked, slog.LevelInfo, "event is parked with its key: see `tailpost parked list`",
				id, slog.Time("due", item.Tries.Due))
		}
	case schedule.Duplicate:
		t.count(duplicate)
	case schedule.Busy:
		t.countAndLog(contended, slog.LevelWarn, "another transaction has the event or its key; waiting for it to end", id)
	case schedule.Conflict:
		t.count(contended)
	default:
	}
}

func (t *Telemetry) reportRetry(eventID string, tries wire.Tries) {
	wait := max(time.Until(tries.Due), 0).Round(time.Millisecond)
	t.countAndLog(retried, slog.LevelWarn, "handler failed; its key waits for the next attempt",
		slog.String("event_id", eventID),
		slog.Int("attempt", tries.Failures),
		slog.Duration("wait", wait),
		slog.String("error", tries.Error))
}

func (t *Telemetry) reportFreeTry(event wire.Event, tries wire.Tries) {
	t.countAndLog(unavailable, slog.LevelWarn, "handler failed, but the event may not be at fault; no attempt is used",
		slog.String("event_id", event.ID),
		slog.String("type", event.Type),
		slog.String("error", tries.Error))
}

func (t *Telemetry) reportDead(letter deadletter.Letter) {
	t.countAndLog(dead, slog.LevelError, "event is a dead letter: see `tailpost dlq list`",
		slog.String("event_id", letter.EventID),
		slog.Int("attempts", letter.Attempts),
		slog.String("error", letter.Error))
}

func (t *Telemetry) reportTrimmed(key string, id wire.EntryID) {
	t.countAndLog(trimmed, slog.LevelError,
		"a pending entry was trimmed before it was handled: `tailpost replay` can send it again",
		slog.String("key", key),
		slog.String("entry_id", id.String()))
}

// errorTypes are the values of a span's attribute error.type.
var errorTypes = map[handler.Status]string{
	handler.Failed:             "failed",
	handler.FailedPermanently:  "permanent",
	handler.Conflicted:         "contended",
	handler.ServiceUnavailable: "unavailable",
}

// observe makes a call of the handler in a span, and times it.
func (t *Telemetry) observe(ctx context.Context, batch []Delivery, call func(context.Context) handler.Result) handler.Result {
	firstID := batch[0].ID
	ctx, span := t.startSpan(ctx, batch)
	defer span.End()

	began := time.Now()
	result := call(ctx)
	t.handlerSeconds.Observe(time.Since(began).Seconds())

	if result.Status != handler.Succeeded {
		const maxDescription = 1 << 10
		span.SetStatus(codes.Error, wire.MakeStorable(result.Error, maxDescription))
		span.SetAttributes(attribute.String("error.type", errorTypes[result.Status]))
	}
	if result.Abandoned {
		t.abandonedCalls.Inc()
		t.Log.Error("handler abandoned: it must return when its context ends",
			"event_id", firstID, "events", len(batch), "error", result.Error)
	}
	return result
}

// startSpan makes one event's span a child of the span that wrote the event. A span can have only
// one parent, so that of several events has a link to each writer's span instead.
func (t *Telemetry) startSpan(ctx context.Context, batch []Delivery) (context.Context, trace.Span) {
	if len(batch) == 1 {
		ctx, span := t.tracer.Start(withWritersSpan(ctx, &batch[0]), t.spanName, t.spanOptions...)
		if span.IsRecording() {
			span.SetAttributes(attribute.String("messaging.message.id", batch[0].ID))
		}
		return ctx, span
	}

	var links []trace.Link
	for i := range batch {
		if batch[i].Headers["traceparent"] != "" {
			links = append(links, trace.LinkFromContext(withWritersSpan(ctx, &batch[i])))
		}
	}
	options := []trace.SpanStartOption{
		trace.WithLinks(links...),
		trace.WithAttributes(attribute.Int("messaging.batch.message_count", len(batch))),
	}
	options = append(options, t.spanOptions...)
	return t.tracer.Start(ctx, t.spanName, options...)
}

func withWritersSpan(ctx context.Context, delivery *Delivery) context.Context {
	return propagation.TraceContext{}.Extract(ctx, propagation.MapCarrier(delivery.Headers))
}
