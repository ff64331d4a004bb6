package integration

import (
	"sync/atomic"
	"testing"
	"time"

	"github.com/tailpost/tailpost/consumerkit"
	"github.com/tailpost/tailpost/internal/ops/status"
	"github.com/tailpost/tailpost/outbox"
)

func TestAnEventsTimelineShowsARetryAndARefill(t *testing.T) {
	e := newEnv(t)
	v := e.openDashboard()
	var isFixed atomic.Bool
	e.consume(consumerkit.Config{}, failUntil(&isFixed))
	e.killEvent(e)
	e.untilLength("orders:dlq", 1)
	const retried, refilled = "It was a dead letter, until an operator retried it.", "Appended again"
	e.NotContains(v.untilShown("event?id=a", "billing dead").text(), retried)

	isFixed.Store(true)
	e.tailpost("dlq", "retry", "a")
	e.NotContains(v.untilShown("event?id=a", "billing applied", retried).text(), refilled)

	e.backdateProcessedIDs(time.Minute)
	e.do("del", "orders")
	v.untilShown("event?id=a", refilled)
}

func TestADiscardedEventShowsTheTimeOfItsDiscard(t *testing.T) {
	e := newEnv(t)
	e.startRelay()
	e.consume(consumerkit.Config{}, failUntil(new(atomic.Bool)))
	e.killEvent(e)
	before := value[time.Time](e, `SELECT clock_timestamp()`)
	e.tailpost("dlq", "discard", "a", "--yes")
	discarded := ask[status.Trace](e, "trace", "a").Groups[0]
	e.Equal(status.Discarded, discarded.State)
	e.True(discarded.At.After(before), "%v is not after %v", discarded.At, before)
}

func TestATimerIsShownByName(t *testing.T) {
	e := newEnv(t)
	v := e.openDashboard()
	e.write(outbox.Event{ID: "a", Stream: "orders", Timer: "unpaid/7", DeliverAt: time.Now().Add(time.Hour)})
	v.untilShown("events?stream=orders", "timer unpaid/7")
	v.untilShown("event?id=a", "timer unpaid/7")
}
