package integration

import (
	"testing"
	"time"

	"github.com/tailpost/tailpost/consumerkit"
	"github.com/tailpost/tailpost/internal/wire"
	"github.com/tailpost/tailpost/relay"
)

// Nothing in these tests takes a database back, so no consumer may think that it has gone back.

func TestLocalRestartsRaiseNoAlarm(t *testing.T) {
	e := bareEnv(t).withNewDatabase()
	redis := e.startRedis()
	e = e.withRedis(redis.URL())
	e.set("orders", relay.StreamSettings{Shards: 2, Keep: time.Millisecond})
	e.startRelay()
	own := e.withRewindableDatabase("synchronous_commit=off", "wal_writer_delay=10s")
	own.exec(`CHECKPOINT`)
	own.callOutside(consumerkit.Config{Name: "a"})
	own.callOutside(consumerkit.Config{Name: "b"})

	restartRedis := func() {
		redis.Crash()
		e.NoError(redis.Start(e.ctx))
	}
	for _, disturb := range []func(){
		own.restart,
		restartRedis, // it comes back empty
		func() { e.do("save") },
		own.restart,
		restartRedis, // it comes back with checkpoints from before the last restart of Postgres
		func() {},
	} {
		e.emit("orders", 32)
		own.untilCheckpointed(2)
		disturb()
	}
	e.Zero(e.recoveries())
}

func TestLocalCrashThatLosesOnlyUnacknowledgedCommitsRaisesNoAlarm(t *testing.T) {
	e := newEnv(t)
	e.startRelay()
	own := e.withRewindableDatabase("synchronous_commit=off", "wal_writer_delay=10s")
	own.exec(`CHECKPOINT`)
	own.consume(consumerkit.Config{}, apply)
	stopLoad := e.load("orders")
	for range 2 {
		own.untilEffects(own.count("effects") + 50)
		own.restart()
	}
	stopLoad()
	own.wantApplied("orders")
	e.Zero(e.recoveries())
}

func TestOperatorsRaiseNoAlarm(t *testing.T) {
	e := newEnv(t)
	e.set("orders", relay.StreamSettings{Keep: time.Millisecond})
	e.startRelay()
	own := e.withNewDatabase()
	own.consume(consumerkit.Config{}, apply)

	shards := 1
	reshard := func(count int) func() {
		return func() {
			shards = count
			e.set("orders", relay.StreamSettings{Shards: count})
			own.untilRows(shardsWithPositions, count)
		}
	}
	for _, operate := range []func(){
		func() { own.consume(consumerkit.Config{Name: "second"}, apply) },
		reshard(3),
		func() { e.do("flushall") },
		func() { e.tailpost("replay", "orders", "--yes") },
		reshard(1),
		func() {
			e.tailpost("group", "pause", "orders", "billing")
			e.tailpost("group", "resume", "orders", "billing")
		},
		func() {},
	} {
		e.emit("orders", 32)
		own.untilCheckpointed(shards)
		operate()
	}
	e.Zero(e.recoveries())
}

func TestGroupThatIsDroppedAndMadeAgainRaisesNoAlarm(t *testing.T) {
	e := newEnv(t)
	e.set("orders", relay.StreamSettings{Keep: time.Millisecond})
	e.startRelayWith(relay.Config{Retention: time.Millisecond})
	e.createGroup("orders", "other")
	e.emit("orders", 4)
	e.consumeAllAndStop(1)
	e.tailpost("group", "drop", "orders", "billing", "--yes")
	e.Empty(e.keys(wire.GroupKey("orders", "checkpoint", "billing")))

	// The group misses these, and they are deleted.
	e.emit("orders", 4)
	e.drain("orders", "other", 8)
	e.untilRows("tailpost.outbox", 0)

	e.consume(consumerkit.Config{}, apply)
	e.emit("orders", 4)
	e.untilEffects(8)
	e.Zero(e.recoveries())
}
