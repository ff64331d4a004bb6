package integration

import (
	"context"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/tailpost/tailpost/consumerkit"
	"github.com/tailpost/tailpost/internal/support/lineage"
	"github.com/tailpost/tailpost/internal/wire"
	"github.com/tailpost/tailpost/outbox"
)

// In these tests a handler that changes timers runs again. Each key has one timer, whose payload is its cause's id.

const pendingTimersSQL = `SELECT timer || '=' || convert_from(payload, 'UTF8') FROM tailpost.delayed ORDER BY timer`

func reminder(key, cause string, delay time.Duration) outbox.Event {
	return outbox.Event{Stream: "reminders", Timer: key, Payload: []byte(cause), DeliverAt: time.Now().Add(delay)}
}

// changeTimer does what the event's type says. It records a cancellation's answer as the effect's worker.
func changeTimer(ctx context.Context, tx pgx.Tx, m consumerkit.Message) (err error) {
	var inTime bool
	switch m.Type {
	case "set":
		err = outbox.Write(ctx, tx, reminder(m.Key, m.ID, time.Hour))
	case "fire":
		err = outbox.Write(ctx, tx, reminder(m.Key, m.ID, 0))
	case "cancel":
		inTime, err = outbox.CancelTimer(ctx, tx, "reminders", m.Key)
	}
	if err != nil {
		return err
	}
	_, err = tx.Exec(ctx, insertEffect, m.ID, m.Key, m.Attempt, strconv.FormatBool(inTime))
	return err
}

// orderChanges writes an order of each type. Their ids are the key and a number.
func (e *env) orderChanges(key string, types ...string) {
	for i, eventType := range types {
		e.write(outbox.Event{Stream: "orders", ID: key + strconv.Itoa(i+1), Key: key, Type: eventType})
	}
}

func (e *env) handleOrdersAndStop(handle consumerkit.Handler) {
	e.Helper()
	stop := e.consume(consumerkit.Config{}, handle)
	e.wantApplied("orders")
	e.untilAcknowledged("billing", "orders")
	stop()
}

func (e *env) purgeAndReplay() {
	e.Helper()
	e.tailpost(withYes(purgeBilling)...)
	e.exec(`TRUNCATE effects`)
	e.tailpost("replay", "orders", "--group", "billing", "--yes")
}

func TestPurgedGroupThatIsReplayedLeavesTimersAsTheyAre(t *testing.T) {
	e := newEnv(t)
	e.startRelay()
	e.orderChanges("fired", "set", "fire")
	e.orderChanges("moved", "set")
	e.orderChanges("withdrawn", "set")
	e.orderChanges("renewed", "set", "cancel", "set")
	e.orderChanges("reused", "set", "cancel")
	e.handleOrdersAndStop(changeTimer)
	e.untilLength("reminders", 1)
	e.write(reminder("moved", "elsewhere", time.Hour), reminder("reused", "elsewhere", time.Hour))
	e.exec(`SELECT tailpost.cancel_timer('reminders', 'withdrawn')`)

	e.purgeAndReplay()
	e.handleOrdersAndStop(changeTimer)
	e.Equal([]string{"moved=elsewhere", "renewed=renewed3", "reused=elsewhere"}, column[string](e, pendingTimersSQL))
	e.Equal(1, e.count(`tailpost.outbox WHERE stream = 'reminders'`))
	e.ElementsMatch([]string{"renewed2", "reused2"}, column[string](e, `SELECT event_id FROM effects WHERE worker = 'true'`),
		"a cancellation answers as it did the first time")
}

func TestRerunThatChangesATimerAnewMakesTheLaterChangesAgain(t *testing.T) {
	e := newEnv(t)
	e.startRelay()
	e.orderChanges("cancelled", "overlooked", "cancel")
	e.orderChanges("fired", "overlooked", "fire")
	e.orderChanges("replaced", "overlooked", "set")
	e.handleOrdersAndStop(changeTimer)
	e.untilLength("reminders", 1)

	e.purgeAndReplay()
	e.handleOrdersAndStop(func(ctx context.Context, tx pgx.Tx, m consumerkit.Message) error {
		if m.Type == "overlooked" {
			m.Type = "set"
		}
		return changeTimer(ctx, tx, m)
	})
	e.Equal([]string{"replaced=replaced2"}, column[string](e, pendingTimersSQL))
	e.Equal(1, e.count(`tailpost.outbox WHERE stream = 'reminders'`))
}

func TestRerunThatSetsATimerAnewRepeatsItsCancellationFromAnotherStream(t *testing.T) {
	e := newEnv(t)
	e.startRelay()
	e.orderChanges("key", "overlooked")
	e.write(outbox.Event{Stream: "payments", Key: "key", Type: "cancel"})
	handleBoth := func(handleOrder consumerkit.Handler) {
		stop := e.consume(consumerkit.Config{}, handleOrder)
		e.untilEffects(1)
		stop()
		stop = e.consume(consumerkit.Config{Stream: "payments"}, changeTimer)
		e.untilEffects(2)
		stop()
	}
	handleBoth(changeTimer)

	e.tailpost("group", "drop", "payments", "billing", "--purge", "--yes")
	e.purgeAndReplay()
	e.tailpost("replay", "payments", "--group", "billing", "--yes")
	handleBoth(func(ctx context.Context, tx pgx.Tx, m consumerkit.Message) error {
		m.Type = "set"
		return changeTimer(ctx, tx, m)
	})
	e.Empty(column[string](e, pendingTimersSQL))
}

func TestTimerChangeIsRecordedThroughAFunctionWithItsOwnersRights(t *testing.T) {
	e := newEnv(t)
	roles := e.grant("../deploy")
	e.exec(`CREATE FUNCTION forget() RETURNS boolean LANGUAGE sql SECURITY DEFINER RETURN tailpost.cancel_timer('reminders', 'key')`)
	cause := lineage.Subscription{Tally: &lineage.Tally{}}.CauseOf(wire.Event{ID: "order"})
	forgetAs := func(role *env) {
		tx := role.begin()
		e.execIn(tx, `SELECT set_config('tailpost.cause', $1, true), forget()`, cause.Setting())
		e.NoError(tx.Commit(e.ctx))
	}

	forgetAs(roles.viewer)
	e.Zero(e.count(`tailpost.timer_changes`), "a role that may only read records nothing")
	forgetAs(roles.consumer)
	e.Equal(1, e.count(`tailpost.timer_changes`))
}

func TestRerunSkipsATimerThatHasFiredThoughAPolicyHidesIt(t *testing.T) {
	e := newEnv(t)
	producer := e.grant("../deploy").producer
	e.hideRows("outbox", "false")
	cause := lineage.Subscription{Tally: &lineage.Tally{}}.CauseOf(wire.Event{ID: "order"})
	handle := func() {
		tx := producer.begin()
		e.execIn(tx, `SELECT set_config('tailpost.cause', $1, true)`, cause.Setting())
		e.NoError(outbox.Write(e.ctx, tx, reminder("key", "order", 0)))
		e.NoError(tx.Commit(e.ctx))
	}
	handle()
	e.exec(`SELECT tailpost.promote('-infinity', 0)`)
	e.write(reminder("key", "elsewhere", time.Hour))

	handle()
	e.exec(`SELECT tailpost.clean('0')`)
	e.Zero(e.count(`tailpost.timer_changes`))
	handle()
	e.Equal([]string{"key=elsewhere"}, column[string](e, pendingTimersSQL))
	e.Equal(1, e.count(`tailpost.outbox`))
}

func TestSharedHandlerThatFirstCancelsATimerLateHasThatRecorded(t *testing.T) {
	const quietOrders = 1200 // more than the calls after which a handler is taken to write nothing
	e := newEnv(t)
	e.write(reminder("key", "elsewhere", time.Hour))
	e.emit("orders", quietOrders)
	e.startRelay()
	var calls atomic.Int64
	e.consume(consumerkit.Config{EventsPerTx: 64}, func(ctx context.Context, tx pgx.Tx, m consumerkit.Message) error {
		if calls.Add(1) > quietOrders {
			m.Type = "cancel"
			m.Key = "key"
		}
		return changeTimer(ctx, tx, m)
	})
	e.untilEffects(quietOrders)
	e.emit("orders", 64)
	e.untilEffects(quietOrders + 64)
	e.Equal(64, e.count(`tailpost.timer_changes`))
}
