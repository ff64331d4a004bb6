package main

import (
	"context"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/tailpost/tailpost/outbox"
)

// effectDelaysSQL gives the milliseconds from each event's commit to that of its effect, by Postgres's own record.
const effectDelaysSQL = `
	SELECT 1000 * extract(epoch FROM pg_xact_commit_timestamp(effect.xmin) - pg_xact_commit_timestamp(event.xmin))::float8
	FROM tailpost.outbox event JOIN orders effect ON effect.customer = event.event_id`

// effect measures the time from a producer's commit to the commit of its event's effect, with default settings.
func (b *bench) effect() {
	const rate, events = 1000, 6000
	defer b.switchPostgres("track_commit_timestamp=on")()
	d := b.newDatabase("effect")
	defer d.drop()
	defer d.startRelay().stop()
	// The consumer has a pool of its own, as another service would.
	consumerSide := d.withSettings("")
	defer consumerSide.Close()
	defer b.inBackground(func(ctx context.Context) { consumerSide.kit(1)(ctx, func(int) {}) })()

	var sent atomic.Int64
	send := func() {
		key := strconv.FormatInt(sent.Add(1)%manyKeys, 10)
		event := outbox.Event{Stream: "s0", Key: key, Type: "order.created", Payload: []byte(payload)}
		d.order(func(tx pgx.Tx) error { return outbox.Write(b.ctx, tx, event) })
	}
	measure := func(events int) []float64 {
		d.exec(`TRUNCATE orders`)
		b.sendAtRate(rate, events, send)
		b.until(50*time.Millisecond, func() bool { return d.number(`SELECT count(*) FROM orders`) == 2*events })
		return must(pgx.CollectRows(must(d.Query(b.ctx, effectDelaysSQL)), pgx.RowTo[float64]))
	}

	measure(rate) // Everything opens its connections.
	for range b.rounds {
		ms := measure(events)
		require(len(ms) == events, "%d of %d events have their effect", len(ms), events)
		b.add("commit to effect at 1,000/s, p50", "ms", quantile(ms, 0.5))
		b.add("commit to effect at 1,000/s, p99", "ms", quantile(ms, 0.99))
	}
}

// inBackground runs the work until stop is called, which waits for it to return.
func (b *bench) inBackground(work func(context.Context)) (stop func()) {
	ctx, cancel := context.WithCancel(b.ctx)
	var running sync.WaitGroup
	running.Go(func() { work(ctx) })
	return func() {
		cancel()
		running.Wait()
	}
}
