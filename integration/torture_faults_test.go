package integration

import (
	"context"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/tailpost/tailpost/integration/internal/proxy"
	"github.com/tailpost/tailpost/internal/wire"
	"github.com/tailpost/tailpost/relay"
)

func pick[T any](random *rand.Rand, from ...T) T { return from[random.IntN(len(from))] }

func (w *torture) restart(a *actor, signal syscall.Signal, random *rand.Rand) {
	w.note("%s: %s", a.name, signal)
	a.End(signal)
	// A process that is stopped before it has set up its signals dies of SIGTERM itself.
	status, _ := a.State().Sys().(syscall.WaitStatus)
	w.True(status.Signal() == signal || a.State().Success(), "%s had ended with %s", a.name, a.State())
	linger(random, 2*time.Second)
	a.spawn()
}

func (w *torture) freeze(a *actor, random *rand.Rand) {
	w.note("%s: frozen", a.name)
	a.Signal(syscall.SIGSTOP)
	linger(random, 8*time.Second)
	a.Signal(syscall.SIGCONT)
}

func (w *torture) sever(state proxy.State, random *rand.Rand) bool {
	a := pick(random, slices.Concat(w.relays, w.consumers)...)
	server := pick(random, "Postgres", "Redis")
	network := map[string]*proxy.Proxy{"Postgres": a.toPostgres, "Redis": a.toRedis}[server]
	w.note("%s: its way to %s", a.name, server)
	before := network.Accepted()
	network.Set(state)
	linger(random, 6*time.Second)
	network.Set(proxy.Working)
	return network.Accepted() > before // it has had to connect again
}

// A fault reports whether it was seen to take effect. Every kind has to, at least once in a run.
type fault struct {
	name    string
	inflict func(*torture, *rand.Rand) bool
}

// surely is for a fault that fails the test itself unless it takes effect.
func surely(name string, inflict func(*torture, *rand.Rand)) fault {
	return fault{name, func(w *torture, r *rand.Rand) bool { inflict(w, r); return true }}
}

// logs reports whether such a line is logged during the fault, or soon after it.
func (w *torture) logs(query logQuery, inflict func()) bool {
	before := w.log.count(query)
	inflict()
	for began := time.Now(); w.log.count(query) == before; time.Sleep(50 * time.Millisecond) {
		if time.Since(began) > 2*time.Second {
			return false
		}
	}
	return true
}

var processFaults = []fault{
	surely("a producer is killed", func(w *torture, r *rand.Rand) { w.restart(pick(r, w.producers...), syscall.SIGKILL, r) }),
	surely("a relay ends", func(w *torture, r *rand.Rand) { w.restart(w.relays[1], pick(r, syscall.SIGKILL, syscall.SIGTERM), r) }),
	surely("a consumer is killed", func(w *torture, r *rand.Rand) { w.restart(pick(r, w.consumers[1:]...), syscall.SIGKILL, r) }),
	surely("a consumer is stopped", func(w *torture, r *rand.Rand) { w.restart(pick(r, w.consumers[1:]...), syscall.SIGTERM, r) }),
	surely("a relay freezes", func(w *torture, r *rand.Rand) { w.freeze(pick(r, w.relays...), r) }),
	surely("a consumer freezes", func(w *torture, r *rand.Rand) { w.freeze(pick(r, w.consumers...), r) }),
	{"a network is cut", func(w *torture, r *rand.Rand) bool { return w.sever(proxy.Cut, r) }},
	{"a network goes silent", func(w *torture, r *rand.Rand) bool { return w.sever(proxy.Silent, r) }},
	surely("replies to appends are lost", func(w *torture, r *rand.Rand) {
		lost := func() int { return w.relays[0].toRedis.Lost() + w.relays[1].toRedis.Lost() }
		before, n := lost(), 3+r.IntN(6)
		for _, a := range w.relays {
			a.toRedis.LoseReplies(`"audit"`, n)
		}
		w.until("they have been lost", func() bool { return lost() >= before+n })
	}),
	{"replies to reads and commits are lost", func(w *torture, r *rand.Rand) bool {
		lost := func() (n int) {
			for _, a := range w.consumers {
				n += a.toPostgres.Lost() + a.toRedis.Lost()
			}
			return n
		}
		before := lost()
		for _, a := range slices.Concat(w.relays, w.consumers) {
			a.toPostgres.LoseReplies("COMMIT", r.IntN(3))
		}
		for _, a := range w.consumers {
			a.toRedis.LoseReplies(":lease:", r.IntN(6))
		}
		linger(r, time.Second)
		return lost() > before
	}},
}

var serverFaults = []fault{
	{"Redis is flushed", func(w *torture, _ *rand.Rand) bool {
		defer w.do("flushall")
		return reply(w.env, w.redis.DBSize(w.ctx)) > 0
	}},
	{"Redis loses a key", func(w *torture, r *rand.Rand) bool {
		return reply(w.env, w.redis.Del(w.ctx, pick(r, "audit", "orders:0", "orders:1", "tailpost:{orders}:shards"))) > 0
	}},
	surely("Redis goes back to a snapshot", func(w *torture, r *rand.Rand) {
		w.do("save")
		linger(r, 8*time.Second)
		w.server.Crash()
		w.NoError(w.server.Start(w.ctx))
		w.until("Redis has loaded it", func() bool { return w.redis.DBSize(w.ctx).Err() == nil })
		w.NoError(os.Remove(filepath.Join(w.server.Dir, "dump.rdb")))
	}),
	{"Redis is out of memory", func(w *torture, r *rand.Rand) bool { return w.starve(r) }},
	{"Redis loses the leases", func(w *torture, _ *rand.Rand) bool {
		leases := w.keys("*:owners:*")
		for _, key := range leases {
			w.do("del", key)
		}
		return len(leases) > 0
	}},
	{"someone trims or deletes entries", func(w *torture, r *rand.Rand) bool {
		// Only the message tells a removal from another loss. Were it reworded, the run would fail and name this fault.
		return w.logs(atWarn("msg", "someone else has removed"), func() {
			w.NoError(pgx.BeginFunc(w.ctx, w.db, func(tx pgx.Tx) error { return enter(w.ctx, tx, sharedStream, "removed", "") }))
			w.untilFlowing()
			for range 10 {
				if last := w.redis.XRevRangeN(w.ctx, sharedStream, "+", "-", 1).Val(); len(last) > 0 && r.IntN(2) == 0 {
					w.redis.XDel(w.ctx, sharedStream, last[0].ID)
				} else {
					w.redis.XTrimMaxLen(w.ctx, sharedStream, 0)
				}
				linger(r, 100*time.Millisecond)
			}
		})
	}},
	{"someone deletes the consumers", func(w *torture, r *rand.Rand) (dropped bool) {
		for range 40 {
			for _, key := range wire.ShardKeys("orders", 1+r.IntN(5)) {
				dropped = w.redis.XGroupDelConsumer(w.ctx, key, "billing", pick(r, w.consumers...).name).Val() > 0 || dropped
			}
			if linger(r, 100*time.Millisecond); dropped {
				break
			}
		}
		return dropped
	}},
	{"orders is replayed", func(w *torture, _ *rand.Rand) bool {
		return strings.Contains(w.try("replay", "orders", "--yes", "--json").out, `"from"`)
	}},
	surely("a stream only publishes for a while", func(w *torture, r *rand.Rand) {
		lastID := func() int64 { return value[int64](w.env, `SELECT last_value FROM tailpost.outbox_id_seq`) }
		from := lastID()
		w.set(sharedStream, relay.StreamSettings{Mode: relay.ModePubSub})
		linger(r, 3*time.Second)
		w.set(sharedStream, relay.StreamSettings{Mode: pick(r, relay.ModeStream, relay.ModeBoth)})
		w.published = append(w.published, fmt.Sprintf("(%d,%d]", from, lastID()))
	}),
	surely("Postgres crashes", func(w *torture, r *rand.Rand) { w.crashPostgres(r) }),
	{"Postgres crashes, and loses commits that it had not flushed", func(w *torture, r *rand.Rand) bool {
		// Tailpost's own commits would flush them.
		for _, a := range slices.Concat(w.relays, w.consumers) {
			a.toPostgres.Set(proxy.Cut)
			defer a.toPostgres.Set(proxy.Working)
		}
		linger(r, 500*time.Millisecond)
		w.exec(`DELETE FROM unflushed`)
		w.exec(`BEGIN; SET LOCAL synchronous_commit = off; INSERT INTO unflushed VALUES (1); COMMIT`)
		w.crashPostgres(r)
		return w.count("unflushed") == 0
	}},
	surely("Postgres fails over to a synchronous standby", func(w *torture, _ *rand.Rand) {
		standby, err := w.postgres.StartStandby(w.ctx, append(tortureSettings, "fsync=off")...)
		w.NoError(err)
		w.Cleanup(standby.Remove)
		w.exec(`ALTER SYSTEM SET synchronous_standby_names = '*'`)
		w.exec(`SELECT pg_reload_conf()`)
		w.until("the standby is synchronous", func() bool { return w.count(`pg_stat_replication WHERE sync_state = 'sync'`) == 1 })
		w.untilFlowing()
		w.postgres.Remove()
		promoted := w.withDatabase(standby.URL("postgres"))
		promoted.exec(`SELECT pg_promote()`)
		promoted.db.Close()
		w.postgres = standby
		w.front.Redirect(standby.Addr())
		w.db.Reset()
	}),
	surely("a transaction stays open, and must delay nothing (P2)", func(w *torture, _ *rand.Rand) {
		tx, err := w.db.Begin(w.ctx)
		w.NoError(err)
		defer tx.Rollback(context.Background()) //nolint:errcheck // it has ended
		w.NoError(enter(w.ctx, tx, "audit", "long", ""))
		w.untilFlowing()
		w.NoError(tx.Commit(w.ctx))
	}),
	surely("a stream's key holds a string, and must hold back no other (P7)", func(w *torture, _ *rand.Rand) {
		w.do("set", "fragile", "a string")
		w.untilFlowing()
		w.do("del", "fragile")
	}),
	surely("orders changes its shard count", func(w *torture, r *rand.Rand) {
		w.set("orders", relay.StreamSettings{Shards: 1 + (w.shardsSetFor("orders")+r.IntN(4))%5})
	}),
	surely("a service that the handlers need is down (P10)", func(w *torture, r *rand.Rand) {
		seen := w.log.count(serviceUnavailable)
		w.exec(`INSERT INTO outage DEFAULT VALUES`)
		w.until("a handler finds that out", func() bool { return w.Failed() || w.log.count(serviceUnavailable) > seen })
		linger(r, 5*time.Second)
		w.exec(`DELETE FROM outage`)
	}),
	surely("the group is paused, and Redis flushed meanwhile", func(w *torture, r *rand.Rand) {
		w.tailpost("group", "pause", "orders", "billing")
		last := value[int64](w.env, `SELECT last_value FROM tailpost.outbox_id_seq`)
		linger(r, 3*time.Second)
		w.do("flushall")
		w.untilFlowing()
		linger(r, 3*time.Second)
		w.Zero(w.count(`effects f JOIN tailpost.outbox o ON o.event_id = f.event_id WHERE o.id > $1`, last), "events slipped through the pause")
		w.tailpost("group", "resume", "orders", "billing")
	}),
}

func (w *torture) crashPostgres(random *rand.Rand) {
	w.postgres.Crash()
	linger(random, 2*time.Second)
	w.NoError(w.postgres.Start(w.ctx))
	w.db.Reset()
}

// starve reports whether Redis has refused a write.
func (w *torture) starve(random *rand.Rand) bool {
	count := func() string {
		return regexp.MustCompile(`errorstat_OOM:\S*`).FindString(reply(w.env, w.redis.Info(w.ctx, "all")))
	}
	before := count()
	w.do("config", "set", "maxmemory", pick(random, 1, w.info("used_memory:")))
	linger(random, 4*time.Second)
	w.do("config", "set", "maxmemory", 0)
	return count() != before
}
