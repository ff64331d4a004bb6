package integration

import (
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/tailpost/tailpost/consumerkit"
	"github.com/tailpost/tailpost/internal/wire"
	"github.com/tailpost/tailpost/outbox"
	"github.com/tailpost/tailpost/relay"
)

func TestRedisLossIsRefilled(t *testing.T) {
	t.Parallel()
	for name, lose := range map[string]func(*env){
		"flush":  func(e *env) { e.do("flushall") },
		"delete": func(e *env) { e.do("del", "busy", "quiet") },
		"eviction": func(e *env) {
			e.do("config", "set", "maxmemory-policy", "allkeys-lru")
			e.do("config", "set", "maxmemory", 1)
			e.until("the stream is evicted", func() bool { return reply(e, e.redis.Exists(e.ctx, "quiet")) == 0 })
			e.do("config", "set", "maxmemory", 0)
		},
	} {
		t.Run(name, func(t *testing.T) {
			e := newEnv(t)
			r := e.startRelay()
			e.emit("quiet", 5)
			stop := e.load("busy")
			e.createGroup("quiet", "billing")
			e.createGroup("busy", "billing")
			e.Len(e.read("quiet", "billing", 2), 2) // pending is not acknowledged

			lose(e)
			e.Equal(e.sent.ids("quiet"), e.drain("quiet", "billing", 5))
			stop()
			e.wantStream("busy")
			e.Equal(e.sent.ids("busy"), e.drain("busy", "billing", len(e.sent.ids("busy"))))
			e.GreaterOrEqual(e.metric(r.metrics, "tailpost_refills_total"), 2)
		})
	}
}

func TestBrandNewStreamIsRefilledAfterItsRelayDied(t *testing.T) {
	e := newEnv(t)
	e.do("xgroup", "create", "orders", "billing", "0", "mkstream")
	r := e.spawnRelay("a")
	e.wantStream("orders")
	r.End(syscall.SIGKILL)
	e.do("flushall")
	e.startRelay()
	e.Equal(e.sent.ids("orders"), e.drain("orders", "billing", 1))
}

func TestRefillStartsAtTheFloor(t *testing.T) {
	e := newEnv(t)
	e.exec(`SELECT tailpost.set_stream('orders', keep => '0')`)
	e.startRelay()
	e.createGroup("orders", "billing")
	e.emit("orders", 10)
	e.drain("orders", "billing", 10)
	e.untilFloorIsHead()

	e.emit("orders", 3)
	e.untilLength("orders", 3)
	e.do("flushall")
	e.wantEntries("orders", e.sent.ids("orders")[10:]...)
}

func TestLocalRedisRestartIsRefilled(t *testing.T) {
	t.Parallel()
	for name, snapshot := range map[string]bool{"empty": false, "from an old snapshot": true} {
		t.Run(name, func(t *testing.T) {
			e := bareEnv(t).withNewDatabase()
			server := e.startRedis()
			e = e.withRedis(server.URL())
			e.startRelay()
			e.wantStream("orders")
			if snapshot {
				e.do("save")
			}
			e.createGroup("orders", "billing")
			e.emit("orders", 20)
			e.wantStream("orders")
			e.wantStream("newer")

			server.Crash()
			e.emit("orders", 5)
			e.NoError(server.Start(e.ctx))
			e.wantEntries("newer", e.sent.ids("newer")...)
			e.wantStream("orders")
			e.Equal(e.sent.ids("orders"), e.drain("orders", "billing", 28))
		})
	}
}

func TestGroupDestroyedOnPurposeStaysGone(t *testing.T) {
	e := newEnv(t)
	e.startRelay()
	e.wantStream("orders")
	e.createGroup("orders", "billing")
	e.createGroup("orders", "retired")
	e.do("xgroup", "destroy", "orders", "retired")
	e.until("the group is forgotten", func() bool { return e.count(lanesOfBillingAlone) == 1 })

	e.do("flushall")
	e.drain("orders", "billing", 1)
	_, found := e.group("orders", "retired")
	e.False(found)
}

func TestDeclaredGroupSurvivesALossBeforeAnyRelayRan(t *testing.T) {
	e := newEnv(t)
	e.tailpost("group", "create", "orders", "billing")
	e.do("flushall")
	e.emit("orders", 3)
	e.startRelay()
	e.Equal(e.sent.ids("orders"), e.drain("orders", "billing", 3))
}

func TestStreamIsSharedWithOtherWritersAndDatabases(t *testing.T) {
	e := newEnv(t)
	other := e.withNewDatabase()
	e.do("xadd", "orders", "*", "event_id", "foreign")
	e.startRelay()
	other.startRelayWith(relay.Config{Name: "other"})
	for range 5 {
		e.emit("orders", 10)
		other.emit("orders", 10)
	}
	wantBoth := func(more ...string) {
		e.untilLength("orders", 100+len(more))
		e.untilSwept()
		e.ElementsMatch(append(e.sent.ids("orders"), more...), eventIDs(e.entries("orders")))
	}
	wantBoth("foreign")
	e.do("del", "orders")
	wantBoth()
}

func TestLocalOldSnapshotDoesNotUndoAReplay(t *testing.T) {
	e := bareEnv(t).withNewDatabase()
	server := e.startRedis()
	e = e.withRedis(server.URL())
	e.set("orders", relay.StreamSettings{Keep: time.Millisecond})
	e.startRelay()
	e.createGroup("orders", "billing")
	e.emit("orders", 20)
	e.drain("orders", "billing", 20)
	e.untilFloorIsHead()
	e.do("save")
	e.tailpost("replay", "orders", "--group", "projection", "--yes")
	e.untilLength("orders", 20)

	server.Crash()
	e.NoError(server.Start(e.ctx))
	e.Equal(e.sent.ids("orders"), e.drain("orders", "projection", 20))
}

func TestScaleBacklogLargerThanARedisThatEvictsGetsThrough(t *testing.T) {
	e := newEnv(t)
	e.startRelay()
	e.wantStream("orders")
	e.createGroup("orders", "billing")
	e.do("config", "set", "maxmemory-policy", "allkeys-lru")
	e.do("config", "set", "maxmemory", e.info("used_memory:")+16<<20)
	e.write(slices.Repeat([]outbox.Event{{Stream: "orders", Payload: make([]byte, 64<<10)}}, 500)...)

	// Valkey frees an evicted key in the background and refuses writes meanwhile, so a hold for maxmemory comes first.
	e.until("the hold blames eviction", func() bool { return strings.Contains(e.untilHeld("orders", wire.HoldNoMemory), "keeps evicting") })
	e.consume(consumerkit.Config{}, apply)
	e.wantApplied("orders")
}
