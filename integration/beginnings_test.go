package integration

import (
	"syscall"
	"testing"
	"time"

	"github.com/tailpost/tailpost/consumerkit"
	"github.com/tailpost/tailpost/outbox"
	"github.com/tailpost/tailpost/relay"
)

// beginBillingAtV3 starts group billing when v1 and v2 have been trimmed. They are in one batch with v3, so the floor
// is still below them.
func (e *env) beginBillingAtV3() {
	e.set("orders", relay.StreamSettings{Keep: time.Millisecond})
	e.startRelay()
	e.createGroup("orders", "early")
	version := func(id string) outbox.Event { return outbox.Event{ID: id, Stream: "orders", Key: "order"} }
	e.write(version("v1"), version("v2"), version("v3"))
	e.drain("orders", "early", 2)
	e.until("only v3 is left", func() bool { return e.length("orders") == 1 })
	e.consume(consumerkit.Config{}, apply)
	e.untilEffects(1)
	e.untilRows(`tailpost.beginnings WHERE group_name = 'billing'`, 1)
}

func TestGroupSkipsAReplayOfEventsFromBeforeItBegan(t *testing.T) {
	e := newEnv(t)
	e.beginBillingAtV3()
	e.tailpost("replay", "orders", "--group", "search", "--yes")
	own := e.withNewDatabase()
	own.consume(consumerkit.Config{Group: "search"}, apply)
	e.writeVersions(4, 4)

	own.untilEffects(4)
	e.Equal([]string{"v1", "v2", "v3", "v4"}, own.effects())
	e.untilRows(`effects WHERE event_id = 'v4'`, 1)
	e.Equal([]string{"v3", "v4"}, e.effects())
}

func TestGroupSkipsARefillOfEventsFromBeforeItBegan(t *testing.T) {
	e := newEnv(t)
	e.beginBillingAtV3()
	e.do("flushall")
	e.writeVersions(4, 4)

	e.untilRows(`effects WHERE event_id = 'v4'`, 1)
	e.Equal([]string{"v3", "v4"}, e.effects())
	e.Equal([]string{"v1", "v2", "v3", "v4"}, e.drain("orders", "early", 4))
}

func TestReplaySkipsEventsWhoseIDsAnOlderReleaseHadPruned(t *testing.T) {
	e := bareEnv(t).withEmptyDatabase().withNewRedis()
	e.tailpostOf(release4, "migrate", "up")
	e.exec(effectsTable)
	e.exec(`SELECT tailpost.set_stream('orders', keep => '0')`)
	olderRelay := e.spawnOf(release4, "tailpost", "relay", "--listen", e.freeAddress())
	olderConsumer := e.spawnOf(release4, "consumer")
	e.exec(`SELECT tailpost.emit('orders', '', key => 'order', event_id => 'v1')`)
	e.untilRows(`tailpost.lanes, tailpost.outbox o WHERE floor_id = o.id`, 1)
	olderConsumer.End(syscall.SIGTERM)
	olderRelay.End(syscall.SIGTERM)
	e.emptyTable("inbox")

	e.tailpost("migrate", "up")
	e.startRelay()
	e.consume(consumerkit.Config{}, apply)
	e.tailpost("replay", "orders", "--yes")
	e.writeVersions(2, 2)
	e.untilRows(`effects WHERE event_id = 'v2'`, 1)
	e.Equal([]string{"v1", "v2"}, e.effects())
	e.Positive(e.deliveries("skipped"))
}

func TestGroupOfAShardedStreamBeginsAtItsOldestEntries(t *testing.T) {
	e := newEnv(t)
	e.set("orders", relay.StreamSettings{Shards: 2, Keep: time.Millisecond})
	e.tailpost("group", "create", "orders", "early")
	e.startRelay()
	stopEarly := e.withNewDatabase().consume(consumerkit.Config{Group: "early"}, apply)
	e.emit("orders", 32)
	e.untilAcknowledged("early", "orders:0", "orders:1")
	e.until("both shards are trimmed", func() bool { return e.length("orders:0")+e.length("orders:1") == 0 })
	stopEarly()
	e.emit("orders", 32)
	e.consume(consumerkit.Config{}, apply)
	e.untilEffects(32)

	e.tailpost("replay", "orders", "--yes")
	e.until("the earlier events are skipped", func() bool { return e.deliveries("skipped") == 32 })
	e.ElementsMatch(e.sent.ids("orders")[32:], e.effects())
}
