package integration

import (
	"strconv"
	"testing"
	"time"

	"github.com/tailpost/tailpost/consumerkit"
	"github.com/tailpost/tailpost/internal/wire"
	"github.com/tailpost/tailpost/outbox"
	"github.com/tailpost/tailpost/relay"
)

// In these tests Redis loses data after the shard count has changed, and the retention has passed.

func (e *env) reshardTo(shards int) {
	e.Helper()
	e.set("orders", relay.StreamSettings{Shards: shards, Keep: time.Millisecond})
	e.until("the count is announced", func() bool {
		return e.redis.Get(e.ctx, wire.ShardsKey("orders")).Val() == strconv.Itoa(shards)
	})
	e.untilRows(`tailpost.lanes WHERE stream = 'orders' AND shards = $1`, shards, shards)
}

// leaveAShardBehind has the group finish two shards, of which one has been quiet for longer than the other.
func (e *env) leaveAShardBehind() {
	e.Helper()
	e.reshardTo(2)
	e.emit("orders", 16)
	e.consumeAllAndStop(2)
	e.write(outbox.Event{Stream: "orders", Key: "busy"})
	e.consumeAllAndStop(2)
}

func TestLossInRedisAfterAChangeOfShardsIsNoGap(t *testing.T) {
	e := newEnv(t)
	e.startRelay()
	e.leaveAShardBehind()
	e.reshardTo(3)
	e.cleanOutbox()
	e.reshardTo(2)

	e.do("flushall")
	e.emit("orders", 16)
	e.consumeAllAndStop(2)
}

func TestLocalRedisThatGoesBackToAnotherShardCountIsNoLossOfTheDatabase(t *testing.T) {
	e := bareEnv(t).withNewDatabase()
	server := e.startRedis()
	e = e.withRedis(server.URL())
	r := e.startRelay()
	e.leaveAShardBehind()
	e.do("save")
	e.reshardTo(3)
	e.emit("orders", 16)
	e.consumeAllAndStop(3)
	e.cleanOutbox()
	r.stop()

	server.Crash()
	e.NoError(server.Start(e.ctx))
	e.consume(consumerkit.Config{}, apply)
	e.untilRows(`tailpost.progress`, 2)
	e.untilRows(`tailpost.progress WHERE checkpoint > 0`, 2)
	e.startRelay()
	e.emit("orders", 16)
	e.wantApplied("orders")
	e.Zero(e.recovery().RecoveredAt)
}

func TestDatabaseThatGoesBackWhileRedisIsLostStillFindsItsGap(t *testing.T) {
	e := newEnv(t)
	e.set("orders", relay.StreamSettings{Keep: time.Millisecond})
	e.startRelay()
	own := e.withNewDatabase()
	e.emit("orders", 16)
	own.consumeAllAndStop(1)
	goBack := own.keepCopy()
	e.emit("orders", 16)
	own.consumeAllAndStop(1)
	e.cleanOutbox()

	goBack()
	e.do("flushall")
	e.emit("orders", 16)
	own.consume(consumerkit.Config{}, apply)
	e.untilLogged(atError("reason", "cleaned up"))
	e.Equal(16, own.count("effects"))
}
