package integration

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/tailpost/tailpost/consumerkit"
	"github.com/tailpost/tailpost/internal/ops/status"
	"github.com/tailpost/tailpost/internal/ops/status/cure"
	"github.com/tailpost/tailpost/internal/support/pause"
	"github.com/tailpost/tailpost/internal/wire"
	"github.com/tailpost/tailpost/outbox"
)

// inEitherDatabase runs a test with consumers that share the outbox's database, and with some that have their own.
func inEitherDatabase(t *testing.T, test func(e, consumer *env)) {
	t.Parallel()
	t.Run("shared database", func(t *testing.T) {
		e := newEnv(t)
		test(e, e)
	})
	t.Run("own database", func(t *testing.T) {
		e := newEnv(t)
		test(e, e.withNewDatabase())
	})
}

// failUntil returns a handler that fails for good on the type "dead", and otherwise for an hour, until it is fixed.
func failUntil(isFixed *atomic.Bool) consumerkit.Handler {
	return func(ctx context.Context, tx pgx.Tx, m consumerkit.Message) error {
		switch {
		case isFixed.Load():
			return apply(ctx, tx, m)
		case m.Type == "dead":
			return consumerkit.Permanent(errors.New("no such customer"))
		}
		return consumerkit.RetryAfter(time.Hour, errors.New("the tax service is slow"))
	}
}

func TestTheCuresForDeadAndParkedEventsWork(t *testing.T) {
	inEitherDatabase(t, func(e, consumer *env) {
		e.startRelay()
		var isFixed atomic.Bool
		consumer.consume(consumerkit.Config{}, failUntil(&isFixed))
		e.write(outbox.Event{Stream: "orders", Type: "dead"}, outbox.Event{Stream: "orders"})

		var given []*env
		if consumer != e {
			outOfReach := cure.Store{Name: billingOfOrders, IsOutOfReach: true}
			e.Contains(e.awaitCure(cure.RetryLetters(outOfReach)).text, "TAILPOST_CONSUMER_DATABASE_URL")
			e.awaitCure(cure.RetryParked(outOfReach))
			given = []*env{consumer}
		}
		store := cure.Store{Name: billingOfOrders}
		dead := e.untilCure(cure.RetryLetters(store), given...)
		parked := e.untilCure(cure.RetryParked(store), given...)
		e.Contains(dead.run("dlq list"), "no such customer")
		e.Contains(parked.run("parked list"), "the tax service is slow")
		isFixed.Store(true)
		dead.run("dlq retry")
		parked.run("parked retry")
		consumer.untilEffects(2)
		dead.untilGone()
		parked.untilGone()
	})
}

func TestEventsThatAreParkedBehindADeadLetterGetTheLettersCure(t *testing.T) {
	e := newEnv(t)
	e.startRelay()
	e.consume(consumerkit.Config{}, failUntil(new(atomic.Bool)))
	e.write(outbox.Event{Stream: "orders", Key: "ada", Type: "dead"}, outbox.Event{Stream: "orders", Key: "ada"})
	e.untilGroup("an event is held", func(g *status.Group) bool { return g.HeldEvents == 1 })
	e.Equal(cure.RetryLetters(cure.Store{Name: billingOfOrders}), e.finding("parked", status.Warning).Cure)
}

func TestTheCuresForAGroupWithNoConsumerWork(t *testing.T) {
	e := newEnv(t)
	e.startRelay()
	e.declareGroup("orders", "billing")
	e.emit("orders", 1)

	c := e.untilCure(cure.PlaceGroup(billingOfOrders))
	c.run("group create")
	c.untilGone()

	c = e.untilCure(cure.StartOrDrop(billingOfOrders))
	c.run("group drop")
	c.untilGone()

	e.declareGroup("invoices", "billing")
	e.emit("invoices", 1)
	c = e.untilCure(cure.MakeGroupReport())
	e.consume(consumerkit.Config{Stream: "invoices"}, apply)
	c.untilGone()
}

func TestTheCuresForAPauseWork(t *testing.T) {
	e := newEnv(t)
	e.startRelay()
	e.declareGroup("orders", "billing")
	e.tailpost("group", "pause", "orders", "billing")
	stopClient := e.background(func(ctx context.Context) error {
		for pause.For(ctx, 100*time.Millisecond) {
			e.redis.Do(ctx, "xreadgroup", "group", "billing", "node-1", "streams", "orders", "0")
		}
		return nil
	})
	c := e.untilCure(cure.ReplaceClient())
	stopClient()
	c.untilGone()

	e.consume(consumerkit.Config{}, apply)
	e.emit("orders", 1)
	c = e.untilCure(cure.Resume(billingOfOrders))
	c.run("group resume")
	e.untilEffects(1)
}

func TestTheCureForAnOutageWorks(t *testing.T) {
	e := newEnv(t)
	e.startRelay()
	var isBack atomic.Bool
	e.consume(consumerkit.Config{}, func(ctx context.Context, tx pgx.Tx, m consumerkit.Message) error {
		if !isBack.Load() {
			return consumerkit.Unavailable(errDown)
		}
		return apply(ctx, tx, m)
	})
	e.emit("orders", 16)
	c := e.untilCure(cure.RestoreService())
	isBack.Store(true)
	c.untilGone()
	e.wantApplied("orders")
}

func TestTheCureForAConsumerThatCannotWorkWorks(t *testing.T) {
	e := newEnv(t).tuned(quickly).tuned(func(v *wire.Timings) { v.MaxAbandoned = 2 })
	e.startRelay()
	g := newGate()
	e.consume(consumerkit.Config{HandlerTimeout: time.Second}, e.hanging(g))
	e.write(hangs(2)...)
	c := e.untilCure(cure.FixConsumer())
	close(g.open)
	c.untilGone()
}

func TestTheCuresForAGroupsDatabaseWork(t *testing.T) {
	e := newEnv(t)
	billing := e.withNewDatabase()
	e.startRelay()
	stop := billing.consume(consumerkit.Config{}, apply)
	e.emit("orders", 1)
	billing.untilEffects(1)

	c := e.untilCure(cure.CheckConsumerDatabase(), e.withDatabase("postgres://"+e.freeAddress()+"/billing"))
	c.untilGoneAt(e, billing)

	c = e.untilCure(cure.GiveURL("--consumer-database-url", billing.sourceID()))
	c.untilGoneAt(e, billing)
	stop()
	c.run("source retire")
	c.untilGone()
}
