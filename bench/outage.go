package main

import (
	"context"
	"errors"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/tailpost/tailpost/consumerkit"
	"github.com/tailpost/tailpost/internal/support/pause"
)

// outage takes each of its measures once, because it has to wait. The handlers return plain errors.
func (b *bench) outage() {
	b.serviceDown()
	b.brokenTenant("at once", 0)
	b.brokenTenant("after 2 s", 2*time.Second)
}

// A flakyConsumer has an ordinary handler, which first asks fails whether to return an error.
type flakyConsumer struct {
	applied atomic.Int64
	stop    func()
}

func (d database) startFlakyConsumer(fails func(context.Context, consumerkit.Message) bool) *flakyConsumer {
	var c flakyConsumer
	apply := ordinary(func(int) { c.applied.Add(1) })
	consumer := must(consumerkit.New(d.config(workers), func(ctx context.Context, tx pgx.Tx, m consumerkit.Message) error {
		if fails(ctx, m) {
			return errors.New("connection refused")
		}
		return apply(ctx, tx, m)
	}))
	c.stop = d.b.inBackground(func(ctx context.Context) { check(consumer.Run(ctx)) })
	return &c
}

// timeHealthy adds events for manyKeys healthy keys, and returns how long it takes until they are applied.
func (b *bench) timeHealthy(c *flakyConsumer, events int) time.Duration {
	began := time.Now()
	wanted := c.applied.Load() + int64(events)
	b.addEntries(events, func(n int) string { return strconv.Itoa(n % manyKeys) })
	b.until(5*time.Millisecond, func() bool { return c.applied.Load() >= wanted })
	return time.Since(began)
}

func (b *bench) serviceDown() {
	const (
		events = 5000
		// settling is long enough for the events to be parked.
		settling = 5 * time.Second
		counting = 5 * time.Second
	)
	d := b.newDatabase("outage")
	defer d.drop()
	b.fillStream(events, manyKeys)
	var calls atomic.Int64
	var isBack atomic.Bool
	consumer := d.startFlakyConsumer(func(context.Context, consumerkit.Message) bool {
		isDown := !isBack.Load()
		calls.Add(1)
		return isDown
	})
	defer consumer.stop()

	pause.For(b.ctx, settling)
	b.add("outage: calls in its first 5 s", "calls", float64(calls.Swap(0)))
	pause.For(b.ctx, counting)
	b.add("outage: calls after that", perSecond, float64(calls.Swap(0))/counting.Seconds())

	b.until(time.Millisecond, func() bool { return calls.Load() > 0 }) // the worst moment to come back
	isBack.Store(true)
	flowing := b.until(5*time.Millisecond, func() bool { return consumer.applied.Load() >= manyKeys })
	b.add("outage: from its end to 1,000 events applied", "s", flowing.Seconds())
	b.until(50*time.Millisecond, func() bool { return d.number(`SELECT count(*) FROM orders`) == events })
}

// brokenTenant measures healthy events behind 1,000 keys whose handler fails after the given time.
func (b *bench) brokenTenant(when string, failureTakes time.Duration) {
	const healthy = 10_000
	d := b.newDatabase("tenant")
	defer d.drop()
	b.flush()
	consumer := d.startFlakyConsumer(func(ctx context.Context, m consumerkit.Message) bool {
		if !strings.HasPrefix(m.Key, "broken") {
			return false
		}
		pause.For(ctx, failureTakes)
		return true
	})
	defer consumer.stop()
	b.timeHealthy(consumer, manyKeys) // It opens its connections.
	usually := b.timeHealthy(consumer, healthy)

	b.addEntries(manyKeys, func(n int) string { return "broken" + strconv.Itoa(n) })
	name := "outage: behind 1,000 keys that fail " + when
	b.add(name+", 100 healthy events", "s", b.timeHealthy(consumer, 100).Seconds())
	// The failing keys have most of the workers for a moment, because the keys released before them have succeeded.
	pause.For(b.ctx, failureTakes)
	took := b.timeHealthy(consumer, healthy)
	b.add(name+", healthy rate / usual", "ratio", usually.Seconds()/took.Seconds())
}
