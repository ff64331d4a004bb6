package main

import (
	"context"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"

	"github.com/tailpost/tailpost/consumerkit"
)

const (
	workers   = 16
	insertOne = `INSERT INTO orders (customer, cents) VALUES ($1, 100)`
)

func (b *bench) consume() {
	d := b.newDatabase("consume")
	defer d.drop()
	events := b.events / 50
	for range b.rounds {
		bare := b.add("consume: the same transactions, no kit, no Redis", perSecond, d.timeConsumer(events, func(_ context.Context, done func(int)) {
			var running sync.WaitGroup
			for range workers {
				running.Go(func() {
					for range events / workers {
						d.applyByHand(uuid.Must(uuid.NewV7()).String())
						done(1)
					}
				})
			}
			running.Wait()
		}))

		b.bareXADD(events)
		kit := b.add("consume: Tailpost", perSecond, d.timeConsumer(events, func(ctx context.Context, done func(int)) {
			check(must(consumerkit.New(d.config(workers), func(ctx context.Context, tx pgx.Tx, m consumerkit.Message) error {
				defer done(1)
				_, err := tx.Exec(ctx, insertOne, m.ID)
				return err
			})).Run(ctx))
		}))
		b.add("consume: Tailpost / no kit", "ratio", kit/bare)
		b.add("consume: Tailpost / Watermill in order", "ratio", kit/b.add("consume: Watermill in order", perSecond, d.consumeWithWatermill(events/2, 1)))
		b.add("consume: Watermill, 16 subscribers, no order", perSecond, d.consumeWithWatermill(events, workers))

		b.bareXADD(events * 20)
		b.add("consume: Tailpost, set-based batches", perSecond, d.timeConsumer(events*20, func(ctx context.Context, done func(int)) {
			check(must(consumerkit.NewBatch(d.config(2), func(ctx context.Context, tx pgx.Tx, batch []consumerkit.Message) error {
				defer done(len(batch))
				ids := make([]string, len(batch))
				for i, m := range batch {
					ids[i] = m.ID
				}
				_, err := tx.Exec(ctx, `INSERT INTO orders (customer, cents) SELECT unnest($1::text[]), 100`, ids)
				return err
			})).Run(ctx))
		}))
		b.add("size: processed id", "bytes/event", float64(d.number(`SELECT pg_total_relation_size('tailpost.inbox')`))/float64(events*20))
	}
}

func (d database) config(concurrency int) consumerkit.Config {
	return consumerkit.Config{DB: d.Pool, Redis: d.b.redis, Stream: "s0", Group: "billing", Concurrency: concurrency, Logger: slog.New(slog.DiscardHandler)}
}

// applyByHand is the transaction that the kit runs, as one would write it without the kit.
func (d database) applyByHand(id string) {
	check(pgx.BeginFunc(d.b.ctx, d, func(tx pgx.Tx) (err error) {
		if must(tx.Exec(d.b.ctx, `INSERT INTO tailpost.inbox VALUES ('billing', 's0', $1) ON CONFLICT DO NOTHING`, id)).RowsAffected() == 1 {
			_, err = tx.Exec(d.b.ctx, insertOne, id)
		}
		return err
	}))
}

// timeConsumer runs a consumer until it has said that all the events are done.
func (d database) timeConsumer(events int, consume func(ctx context.Context, done func(events int))) (rate float64) {
	d.exec(`TRUNCATE orders, tailpost.inbox`)
	d.exec(`CHECKPOINT`)
	ctx, stop := context.WithCancel(d.b.ctx)
	defer stop()
	var handled atomic.Int64
	began := time.Now()
	consume(ctx, func(n int) {
		if handled.Add(int64(n)) == int64(events) {
			rate = float64(events) / time.Since(began).Seconds()
			stop()
		}
	})
	require(d.number(`SELECT count(*) FROM orders`) == events, "not every event was applied once")
	return rate
}
