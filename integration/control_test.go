package integration

import (
	"context"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/tailpost/tailpost/consumerkit"
	"github.com/tailpost/tailpost/internal/ops/status"
	"github.com/tailpost/tailpost/relay"
)

// untilIdle waits until the group's consumers have had time to read, were they going to.
func (e *env) untilIdle(lag int64) {
	e.Helper()
	e.untilGroup("a consumer reports", func(g *status.Group) bool { return g.Lag == lag && len(g.Members) > 0 && g.Consumers > 0 })
	e.untilSwept()
}

func TestPauseSurvivesRestartsAndLosses(t *testing.T) {
	e := newEnv(t)
	e.set("orders", relay.StreamSettings{Shards: 2})
	r := e.startRelay()
	stop := e.consume(consumerkit.Config{}, apply)
	e.emit("orders", 10)
	e.untilEffects(10)
	e.Contains(e.try("group", "pause", "orders", "biling").errors, `no group "biling"`)
	e.tailpost("group", "pause", "orders", "billing")
	e.emit("orders", 10)
	e.untilIdle(10)
	e.untilRows(pausesThatConsumersSaw, 1)
	e.Contains(e.tailpost("group", "list"), "paused")
	e.Contains(e.finding("controls", status.Warning).Cure, "tailpost group resume orders billing")

	// A consumer that has never heard of the pause learns of it before any entry.
	stop()
	e.forgetSeenControls()
	e.do("flushall")
	stop = e.consume(consumerkit.Config{}, apply)
	e.untilIdle(20)
	e.untilRows(pausesThatConsumersSaw, 1)

	// One that has, keeps it when Redis does not.
	stop()
	r.stop()
	for _, key := range e.keys("*:control:*") {
		e.do("del", key)
	}
	e.consume(consumerkit.Config{}, apply)
	e.until("it holds the shards", func() bool { return len(e.keys("*:owners:*")) == 2 })
	e.untilGroup("it reports", func(g *status.Group) bool { return len(g.Members) > 0 })
	e.Len(e.effects(), 10)

	e.tailpost("group", "resume", "orders", "billing")
	e.wantApplied("orders")
}

func TestDroppedGroupTakesItsPauseAlong(t *testing.T) {
	e := newEnv(t)
	e.startRelay()
	e.tailpost("group", "create", "orders", "billing")
	e.tailpost("group", "pause", "orders", "billing")
	stop := e.consume(consumerkit.Config{}, apply)
	e.untilRows(pausesThatConsumersSaw, 1)
	stop()
	e.tailpost("group", "drop", "--yes", "orders", "billing")
	e.consume(consumerkit.Config{}, apply)
	e.emit("orders", 1)
	e.wantApplied("orders")
}

func TestPauseThatAnotherClientIgnoresIsNotInForce(t *testing.T) {
	e := newEnv(t)
	e.startRelay()
	e.emit("orders", 1)
	e.createGroup("orders", "billing")
	e.background(func(ctx context.Context) error {
		for tick := time.Tick(100 * time.Millisecond); ctx.Err() == nil; <-tick {
			e.redis.Do(ctx, "xreadgroup", "group", "billing", "node-1", "streams", "orders", "0")
		}
		return nil
	})
	e.untilGroup("it is heard from", func(g *status.Group) bool { return g.Consumers == 1 })
	o := e.try("group", "pause", "orders", "billing")
	e.Equal(1, o.code)
	e.Contains(o.errors, `not in force: consumer "node-1"`)
	e.trouble("not in force")
}

func TestConsumerThatHasJustGoneIsNotTakenForOneThatIgnoresAPause(t *testing.T) {
	e := newEnv(t)
	e.startRelay()
	e.wantStream("orders")
	e.createGroup("orders", "billing")
	e.read("orders", "billing", 1)
	e.tailpost("group", "pause", "orders", "billing")
}

func TestGroupFromNowNeverGetsAnEarlierEvent(t *testing.T) {
	e := newEnv(t)
	e.startRelay()
	e.emit("orders", 10)
	e.untilLength("orders", 10)
	e.Contains(e.try("group", "create", "orders", "billing", "--from", "soon").errors, `--from is "soon"`)
	e.tailpost("group", "create", "orders", "billing", "--from", "now")
	e.do("flushall")
	e.emit("orders", 10)
	e.consume(consumerkit.Config{Concurrency: 1}, apply)
	e.untilEffects(10)
	e.do("flushall")
	e.emit("orders", 1)
	e.untilEffects(11)
	e.untilAcknowledged("billing", "orders")
	e.ElementsMatch(e.sent.ids("orders")[10:], e.effects())
}

func TestRateLimitIsTheWholeGroups(t *testing.T) {
	const rate, events = 100, 300
	e := newEnv(t)
	e.set("orders", relay.StreamSettings{Shards: 3})
	e.startRelay()
	var mu sync.Mutex
	var starts []time.Time
	for _, name := range []string{"a", "b", "c"} {
		e.consume(consumerkit.Config{Name: name, RateLimit: rate}, func(ctx context.Context, tx pgx.Tx, m consumerkit.Message) error {
			mu.Lock()
			starts = append(starts, time.Now())
			mu.Unlock()
			return apply(ctx, tx, m)
		})
	}
	e.untilShared(3, 3)
	began := time.Now()
	e.emit("orders", events)
	e.wantApplied("orders")
	mu.Lock()
	defer mu.Unlock()
	// A busy machine can only make them later.
	slices.SortFunc(starts, time.Time.Compare)
	for n, start := range starts {
		e.LessOrEqual(float64(n), start.Sub(began).Seconds()*rate+rate/10)
	}
}

func TestGroupWithItsOwnDatabaseReportsWhatItHasStored(t *testing.T) {
	e := newEnv(t)
	r := e.startRelay()
	e.tailpost("group", "create", "orders", "billing")
	unknown := e.untilGroup("status has the group", func(*status.Group) bool { return true })
	e.Equal(status.Figures{status.ParkedSize, status.Due, status.HeldKeys, status.HeldEvents, status.DeadLetters}, unknown.Unknown)
	e.Regexp(`billing .* \? +\? +\?`, e.tailpost("group", "list", "orders"))
	families, err := r.metrics.Gather()
	e.NoError(err)
	for _, family := range families {
		e.NotEqual("tailpost_group_dead_letters", family.GetName())
	}

	own := e.withNewDatabase()
	var d defect
	stop := own.consume(consumerkit.Config{MaxAttempts: 1}, d.handle)
	e.account("k", "a", "b", "c")
	g := e.untilGroup("it has reported", func(g *status.Group) bool { return g.Parked == 2 })
	e.Equal([]int64{1, 1, 0}, []int64{g.DeadLetters, g.HeldKeys, g.Due})
	e.Equal("a no such customer", g.Oldest.EventID+" "+g.Oldest.Error)
	e.Empty(g.Unknown)
	e.trouble("1 dead letter(s), which hold 1 key(s)")
	e.until("the gauges have it", func() bool { return e.metric(r.metrics, "tailpost_group_parked_events") == 2 })
	e.Equal(1, e.metric(r.metrics, "tailpost_group_dead_letters"))
	e.Equal(1, e.metric(r.metrics, "tailpost_group_held_keys"))

	// With its database, the count needs no consumer.
	stop()
	e.tailpost("dlq", "discard", "--yes", "a", "--consumer-database-url", own.dbURL)
	g = ask[status.Status](e, "status", "--consumer-database-url", own.dbURL).Stream("orders").Group("billing")
	e.Equal([]int64{0, 0, 2}, []int64{g.DeadLetters, g.HeldKeys, g.Due})
}
