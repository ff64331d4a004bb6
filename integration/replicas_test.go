package integration

import (
	"context"
	"math/rand/v2"
	"strconv"
	"syscall"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/tailpost/tailpost/consumerkit"
	"github.com/tailpost/tailpost/integration/internal/proxy"
	"github.com/tailpost/tailpost/internal/support/localstack"
	"github.com/tailpost/tailpost/internal/support/pause"
	"github.com/tailpost/tailpost/internal/wire"
	"github.com/tailpost/tailpost/outbox"
	"github.com/tailpost/tailpost/relay"
)

func TestKeysRunSideBySide(t *testing.T) {
	e := newEnv(t)
	for _, key := range []string{"a", "a", "b", "c"} {
		e.inject(key+strconv.Itoa(e.length("orders")), key)
	}
	g := newGate()
	e.consume(consumerkit.Config{Concurrency: 3}, func(ctx context.Context, tx pgx.Tx, m consumerkit.Message) error {
		if err := g.pass(ctx); err != nil {
			return err
		}
		return apply(ctx, tx, m)
	})
	e.untilAt(g, 3)
	close(g.open)
	e.untilEffects(4)
	e.Equal([]string{"a0", "a1"}, column[string](e, `SELECT event_id FROM effects WHERE key = 'a' ORDER BY n`))
}

func TestLostReadReplyKeepsOrder(t *testing.T) {
	e := newEnv(t)
	e.startRelay()
	via, network := e.viaRedisProxy()
	via.consume(consumerkit.Config{}, apply)
	stop := e.load("orders")
	for round := 1; round <= 15; round++ {
		e.untilEffects(e.count("effects") + 10)
		network.LoseReplies(":lease:", 1)
		e.until("a reply is lost", func() bool { return network.Lost() == round })
	}
	stop()
	e.wantApplied("orders")
}

func TestSlowHandlerKeepsItsEntries(t *testing.T) {
	t.Parallel()
	for name, unordered := range map[string]bool{"ordered": false, "unordered": true} {
		t.Run(name, func(t *testing.T) {
			e := newEnv(t)
			e.inject("slow", "k")
			e.inject("queued", "k")
			g := newGate()
			cfg := consumerkit.Config{Name: "first", Concurrency: 1, Unordered: unordered, ClaimTimeout: 3 * time.Second, HandlerTimeout: time.Hour}
			e.consume(cfg, g.before("slow"))
			e.untilAt(g, 1)
			cfg.Name = "rival"
			e.consume(cfg, g.before("slow"))

			e.until("the handler has outlasted the claim timeout and the lease", func() bool {
				return e.count(`pg_stat_activity WHERE datname = current_database() AND xact_start < now() - interval '7 s'`) > 0
			})
			e.Equal(map[string]int64{"first": 2}, reply(e, e.redis.XPending(e.ctx, "orders", "billing")).Consumers)
			close(g.open)
			e.untilAcknowledged("billing", "orders")
			e.Equal([]string{"slow", "queued"}, e.effects())
		})
	}
}

func TestUnorderedConsumersCompeteAndTakeOver(t *testing.T) {
	e := newEnv(t)
	e.startRelay()
	e.emit("orders", 40)
	e.untilLength("orders", 40)
	e.do("xgroup", "create", "orders", "billing", "0")
	e.read("orders", "billing", 10) // by a consumer that then dies

	g := newGate()
	for _, name := range []string{"a", "b"} {
		e.consume(consumerkit.Config{Name: name, Concurrency: 1, Unordered: true, ClaimTimeout: time.Second}, func(ctx context.Context, tx pgx.Tx, m consumerkit.Message) error {
			if err := g.pass(ctx); err != nil {
				return err
			}
			return apply(ctx, tx, m)
		})
	}
	e.untilAt(g, 2)
	close(g.open)
	e.untilAcknowledged("billing", "orders")
	e.ElementsMatch(e.sent.ids("orders"), e.effects())
}

func TestOwnerFrozenInATransactionIsSucceeded(t *testing.T) {
	e := newEnv(t)
	e.startRelay()
	frozen := e.spawn(child{Name: "frozen", Freezes: true, HandlerTimeout: 6 * time.Second})
	e.write(outbox.Event{Stream: "orders", Key: "k", Type: "freeze"}, outbox.Event{Stream: "orders", Key: "k"})
	e.untilPrinted("freezing")
	e.consume(consumerkit.Config{MaxAttempts: 1}, apply)
	e.emit("orders", 20)
	e.wantApplied("orders")

	frozen.Signal(syscall.SIGCONT)
	e.emit("orders", 20)
	e.wantApplied("orders")
	frozen.End(syscall.SIGTERM)
	e.wantApplied("orders")
}

func TestDeadConsumersAreRemovedWithoutTheirEntries(t *testing.T) {
	e := newEnv(t)
	e.do("xgroup", "create", "orders", "billing", "0", "mkstream")
	var ids []string
	for pod := range 200 {
		name := "pod-" + strconv.Itoa(pod)
		e.inject(name, "k")
		e.do("xreadgroup", "group", "billing", name, "streams", "orders", ">")
		ids = append(ids, name)
	}
	e.consume(consumerkit.Config{}, apply)
	e.until("one consumer is left", func() bool { g, _ := e.group("orders", "billing"); return g.Consumers == 1 })
	e.untilAcknowledged("billing", "orders")
	e.Equal(ids, e.effects())
}

func TestSIGTERMFinishesWorkAndHandsOver(t *testing.T) {
	e := newEnv(t)
	e.startRelay()
	lock := e.begin()
	e.execIn(lock, `SELECT pg_advisory_xact_lock(7)`)
	leftNothing := func(p *localstack.Process) {
		e.Zero(p.State().ExitCode())
		g, found := e.group("orders", "billing")
		e.True(found)
		e.Zero(g.Pending)
		e.Zero(g.Consumers)
		for _, kind := range []string{"owners", "members", "tries", "unfinished"} {
			e.Empty(e.keys(wire.GroupKey("orders", kind, "billing")), "a successor has nothing to wait for or clear away")
		}
	}

	idle := e.spawn(child{Name: "idle"})
	e.emit("orders", 1)
	e.untilAcknowledged("billing", "orders")
	idle.Signal(syscall.SIGTERM)
	leftNothing(idle)

	busy := e.spawn(child{Name: "busy", HandlerTimeout: time.Minute})
	e.write(outbox.Event{Stream: "orders", Type: "lock"})
	e.untilWaitingForALock()
	e.Equal("busy", e.redis.XInfoConsumers(e.ctx, "orders", "billing").Val()[0].Name)
	busy.Signal(syscall.SIGTERM)
	e.until("it has begun to stop", func() bool { return reply(e, e.redis.Exists(e.ctx, "tailpost:{orders}:members:billing")) == 0 })
	e.NoError(lock.Commit(e.ctx))
	leftNothing(busy)
	e.Equal(e.sent.ids("orders"), e.effects())
}

func TestShutdownInterruptsASlowHandlerAtNoCost(t *testing.T) {
	e := newEnv(t)
	e.inject("a", "k")
	g := newGate()
	stop := e.consume(consumerkit.Config{MaxAttempts: 1, ShutdownTimeout: time.Millisecond, HandlerTimeout: time.Hour}, g.before("a"))
	e.untilAt(g, 1)
	stop()
	e.consume(consumerkit.Config{MaxAttempts: 1}, apply)
	e.untilAcknowledged("billing", "orders")
	e.Equal([]string{"a"}, e.effects())
}

func TestThreeConsumerProcessesInChaos(t *testing.T) {
	e := newEnv(t)
	e.set("orders", relay.StreamSettings{Shards: 3})
	e.startRelay()
	spawn := func(n int) *localstack.Process {
		// A lease that runs out on a busy machine is only more chaos.
		return e.spawn(child{Name: "pod-" + strconv.Itoa(n), Flaky: true, Lease: 2 * time.Second})
	}
	pods := []*localstack.Process{spawn(0), spawn(1), spawn(2)}
	stop := e.load("orders")
	random := rand.New(rand.NewPCG(4, 4))
	for round := range 6 {
		e.untilEffects(e.count("effects") + 100)
		switch n := random.IntN(len(pods)); round % 3 {
		case 0:
			pods[n].End(syscall.SIGKILL)
			pods[n] = spawn(n)
		case 1:
			pods[n].Signal(syscall.SIGSTOP)
			e.untilEffects(len(e.sent.ids("orders")) + 100)
			pods[n].Signal(syscall.SIGCONT)
		case 2:
			e.do("flushall")
		}
	}
	stop()
	e.wantApplied("orders")
	e.Positive(e.count(`effects WHERE attempt > 1`))
}

func TestBusyUnorderedConsumerClaimsWhatWasAbandoned(t *testing.T) {
	e := newEnv(t)
	e.inject("abandoned", "")
	e.do("xgroup", "create", "orders", "billing", "0")
	e.read("orders", "billing", 1)
	e.startRelay()
	e.emit("orders", 5000)
	e.untilLength("orders", 5001)

	// Slow enough that the backlog outlasts the test's patience.
	e.consume(consumerkit.Config{Unordered: true, ClaimTimeout: 2 * time.Second}, func(ctx context.Context, tx pgx.Tx, m consumerkit.Message) error {
		pause.For(ctx, 330*time.Millisecond)
		return apply(ctx, tx, m)
	})
	e.untilRows(`effects WHERE event_id = 'abandoned'`, 1)
}

func TestOwnerCutOffFromPostgresStandsAside(t *testing.T) {
	e := newEnv(t).tuned(func(v *wire.Timings) { v.StandAsideAfter = time.Second })
	e.startRelay()
	remote, network := e.viaPostgresProxy()
	remote.consume(consumerkit.Config{MaxAttempts: 1}, apply)
	e.emit("orders", 1)
	e.untilAcknowledged("billing", "orders")
	stopStandby := e.consume(consumerkit.Config{MaxAttempts: 1}, apply)

	network.Set(proxy.Cut)
	e.emit("orders", 20)
	e.wantApplied("orders")

	network.Set(proxy.Working)
	stopStandby()
	e.emit("orders", 20)
	e.wantApplied("orders")
}
