package integration

import (
	"fmt"
	"slices"
	"strings"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/redis/go-redis/v9"

	"github.com/tailpost/tailpost/internal/source/catalog"
	"github.com/tailpost/tailpost/relay"
)

// An embedded relay runs in the test's process.
type embedded struct {
	*relay.Relay
	stop    func()
	metrics *prometheus.Registry
}

func (e *env) startRelay() embedded { return e.startRelayWith(relay.Config{}) }

func (e *env) startRelayWith(cfg relay.Config) embedded {
	metrics := prometheus.NewRegistry()
	cfg.DB, cfg.Redis, cfg.Logger, cfg.Metrics = e.pool(e.dbURL), e.redis, e.log.logger(), metrics
	cfg.Timings = new(e.timings)
	r, err := relay.New(cfg)
	e.NoError(err)
	return embedded{r, e.background(r.Run), metrics}
}

// metric adds up the series of a counter or gauge that have all the given label values.
func (e *env) metric(from prometheus.Gatherer, name string, labels ...string) (sum int) {
	e.Helper()
	families, err := from.Gather()
	e.NoError(err)
	e.Contains("\n"+e.readFile("testdata/metrics.golden"), "\n"+name+" ", "a mistyped metric would read as zero")
	for _, family := range families {
		for _, m := range family.GetMetric() {
			missing := slices.Clone(labels)
			for _, label := range m.GetLabel() {
				missing = slices.DeleteFunc(missing, func(value string) bool { return value == label.GetValue() })
			}
			if family.GetName() == name && len(missing) == 0 {
				sum += int(m.GetCounter().GetValue() + m.GetGauge().GetValue())
			}
		}
	}
	return sum
}

func (e *env) set(stream string, settings relay.StreamSettings) {
	e.Helper()
	e.NoError(relay.SetStream(e.ctx, e.db, stream, settings))
}

func (e *env) untilWorking(name string) {
	e.Helper()
	e.until("relay "+name+" works", func() bool {
		worker, _ := catalog.Worker(e.ctx, e.db)
		return worker == name
	})
}

// createGroup creates a group as any Redis client would, and waits until a relay has recorded it.
func (e *env) createGroup(stream, group string) {
	e.Helper()
	if err := e.redis.XGroupCreateMkStream(e.ctx, stream, group, "0").Err(); !redis.HasErrorPrefix(err, "BUSYGROUP") {
		e.NoError(err)
	}
	e.until("Redis notes that the group is recorded", func() bool {
		source := e.sourceID()
		return strings.Contains(fmt.Sprint(e.redis.XInfoConsumers(e.ctx, stream, "tailpost:"+source).Val()), "group:"+group)
	})
}

// declareGroup is createGroup for a stream that has had no event yet.
func (e *env) declareGroup(stream, group string) {
	e.Helper()
	e.exec(`SELECT tailpost.set_stream($1)`, stream)
	e.createGroup(stream, group)
}

// untilSwept waits until the relay has looked after every stream since the call: it trims a
// stream that nothing else uses, twice over.
func (e *env) untilSwept() {
	e.Helper()
	const clock = "~clock"
	e.exec(`SELECT tailpost.set_stream($1, keep => '0')`, clock)
	e.redis.XGroupCreateMkStream(e.ctx, clock, "reader", "0") // it may exist
	for range 2 {
		e.emit(clock, 1)
		e.drain(clock, "reader", 1)
		e.until("the relay trims", func() bool { return e.length(clock) == 0 })
	}
}
