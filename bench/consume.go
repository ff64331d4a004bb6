package main

import (
	"context"
	"log/slog"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"

	"github.com/tailpost/tailpost/consumerkit"
)

const (
	workers  = 16
	manyKeys = 1000
	// turns is how often the sides of a close comparison alternate in a round, so that drift hits both alike.
	turns     = 4
	insertOne = `INSERT INTO orders (customer, cents) VALUES ($1, 100)`
	insertAll = `INSERT INTO orders (customer, cents) SELECT unnest($1::text[]), 100`
)

// A consumption runs until ctx ends, and calls done as it applies events.
type consumption func(ctx context.Context, done func(events int))

func (b *bench) consume() {
	d := b.newDatabase("consume")
	defer d.drop()
	events := b.events / 64_000 * 1280 // divides evenly among turns and workers
	sets := b.events / 10_000 * 1000
	for range b.rounds {
		kit := d.besideNoKit("a transaction each", events/turns, d.kit(1), byHand(events/turns, workers, 1, func(ids []string) { d.applyByHand(ids[0]) }))
		b.add("consume: EventsPerTx 64 / a transaction each", "ratio", b.add("consume: EventsPerTx 64", perSecond, d.timeKit(4*events, manyKeys, 64))/kit)
		alone := b.add("consume, one key: a transaction each", perSecond, d.timeKit(events/5, 1, 1))
		b.add("consume, one key: EventsPerTx 64 / a transaction each", "ratio", b.add("consume, one key: EventsPerTx 64", perSecond, d.timeKit(events, 1, 64))/alone)

		d.besideNoKit("batches", sets, d.batches, byHand(sets, 2, 500, d.applySetByHand))
		b.add("size: processed id", "bytes/event", float64(d.number(`SELECT pg_total_relation_size('tailpost.inbox')`))/float64(sets))
	}
}

// besideNoKit compares the kit with the same statements run by hand, and says where each side's time goes.
func (d database) besideNoKit(name string, events int, kit, bare consumption) (kitRate float64) {
	var seconds, rates [2]float64
	var spent [2][3]time.Duration
	for turn := range 2 * turns {
		side := turn % 2
		d.b.fillStream(events, manyKeys)
		before := d.b.cpuTimes()
		seconds[side] += float64(events) / d.timeConsumer(events, []consumption{bare, kit}[side])
		for i, after := range d.b.cpuTimes() {
			spent[side][i] += after - before[i]
		}
	}
	for side, label := range []string{"consume: " + name + ", no kit", "consume: " + name} {
		rates[side] = d.b.add(label, perSecond, turns*float64(events)/seconds[side])
		for i, who := range []string{"the process", "Postgres", "Redis"} {
			d.b.add(label+", CPU of "+who, "µs/event", float64(spent[side][i].Microseconds())/turns/float64(events))
		}
	}
	d.b.add("consume: "+name+" / no kit", "ratio", rates[1]/rates[0])
	return rates[1]
}

// distant is consume with 2 ms added to each round trip to Postgres.
func (b *bench) distant() {
	near := b.newDatabase("distant")
	defer near.drop()
	d, stop := near.delayed(2 * time.Millisecond)
	defer stop()
	for range b.rounds {
		for _, with := range []struct {
			name         string
			keys, events int
		}{{"2 ms away: ", manyKeys, b.events / 200}, {"2 ms away, one key: ", 1, b.events / 4000}} {
			each := b.add(with.name+"a transaction each", perSecond, d.timeKit(with.events, with.keys, 1))
			b.add(with.name+"EventsPerTx 64 / a transaction each", "ratio", b.add(with.name+"EventsPerTx 64", perSecond, d.timeKit(3*with.events, with.keys, 64))/each)
		}
	}
}

// pipeline goes from a backlog in the outbox to rows applied.
func (b *bench) pipeline() {
	ours := b.outboxBacklog("ours", b.events/10, 1, len(payload))
	theirs := b.newBacklog("theirs", b.events/200, 1, func(d database) { fillWatermill(d, b.events/200) })
	defer ours.drop()
	defer theirs.drop()
	through := func(l backlog, start func(database) process, consume func(database) consumption) float64 {
		d := b.create("copy", l.name)
		defer d.drop()
		return d.timeConsumer(l.events, func(ctx context.Context, done func(int)) {
			defer start(d).stop()
			consume(d)(ctx, done)
		})
	}
	for range b.rounds {
		rate := b.add("pipeline: Tailpost, EventsPerTx 64", perSecond, through(ours, database.startRelay, func(d database) consumption { return d.kit(64) }))
		b.add("pipeline: Tailpost / Watermill", "ratio", rate/b.add("pipeline: Watermill, in order", perSecond,
			through(theirs, func(d database) process { return d.startPeer("Watermill") }, func(d database) consumption { return d.watermill })))
	}
}

// fillStream leaves Redis with nothing but these entries, whose keys take turns.
func (b *bench) fillStream(events, keys int) {
	b.flush()
	b.addEntries(events, func(n int) string { return strconv.Itoa(n % keys) })
}

func (d database) config(concurrency int) consumerkit.Config {
	return consumerkit.Config{DB: d.Pool, Redis: d.b.redis, Stream: "s0", Group: "billing", Concurrency: concurrency, Logger: slog.New(slog.DiscardHandler)}
}

func ordinary(done func(int)) consumerkit.Handler {
	return func(ctx context.Context, tx pgx.Tx, m consumerkit.Message) error {
		defer done(1)
		_, err := tx.Exec(ctx, insertOne, m.ID)
		return err
	}
}

func (d database) kit(eventsPerTx int) consumption {
	return func(ctx context.Context, done func(int)) {
		cfg := d.config(workers)
		cfg.EventsPerTx = eventsPerTx
		check(must(consumerkit.New(cfg, ordinary(done))).Run(ctx))
	}
}

func (d database) timeKit(events, keys, eventsPerTx int) float64 {
	d.b.fillStream(events, keys)
	return d.timeConsumer(events, d.kit(eventsPerTx))
}

func (d database) batches(ctx context.Context, done func(int)) {
	check(must(consumerkit.NewBatch(d.config(2), func(ctx context.Context, tx pgx.Tx, batch []consumerkit.Message) error {
		defer done(len(batch))
		ids := make([]string, len(batch))
		for i, m := range batch {
			ids[i] = m.ID
		}
		_, err := tx.Exec(ctx, insertAll, ids)
		return err
	})).Run(ctx))
}

func byHand(events, workers, size int, apply func(ids []string)) consumption {
	return func(_ context.Context, done func(int)) {
		var running sync.WaitGroup
		for range workers {
			running.Go(func() {
				for range events / workers / size {
					ids := make([]string, size)
					for i := range ids {
						ids[i] = uuid.Must(uuid.NewV7()).String()
					}
					apply(ids)
					done(size)
				}
			})
		}
		running.Wait()
	}
}

// applyByHand is the transaction that the kit runs, as one would write it without the kit.
func (d database) applyByHand(id string) {
	check(pgx.BeginFunc(d.b.ctx, d, func(tx pgx.Tx) (err error) {
		if must(tx.Exec(d.b.ctx, `INSERT INTO tailpost.inbox (subscription, event_id) VALUES (1, tailpost.pack_id($1)) ON CONFLICT DO NOTHING`, id)).RowsAffected() == 1 {
			_, err = tx.Exec(d.b.ctx, insertOne, id)
		}
		return err
	}))
}

func (d database) applySetByHand(ids []string) {
	check(pgx.BeginFunc(d.b.ctx, d, func(tx pgx.Tx) error {
		rows := must(tx.Query(d.b.ctx, `
			INSERT INTO tailpost.inbox (subscription, event_id) SELECT 1, tailpost.pack_id(id) FROM unnest($1::text[]) id
			ON CONFLICT DO NOTHING RETURNING tailpost.unpack_id(event_id)`, ids))
		_, err := tx.Exec(d.b.ctx, insertAll, must(pgx.CollectRows(rows, pgx.RowTo[string])))
		return err
	}))
}

// timeConsumer runs a consumer until it has said that all the events are done.
func (d database) timeConsumer(events int, consume consumption) (rate float64) {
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
