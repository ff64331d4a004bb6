package main

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/redis/go-redis/v9"

	"github.com/tailpost/tailpost/consumerkit"
	"github.com/tailpost/tailpost/internal/support/pause"
	"github.com/tailpost/tailpost/outbox"
)

// recover measures the waits that the manual states: takeovers, and delayed events.
func (b *bench) recover() {
	d := b.newDatabase("recover")
	defer d.drop()
	d.exec(`INSERT INTO tailpost.delayed (deliver_at, event_id, stream, key, type, payload)
		SELECT now() + interval '1 day', n, 'live', '', '', '' FROM generate_series(1, $1::int) n`, b.events)
	d.settle()
	working := d.startRelay()
	defer func() { working.stop() }()
	d.untilRelayed()

	for range b.rounds {
		for _, end := range []struct {
			name   string
			signal syscall.Signal
		}{{"a crash", syscall.SIGKILL}, {"a clean stop", syscall.SIGTERM}} {
			standby := d.startRelay()
			pause.For(b.ctx, pause.Jitter(time.Second))
			working.End(end.signal)
			working = standby
			b.add("recover: relay after "+end.name, "s", d.untilRelayed().Seconds())
			b.add("recover: consumer after "+end.name, "s", d.consumerTakeover(end.signal == syscall.SIGKILL, b.server.Addr()).Seconds())
		}

		late := b.delays(50, 250, func() {
			due := time.Now().Add(time.Second)
			d.send(outbox.Event{Payload: []byte(stamped(due)), DeliverAt: due})
		})
		require(slices.Min(late) >= 0, "a delayed event came early")
		b.add("delayed, a million waiting: latest of 250", "ms", slices.Max(late))
		prompt := b.delays(1000, 5000, func() { d.send(outbox.Event{Payload: []byte(stamped(time.Now()))}) })
		b.add("delayed, a million waiting: others at 1,000/s, p50", "ms", quantile(prompt, 0.5))
	}
}

// consumerTakeover plays a crash by closing the owner's client, so that it can give nothing up.
func (d database) consumerTakeover(crash bool, redisAddr string) time.Duration {
	const events = 32 // so that some are on the owner's shards
	var handled atomic.Int64
	since := time.Now()
	send := func() {
		handled.Store(0)
		d.exec(`SELECT tailpost.emit('s0', '') FROM generate_series(1, $1::int)`, events)
		d.b.until(time.Millisecond, func() bool { return handled.Load() == events })
	}
	start := func() (stop func(), client *redis.Client) {
		cfg := d.config(1)
		client = redis.NewClient(&redis.Options{Addr: redisAddr})
		cfg.Redis = client
		consumer := must(consumerkit.New(cfg, func(_ context.Context, _ pgx.Tx, m consumerkit.Message) error {
			if m.CreatedAt.After(since) {
				handled.Add(1)
			}
			return nil
		}))
		ctx, cancel := context.WithCancel(d.b.ctx)
		var running sync.WaitGroup
		running.Go(func() { check(consumer.Run(ctx)) })
		return func() { cancel(); running.Wait(); _ = client.Close() }, client
	}
	stopOwner, client := start()
	send()
	stopSuccessor, _ := start()
	defer stopSuccessor()
	pause.For(d.b.ctx, pause.Jitter(time.Second))

	began := time.Now()
	if crash {
		check(client.Close())
	}
	stopOwner()
	send()
	return time.Since(began)
}
