package integration

import (
	"context"
	"errors"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/tailpost/tailpost/consumerkit"
	"github.com/tailpost/tailpost/internal/ops/status"
	"github.com/tailpost/tailpost/outbox"
)

var errDown = errors.New("503 from the bank")

// A service is down for the keys with a prefix, until it is up.
type service struct {
	prefix  string
	up      atomic.Bool
	refused atomic.Int64
}

func (s *service) handle(ctx context.Context, tx pgx.Tx, m consumerkit.Message) error {
	if !s.up.Load() && strings.HasPrefix(m.Key, s.prefix) {
		s.refused.Add(1)
		return consumerkit.Unavailable(errDown)
	}
	return apply(ctx, tx, m)
}

func TestOutageUsesNoAttemptAndLosesNoOrder(t *testing.T) {
	e := newEnv(t).tuned(quickly)
	relay := e.startRelay()
	var bank service
	c, err := consumerkit.New(e.config(consumerkit.Config{MaxAttempts: 1}), bank.handle)
	e.run(c, err)
	e.emit("orders", 201)
	e.untilLogged(atWarn("error", errDown.Error()))
	e.trouble("has been in an outage", errDown.Error())
	e.until("a gauge shows it", func() bool { return e.metric(relay.metrics, "tailpost_group_outage_seconds") > 0 })
	e.until("it has probed for long", func() bool { return bank.refused.Load() > 20 })
	e.NoError(c.Ready())
	e.untilParked(201)
	e.untilAcknowledged("billing", "orders")

	e.do("flushall")
	e.emit("orders", 20)
	seen := bank.refused.Load()
	e.until("it has probed again", func() bool { return bank.refused.Load() > seen+3 })
	bank.up.Store(true)
	e.wantApplied("orders")
	e.Equal([]int{1}, column[int](e, `SELECT DISTINCT attempt FROM effects`))
	e.untilLogged(atInfo("group", "billing", "after", anyValue)) // how long the outage lasted
	e.untilWell()
}

func TestOutageWaitsAsLongAsTheHandlerAsks(t *testing.T) {
	e := newEnv(t).tuned(quickly)
	for i := range 20 {
		e.inject(strconv.Itoa(i), strconv.Itoa(i))
	}
	var calls atomic.Int64
	e.consume(consumerkit.Config{Concurrency: 1}, func(context.Context, pgx.Tx, consumerkit.Message) error {
		calls.Add(1)
		return consumerkit.Unavailable(consumerkit.RetryAfter(time.Hour, errDown))
	})
	e.tailpost("group", "create", "orders", "billing")
	e.untilGroup("the outage has been reported for a while", func(g *status.Group) bool {
		return !g.Outage.Since.IsZero() && time.Since(g.Outage.Since) > time.Second
	})
	e.EqualValues(1, calls.Load())
}

func TestBrokenTenantIsParkedAndStopsNoOther(t *testing.T) {
	e := newEnv(t).tuned(quickly)
	for i := range 30 {
		e.write(outbox.Event{Stream: "orders", Key: "tenant" + strconv.Itoa(i%10)})
	}
	e.emit("orders", 100)
	e.startRelay()
	tenant := service{prefix: "tenant"}
	e.consume(consumerkit.Config{MaxAttempts: 1}, tenant.handle)
	e.untilEffects(100)
	stop := e.load("orders")
	e.untilParked(30)
	e.until("they are tried for ever", func() bool { return e.waiters()[0].Unavailable > 6 })
	e.untilWell()
	stop()
	e.untilAcknowledged("billing", "orders")
	tenant.up.Store(true)
	e.wantApplied("orders")
}
