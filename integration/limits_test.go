package integration

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/redis/go-redis/v9"

	"github.com/tailpost/tailpost/consumerkit"
	"github.com/tailpost/tailpost/internal/wire"
	"github.com/tailpost/tailpost/outbox"
	"github.com/tailpost/tailpost/relay"
)

// overhearing returns an env whose Redis client shows each pipeline to hear.
func (e *env) overhearing(hear func([]redis.Cmder)) *env {
	other := e.withRedis(e.redisURL)
	other.redis.AddHook(beforePipelines(hear))
	return other
}

// bulk commits n events of orders, whose key and payload are SQL expressions of n.
func (e *env) bulk(n int, key, payload string) {
	e.exec(`INSERT INTO tailpost.outbox (stream, key, payload) SELECT $1, `+key+`, convert_to(`+payload+`, 'UTF8') FROM generate_series(1, $2::int) n`, "orders", n)
}

func insertAll(ctx context.Context, tx pgx.Tx, batch []consumerkit.Message) error {
	ids, keys := make([]string, len(batch)), make([]string, len(batch))
	for i, m := range batch {
		ids[i], keys[i] = m.ID, m.Key
	}
	_, err := tx.Exec(ctx, `INSERT INTO effects (event_id, key) SELECT * FROM unnest($1::text[], $2::text[])`, ids, keys)
	return err
}

// wantOutboxApplied is wantApplied for events that were written in SQL.
func (e *env) wantOutboxApplied() {
	e.Helper()
	e.untilEffects(e.count("tailpost.outbox"))
	e.Zero(e.count(`(SELECT FROM tailpost.outbox o FULL JOIN effects f ON f.event_id = o.event_id GROUP BY o.id HAVING count(f.n) <> 1 OR o.id IS NULL) wrong`))
	e.Zero(e.count(`(SELECT o.id, lag(o.id) OVER (PARTITION BY o.stream, o.key ORDER BY n) FROM effects f JOIN tailpost.outbox o ON f.event_id = o.event_id) e WHERE id < lag`), "out of order")
}

func TestFullRedisEvictsNoLeaseAndIsDrained(t *testing.T) {
	e := newEnv(t)
	e.set("orders", relay.StreamSettings{Keep: time.Millisecond})
	e.tailpost("group", "create", "orders", "billing")
	e.bulk(3000, `'k' || n % 50`, `repeat('x', 1000)`)
	stop := e.startRelay().stop
	e.untilLength("orders", 3000)
	stop()
	e.do("config", "set", "maxmemory-policy", "volatile-lru")
	e.do("config", "set", "maxmemory", e.info("used_memory:")/2)
	e.run(consumerkit.NewBatch(e.config(consumerkit.Config{BatchSize: 50}), insertAll))
	e.wantOutboxApplied()
	e.untilAcknowledged("billing", "orders")
	e.Zero(e.info("evicted_keys:"))
}

func TestNoCallToRedisGrowsWithWhatIsHeld(t *testing.T) {
	e := newEnv(t)
	e.bulk(9000, `n::text`, `''`)
	e.startRelay()
	e.untilLength("orders", 9000)
	var longest, keptAlive atomic.Int64
	via := e.overhearing(func(commands []redis.Cmder) {
		for _, c := range commands {
			if n := int64(len(c.Args())); n > longest.Load() {
				longest.Store(n)
			}
			keptAlive.Add(int64(len(c.Args())))
		}
	})
	g := newGate()
	via.run(consumerkit.NewBatch(via.config(consumerkit.Config{Unordered: true, BatchSize: 10_000, ClaimTimeout: time.Second}), func(ctx context.Context, tx pgx.Tx, batch []consumerkit.Message) error {
		return errors.Join(g.pass(ctx), insertAll(ctx, tx, batch))
	}))
	e.until("it has kept them all alive", func() bool { return keptAlive.Load() > 18_000 })
	close(g.open)
	e.untilAcknowledged("billing", "orders")
	e.Less(longest.Load(), int64(3999))
	e.wantOutboxApplied()
}

func TestNoAppendHasMoreArgumentsThanServicesAllow(t *testing.T) {
	e := newEnv(t)
	e.bulk(9000, `n::text`, `''`)
	var isTooLong atomic.Bool
	via := e.overhearing(func(commands []redis.Cmder) {
		for _, c := range commands {
			if len(c.Args()) > 3999 {
				isTooLong.Store(true)
			}
		}
	})
	via.startRelay()
	e.untilLength("orders", 9000)
	e.False(isTooLong.Load(), "the first time")

	e.do("del", "orders")
	e.untilLength("orders", 9000)
	e.False(isTooLong.Load(), "in a refill")
}

func TestManyShardsAreTakenAndWatchedInFewRoundTrips(t *testing.T) {
	e := newEnv(t)
	e.set("orders", relay.StreamSettings{Shards: 256})
	stop := e.startRelay().stop
	e.emit("orders", 1)
	e.untilLength(wire.ShardKey("orders", wire.ShardOf([]byte("k1"), nil, 256), 256), 1)
	stop()

	var taking, beats, calls atomic.Int64
	e.overhearing(func(commands []redis.Cmder) {
		calls.Add(int64(len(commands)))
		first := fmt.Sprint(commands[0].Args())
		// The calls that ask for a shard end with the lease's length, in milliseconds.
		asksForLease := strings.Contains(first, ":owners:") && strings.HasSuffix(first, " 5000]")
		if strings.Contains(first, ":reports:") {
			beats.Add(1)
		} else if asksForLease {
			taking.Add(1)
		}
	}).consume(consumerkit.Config{}, apply)
	e.until("it holds them all", func() bool { return len(e.keys("*:owners:*")) == 256 })
	e.Positive(taking.Load(), "the test no longer recognises the call that takes a shard")
	e.LessOrEqual(taking.Load(), int64(2), "round trips to take them, with one to load the script")
	e.wantApplied("orders")

	// It reports twice a second, which serves as its clock.
	from := beats.Load() + 4
	e.until("it has settled", func() bool { return beats.Load() >= from })
	before := calls.Load()
	e.until("it has idled", func() bool { return beats.Load() >= from+6 })
	e.Less(calls.Load()-before, int64(256*8), "calls in three seconds")
}

func TestBusyKeyDoesNotHideAnother(t *testing.T) {
	e := newEnv(t)
	e.bulk(20_000, `'busy'`, `repeat('x', 500)`)
	e.write(outbox.Event{ID: "other", Stream: "orders", Key: "other"})
	e.startRelay()
	e.untilLength("orders", 20_001)
	e.consume(consumerkit.Config{}, apply)
	e.until("the other key is applied", func() bool { return e.count(`effects WHERE key = 'other'`) > 0 })
	e.Less(value[int](e, `SELECT n FROM effects WHERE key = 'other'`), 10_000)
}

func heapBytes() int64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

// It measures the whole process's heap, so it is not parallel.
func TestScaleMemoryDoesNotGrowWithTheShards(t *testing.T) {
	e := serialEnv(t).withNewDatabase().withNewRedis()
	e.set("orders", relay.StreamSettings{Shards: 128})
	e.bulk(1500, `n::text`, `repeat('x', 262144)`)
	e.spawnRelay("a")
	e.until("all are in Redis", func() (all bool) {
		n := 0
		for shard := range 128 {
			n += e.length("orders:" + strconv.Itoa(shard))
		}
		return n == 1500
	})
	before, most := heapBytes(), int64(0)
	e.consume(consumerkit.Config{}, func(ctx context.Context, tx pgx.Tx, m consumerkit.Message) error {
		_, err := tx.Exec(ctx, `SELECT pg_sleep(0.01)`)
		return errors.Join(err, apply(ctx, tx, m))
	})
	e.until("all are applied", func() bool {
		most = max(most, heapBytes()-before)
		return e.count("effects") == 1500
	})
	e.Less(most, int64(48<<20), "their payloads are 375 MiB")
}

func TestScaleNoLookUpDependsOnStatistics(t *testing.T) {
	e := newEnv(t)
	e.storeIDsThatStatisticsMiss()
	const ids, keys = `ARRAY(SELECT 'n' || n FROM generate_series(41001, 41100) n)`, `array_fill('k'::bytea, ARRAY[100])`
	const fingerprints = `array_fill(1::bigint, ARRAY[100])`
	group := value[string](e, `SELECT `+subscriptionOf("new")+`::text`)
	entries := group + `, ` + ids + `, ` + fingerprints + `, ` + keys
	for _, sql := range []string{
		`SELECT tailpost.look_up(` + entries + `)`,
		`SELECT tailpost.claim_entries(` + entries + `, tailpost.schema_version(), 1000)`,
		`SELECT tailpost.claim_entries(` + group + `, '{n41999}', '{1}', '{k}', tailpost.schema_version(), 1000)`,
		`SELECT tailpost.discard(` + group + `, '{n41999}', false)`,
		`SELECT tailpost.prune(` + group + `, '-infinity', '1 day', 100)`,
	} {
		e.Less(e.pagesRead(sql), 1500, sql)
	}
}
