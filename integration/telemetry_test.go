package integration

import (
	"context"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/prometheus/client_golang/prometheus"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"go.opentelemetry.io/otel/trace"

	"github.com/tailpost/tailpost/consumerkit"
	"github.com/tailpost/tailpost/integration/internal/proxy"
	"github.com/tailpost/tailpost/internal/ops/status"
	"github.com/tailpost/tailpost/internal/wire"
	"github.com/tailpost/tailpost/outbox"
)

func (e *env) untilServed(url string, texts ...string) (body string) {
	e.Helper()
	for _, text := range texts {
		e.until(url+" says "+text, func() bool {
			_, body = e.get(url)
			return strings.Contains(body, text)
		})
	}
	return body
}

// allMetrics brings about every metric, and lists each as "name type label…".
func (e *env) allMetrics() (all []string) {
	e.do("set", "held", "a string")
	r, kit := e.startRelay(), prometheus.NewRegistry()
	e.consume(consumerkit.Config{Metrics: kit}, apply)
	e.emit("held", 1)
	e.emit("orders", 1)
	e.untilEffects(1)
	e.untilHeld("held", wire.HoldBadKey)
	families, err := prometheus.Gatherers{r.metrics, kit}.Gather()
	e.NoError(err)
	for _, family := range families {
		words := []string{family.GetName(), strings.ToLower(family.GetType().String())}
		for _, label := range family.GetMetric()[0].GetLabel() {
			words = append(words, label.GetName())
		}
		all = append(all, strings.Join(words, " "))
	}
	all = append(all, metricsOfOtherTests...)
	slices.Sort(all)
	return all
}

// metricsOfOtherTests take too much to bring about here. The tests of outages and of many databases see them.
var metricsOfOtherTests = []string{
	"tailpost_build_info gauge version",
	"tailpost_database_removed gauge database",
	"tailpost_databases_file_ok gauge",
	"tailpost_group_outage_type gauge group stream type",
}

// databaseLabel is what a relay of one database calls it.
func (e *env) databaseLabel() string {
	address, err := url.Parse(e.dbURL)
	e.NoError(err)
	return address.Host + address.Path
}

func TestMetricsShowTheFlowAndAHoldLeavesTheRelayReady(t *testing.T) {
	e := newEnv(t)
	e.do("set", "held", "a string")
	r := e.spawnRelay("a")
	e.emit("held", 2)
	e.emit("orders", 10)
	e.createGroup("orders", "billing")
	e.drain("orders", "billing", 1)
	e.read("orders", "billing", 3)

	e.untilServed(r.url+"/metrics",
		`tailpost_relay_working{database="`+e.databaseLabel()+`"} 1`,
		"tailpost_appended_events_total 10", "tailpost_relay_latency_seconds_count 10",
		`tailpost_stream_held{reason="bad_key",stream="held"} 1`, `tailpost_holds_total{reason="bad_key"} 1`,
		`tailpost_stream_backlog_events{stream="held"} 2`, `tailpost_stream_length{stream="orders"} 10`,
		`tailpost_group_lag_events{group="billing",stream="orders"} 6`, `tailpost_group_pending_events{group="billing",stream="orders"} 3`)
	e.untilStatus(r.url+"/readyz", http.StatusOK)
}

func TestMetricLabelsAreCapped(t *testing.T) {
	e := newEnv(t)
	r := e.spawnRelay("a")
	e.exec(`SELECT tailpost.emit('s' || n, '') FROM generate_series(1, 250) n`)
	metrics := e.untilServed(r.url+"/metrics", `tailpost_stream_length{stream="tailpost:other"} 150`)
	e.Equal(status.MaxStreams+1, strings.Count(metrics, "\ntailpost_stream_length{"))
}

func TestDeploymentFilesUseRealMetrics(t *testing.T) {
	e := newEnv(t)
	metrics := e.allMetrics()
	for _, path := range []string{"grafana/dashboard.json", "prometheus/alerts.yaml", "kubernetes/keda.yaml"} {
		names := regexp.MustCompile(`tailpost_\w+`).FindAllString(e.readFile("../deploy/"+path), -1)
		e.NotEmpty(names)
		for _, name := range names {
			exists := func(metric string) bool { return strings.HasPrefix(metric, strings.TrimSuffix(name, "_bucket")+" ") }
			e.True(slices.ContainsFunc(metrics, exists), "%s uses %s", path, name)
		}
	}

	global, err := prometheus.DefaultGatherer.Gather()
	e.NoError(err)
	for _, family := range global {
		e.NotContains(family.GetName(), "tailpost", "libraries register nothing globally")
	}
}

func TestLocalAlertRulesPassTheirTests(t *testing.T) {
	e := bareEnv(t)
	e.succeed(e.command("promtool", "test", "rules", "../deploy/prometheus/alerts_test.yaml"))
	_, tested, _ := strings.Cut(e.readFile("../deploy/prometheus/alerts_test.yaml"), "&keda >-\n")
	tested, _, _ = strings.Cut(tested, "        eval_time")
	e.Contains(e.readFile("../deploy/kubernetes/keda.yaml"), tested)
	rules := e.readFile("../deploy/prometheus/alerts.yaml")
	for _, alert := range regexp.MustCompile(`alert: (\w+)`).FindAllStringSubmatch(rules, -1) {
		e.Contains(rules, "docs/runbook.md#"+strings.ToLower(alert[1])+"\n")
		e.Contains(e.readFile("../docs/runbook.md"), "\n## "+alert[1]+"\n")
		e.Contains(e.readFile("../deploy/prometheus/alerts_test.yaml"), "alertname: "+alert[1])
	}
}

func TestTraceContextFlowsFromWriterToHandler(t *testing.T) {
	e := newEnv(t)
	e.startRelay()
	spans := tracetest.NewSpanRecorder()
	provider := sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(spans))
	writing, writer := provider.Tracer("shop").Start(e.ctx, "place order")
	e.NoError(e.sent.commit(writing, e, outbox.Event{Stream: "orders"}))

	inHandler := make(chan trace.SpanContext, 1)
	e.consume(consumerkit.Config{TracerProvider: provider}, func(ctx context.Context, _ pgx.Tx, _ consumerkit.Message) error {
		inHandler <- trace.SpanContextFromContext(ctx)
		return nil
	})
	e.untilAcknowledged("billing", "orders")
	handler := spans.Ended()[0]
	e.Equal(handler.SpanContext(), <-inHandler)
	e.Equal(writer.SpanContext().TraceID(), handler.SpanContext().TraceID())
	e.Equal(writer.SpanContext().SpanID(), handler.Parent().SpanID())
}

func TestUnknownLagIsLeftOutRatherThanZero(t *testing.T) {
	e, network := newEnv(t).viaRedisProxy()
	e.tailpost("group", "create", "orders", "billing")
	url := e.spawnRelay("relay").url
	e.until("the status is read", func() bool { return e.scrape(url, "tailpost_status_up") == 1 })

	network.Set(proxy.Cut)
	e.until("the status is not read", func() bool { return e.scrape(url, "tailpost_status_up") == 0 })
	_, metrics := e.get(url + "/metrics")
	e.Contains(metrics, "tailpost_stream_backlog_events")
	e.NotContains(metrics, "tailpost_group_lag")
}
