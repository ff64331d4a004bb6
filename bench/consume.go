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
	bare := byHand(events/turns, workers, 1, func(ids []string) { d.applyByHand(ids[0]) })
	for range b.rounds {
		each := d.besideNoKit("a transaction each", events/turns, d.kit(1), bare)
		shared := b.add("consume: EventsPerTx 64", perSecond, d.timeKit(4*events, manyKeys, 64))
		b.add("consume: EventsPerTx 64 / a transaction each", "ratio", shared/each)
	}
}

func (b *bench) consumeBatches() {
	d := b.newDatabase("batches")
	defer d.drop()
	events := b.events / 10_000 * 1000
	for range b.rounds {
		d.besideNoKit("batches", events, d.batches, byHand(events, 2, 500, d.applySetByHand))
		inboxBytes := d.number(`SELECT pg_total_relation_size('tailpost.inbox')`)
		b.add("size: processed id", "bytes/event", float64(inboxBytes)/float64(events))
	}
}

// consumeOneKey is the case in which no two commits can share a wait for the disk.
func (b *bench) consumeOneKey() {
	d := b.newDatabase("one_key")
	defer d.drop()
	relaxed := d.withSettings("&synchronous_commit=off")
	defer relaxed.Close()
	events := b.events / 250
	for range b.rounds {
		each := b.add("consume, one key: a transaction each", perSecond, d.timeKit(events, 1, 1))
		off := b.add("consume, one key: synchronous_commit off", perSecond, relaxed.timeKit(2*events, 1, 1))
		b.add("consume, one key: synchronous_commit off / on", "ratio", off/each)
		shared := b.add("consume, one key: EventsPerTx 64", perSecond, d.timeKit(5*events, 1, 64))
		b.add("consume, one key: EventsPerTx 64 / a transaction each", "ratio", shared/each)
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
			shared := b.add(with.name+"EventsPerTx 64", perSecond, d.timeKit(3*with.events, with.keys, 64))
			b.add(with.name+"EventsPerTx 64 / a transaction each", "ratio", shared/each)
		}
	}
}

// pipeline goes from a backlog in the outbox to rows applied.
func (b *bench) pipeline() {
	small := b.outboxBacklog("small", b.events/50, 1, len(payload))
	large := b.outboxBacklog("large", b.events/10, 1, len(payload))
	theirs := b.newBacklog("theirs", b.events/200, 1, func(d database) { fillWatermill(d, b.events/200) })
	defer small.drop()
	defer large.drop()
	defer theirs.drop()
	through := func(l backlog, start func(database) process, consume func(database) consumption) float64 {
		d := b.create("copy", l.name)
		defer d.drop()
		return d.timeConsumer(l.events, func(ctx context.Context, done func(int)) {
			defer start(d).stop()
			consume(d)(ctx, done)
		})
	}
	throughOurs := func(l backlog, eventsPerTx int) float64 {
		return through(l, database.startRelay, func(d database) consumption { return d.kit(eventsPerTx) })
	}
	startWatermill := func(d database) process { return d.startPeer("Watermill") }

	for range b.rounds {
		each := b.add("pipeline: default settings", perSecond, throughOurs(small, 1))
		watermill := through(theirs, startWatermill, func(d database) consumption { return d.watermill })
		b.add("pipeline: Watermill, in order", perSecond, watermill)
		shared := b.add("pipeline: EventsPerTx 64", perSecond, throughOurs(large, 64))
		b.add("pipeline: default settings / Watermill", "ratio", each/watermill)
		b.add("pipeline: EventsPerTx 64 / Watermill", "ratio", shared/watermill)
	}
}

// fillStream leaves Redis with nothing but these entries, whose keys take turns.
func (b *bench) fillStream(events, keys int) {
	b.flush()
	b.addEntries(events, func(n int) string { return strconv.Itoa(n % keys) })
}

func (d database) config(concurrency int) consumerkit.Config {
	return consumerkit.Config{
		DB:          d.Pool,
		Redis:       d.b.redis,
		Stream:      "s0",
		Group:       "billing",
		Concurrency: concurrency,
		Logger:      slog.New(slog.DiscardHandler),
	}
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
	const recordID = `
		INSERT INTO tailpost.inbox (subscription, event_id) VALUES (1, tailpost.pack_id($1)) ON CONFLICT DO NOTHING`
	check(pgx.BeginFunc(d.b.ctx, d, func(tx pgx.Tx) (err error) {
		recorded := must(tx.Exec(d.b.ctx, recordID, id))
		if recorded.RowsAffected() == 1 {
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
