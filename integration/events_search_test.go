package integration

import (
	"fmt"
	"testing"

	"github.com/tailpost/tailpost/consumerkit"
	"github.com/tailpost/tailpost/internal/ops/status"
	"github.com/tailpost/tailpost/internal/redisrun"
	"github.com/tailpost/tailpost/outbox"
)

func TestSearchTracesItsEventsTogether(t *testing.T) {
	const events = 200
	e := newEnv(t)
	e.startRelay()
	e.consume(consumerkit.Config{Group: "mail"}, apply)
	e.consume(consumerkit.Config{}, failWithType)
	var written []outbox.Event
	for i := range events {
		written = append(written, outbox.Event{ID: fmt.Sprint("event ", i), Stream: "orders", Key: "ada", Type: "bad"})
	}
	e.write(written...)
	e.untilEffects(events)
	e.untilLetters(1)
	e.untilParked(events - 1)

	servers := status.Servers{DB: e.pool(e.dbURL), Redis: redisrun.New(e.redis)}
	search := func(limit int) (traces []status.Trace, transactions int64) {
		before := servers.DB.Stat().AcquireCount()
		page, err := servers.Events(e.ctx, status.Search{Key: "ada", Limit: limit})
		e.NoError(err)
		e.Len(page.Events, limit)
		return page.Events, servers.DB.Stat().AcquireCount() - before
	}
	_, forTwo := search(2)
	_, forMany := search(events - 1)
	e.Equal(forTwo, forMany, "transactions for a full page")

	traces, _ := search(events)
	for i, trace := range traces {
		e.Equal(written[events-1-i].ID, trace.EventID)
		e.Len(trace.Groups, 2)
		billing, mail := trace.Groups[0], trace.Groups[1]
		e.Equal(status.Applied, mail.State)
		if trace.EventID == "event 0" {
			e.Equal(status.Dead, billing.State)
			e.EqualValues(events-1, billing.HeldEvents)
		} else {
			e.Equal(status.Parked, billing.State)
			e.Equal("event 0", billing.Behind)
		}
	}
}
