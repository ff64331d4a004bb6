package main

import (
	"context"
	"errors"
	"log/slog"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/redis/go-redis/v9"

	"github.com/tailpost/tailpost/consumerkit"
	"github.com/tailpost/tailpost/internal/support/pause"
)

// runParker is a consumer in a process of its own, whose memory can be read. Keys that start with
// "bad" fail at their first try, and would wait an hour.
func runParker(ctx context.Context, databaseURL, redisURL string) {
	apply := ordinary(func(int) {})
	var failedKeys sync.Map
	check(must(consumerkit.New(consumerkit.Config{
		DB: must(pgxpool.New(ctx, databaseURL+"&pool_max_conns=20")), Redis: redis.NewClient(must(redis.ParseURL(redisURL))),
		Stream: "s0", Group: "billing", Concurrency: workers, Logger: slog.New(slog.DiscardHandler),
	}, func(ctx context.Context, tx pgx.Tx, m consumerkit.Message) error {
		if !strings.HasPrefix(m.Key, "bad") {
			return apply(ctx, tx, m)
		}
		_, hasFailed := failedKeys.LoadOrStore(m.Key, true)
		if !hasFailed {
			return consumerkit.RetryAfter(time.Hour, errors.New("not yet"))
		}
		return apply(ctx, tx, m)
	})).Run(ctx))
}

func (b *bench) parking() {
	healthy, parked := b.events/50, b.events/10
	for range b.rounds {
		d := b.newDatabase("parking")
		consumer := d.startPeer("parker")
		rate := func(events int, start func()) float64 {
			d.exec(`TRUNCATE orders`)
			d.settle()
			began, first := time.Now(), d.number(`SELECT nextval('orders_id_seq')`)
			start()
			b.until(20*time.Millisecond, func() bool { return d.number(`SELECT last_value FROM orders_id_seq`) >= first+events })
			return float64(events) / time.Since(began).Seconds()
		}
		sendHealthy := func() { b.addEntries(healthy, func(n int) string { return strconv.Itoa(n % manyKeys) }) }
		live := b.add("parking: nothing parked", perSecond, rate(healthy, sendHealthy))

		b.addEntries(parked, func(n int) string { return "bad" + strconv.Itoa(n%manyKeys) })
		b.add("parking: 100,000 behind 1,000 keys", perSecond, float64(parked)/b.until(100*time.Millisecond, func() bool {
			return d.number(`SELECT coalesce(sum(last), 0) FROM tailpost.waiting_keys`) == parked
		}).Seconds())
		// They look like an outage until a healthy event has succeeded. Then each is tried, and waits alone.
		b.addEntries(1, strconv.Itoa)
		b.until(100*time.Millisecond, func() bool {
			return d.number(`SELECT count(*) FROM tailpost.waiting WHERE attempts + strikes > 0`) == manyKeys
		})
		b.add("parking: healthy keys beside them / nothing parked", "ratio", rate(healthy, sendHealthy)/live)
		retryAll := func() { d.spawn(b.command, "parked", "retry", "--all").State() }
		b.add("parking: working them off / live", "ratio", rate(parked, retryAll)/live)
		b.add("parking: the consumer's peak memory", "MiB", consumer.peakMiB())
		consumer.stop()
		require(d.number(`SELECT count(DISTINCT customer) FROM orders`) == parked, "not every parked event was applied")
		d.drop()

		d = b.newDatabase("busy")
		b.fillStream(parked, 1)
		b.addEntries(1, func(int) string { return "other" })
		ctx, stop := context.WithCancel(b.ctx)
		began, apply := time.Now(), ordinary(func(int) {})
		check(must(consumerkit.New(d.config(workers), func(ctx context.Context, tx pgx.Tx, m consumerkit.Message) error {
			if m.Key == "other" {
				b.add("parking: an event behind 100,000 of one busy key", "s", time.Since(began).Seconds())
				stop()
			}
			return apply(ctx, tx, m)
		})).Run(ctx))
		stop()
		d.drop()
	}
}

// shards measures what must not grow with their number, or faster than that of the groups.
func (b *bench) shards() {
	d := b.newDatabase("shards")
	defer d.drop()
	defer d.startRelay().stop()
	idle := func(stream string, groups int) float64 {
		ctx, stop := context.WithCancel(b.ctx)
		defer stop()
		client := redis.NewClient(&redis.Options{Addr: b.server.Addr(), PoolSize: 10 + 4*groups})
		for n := range groups {
			cfg := d.config(1)
			cfg.Redis, cfg.Stream, cfg.Group = client, stream, "g"+strconv.Itoa(n)
			go must(consumerkit.New(cfg, ordinary(func(int) {}))).Run(ctx) //nolint:errcheck // the schema is there
		}
		d.exec(`SELECT tailpost.emit($1, '')`, stream)
		pause.For(b.ctx, 4*time.Second)
		return b.usage(6*time.Second, b.server.Pid())[0]
	}
	few := b.add("shards: Redis, 20 idle groups", ofACore, idle("few", 20))
	b.add("shards: Redis, 200 idle groups / 20", "ratio", b.add("shards: Redis, 200 idle groups", ofACore, idle("many", 200))/few)

	d.exec(`SELECT tailpost.set_stream('s0', shards => 256)`)
	b.add("shards: Redis, 256 idle shards with their relay", ofACore, idle("s0", 0))
	b.add("shards: Redis, those and an idle consumer", ofACore, idle("s0", 1))
	far, stop := b.proxy(b.server.Addr(), 20*time.Millisecond)
	defer stop()
	for range b.rounds {
		b.add("shards: takeover of 256 after a crash, Redis 20 ms away", "s", d.consumerTakeover(true, far).Seconds())
	}
}
