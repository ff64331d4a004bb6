package integration

import (
	"fmt"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/tailpost/tailpost/consumerkit"
	"github.com/tailpost/tailpost/internal/ops/status"
	"github.com/tailpost/tailpost/internal/wire"
	"github.com/tailpost/tailpost/outbox"
	"github.com/tailpost/tailpost/relay"
)

func TestBadKeyHoldsOnlyItsStream(t *testing.T) {
	e := newEnv(t)
	e.do("set", "orders", "a string")
	r := e.startRelay()
	e.write(outbox.Event{Stream: "good"}, outbox.Event{Stream: "orders"}, outbox.Event{Stream: "good"})
	e.Contains(e.untilHeld("orders", wire.HoldBadKey), `"orders" holds something other than a stream`)
	e.emit("orders", 5)
	e.wantStream("good")
	e.until("the relay is ready", func() bool { return r.Ready() == nil })
	e.Equal("a string", reply(e, e.redis.Get(e.ctx, "orders")))

	e.do("del", "orders")
	e.wantStream("orders")
	e.Equal(1, e.log.count(streamHeld))
}

func TestAbandonedGroupHoldsItsStreamAndLosesNothing(t *testing.T) {
	e := newEnv(t)
	e.set("orders", relay.StreamSettings{MaxLen: 10, Keep: time.Millisecond})
	e.startRelay()
	e.createGroup("orders", "abandoned")
	e.createGroup("orders", "billing")
	e.emit("orders", 35)
	ids := e.sent.ids("orders")
	e.Equal(ids[:10], e.drain("orders", "billing", 10))
	e.Len(e.read("orders", "abandoned", 4), 4) // pending, and the rest unread

	e.untilSwept()
	e.Contains(e.untilHeld("orders", wire.HoldFull), `group "abandoned" has entries to acknowledge`)
	e.Equal(ids[:10], eventIDs(e.entries("orders")))

	e.tailpost("group", "drop", "orders", "abandoned", "--yes")
	e.Equal(ids[10:], e.drain("orders", "billing", 25))
}

func TestStreamWithoutAGroupIsHeldUntilToldToTrim(t *testing.T) {
	e := newEnv(t)
	e.startRelay()
	e.tailpost("stream", "set", "orders", "--max-len", "10", "--keep", "0s")
	e.emit("orders", 25)
	e.Contains(e.untilHeld("orders", wire.HoldFull), "no group reads it")
	e.Equal(e.sent.ids("orders")[:10], eventIDs(e.entries("orders")))

	e.tailpost("stream", "set", "orders", "--max-len", "12")
	e.wantEntries("orders", e.sent.ids("orders")[:12]...)
	e.tailpost("stream", "set", "orders", "--on-full", "trim")
	e.wantEntries("orders", e.sent.ids("orders")[13:]...)
	e.Equal(status.Settings{MaxLen: 12, OnFull: "trim", Shards: 1, Mode: "stream"}, ask[status.Stream](e, "stream", "show", "orders").Settings)
}

func TestAcknowledgedEntriesStayForKeep(t *testing.T) {
	e := newEnv(t)
	e.startRelay()
	e.emit("orders", 10)
	e.createGroup("orders", "billing")
	e.drain("orders", "billing", 6)
	e.untilSwept()
	e.Equal(10, e.length("orders"))

	e.set("orders", relay.StreamSettings{Keep: time.Millisecond})
	e.untilSwept()
	e.Equal(e.sent.ids("orders")[6:], eventIDs(e.entries("orders")))
}

// fillRedis leaves the stream held because Redis is at maxmemory.
func (e *env) fillRedis() {
	e.do("config", "set", "maxmemory", e.info("used_memory:")+8<<20)
	e.write(slices.Repeat([]outbox.Event{{Stream: "orders", Payload: make([]byte, 64<<10)}}, 400)...)
	e.untilHeld("orders", wire.HoldNoMemory)
}

func TestFullRedisRecoversAsAConsumerCatchesUp(t *testing.T) {
	e := newEnv(t)
	e.startRelay()
	e.fillRedis()
	e.consume(consumerkit.Config{}, apply) // it has to create its group in the full Redis
	e.wantApplied("orders")
}

func TestScaleTenThousandStreamsFlowPastOneThatIsHeld(t *testing.T) {
	e := newEnv(t)
	const streams = 10_000
	e.do("set", "s0", "a string")
	e.spawnRelay("a")
	wantEach := func(length int) {
		for n := 1; n < streams; n++ {
			if key := "s" + strconv.Itoa(n); n%50 == 49 {
				e.untilLength(key, length)
			}
		}
		e.until(fmt.Sprintf("every stream has %d entries", length), func() bool {
			wrong, err := e.redis.Eval(e.ctx, `for n = 1, ARGV[1] - 1 do
				if redis.call('XLEN', 's' .. n) ~= tonumber(ARGV[2]) then return n end end return 0`, nil, streams, length).Int()
			return err == nil && wrong == 0
		})
	}
	for round := range 2 {
		e.exec(`INSERT INTO tailpost.outbox (stream, payload) SELECT 's' || n % $1::int, '' FROM generate_series(1, 2 * $1::int) n`, streams)
		wantEach(2 * (round + 1))
	}
	e.untilHeld("s0", wire.HoldBadKey)
	e.Len(ask[status.Status](e, "status").Streams, streams)

	e.do("flushall")
	wantEach(4)
	e.untilLength("s0", 4)
	e.wantFewerLinesThan(30)
}

func TestGroupThatWasMovedBackKeepsItsEntries(t *testing.T) {
	e := newEnv(t)
	e.set("orders", relay.StreamSettings{Keep: time.Hour})
	e.startRelay()
	e.createGroup("orders", "billing")
	e.emit("orders", 10)
	e.drain("orders", "billing", 9)
	e.Len(e.read("orders", "billing", 1), 1)
	e.do("xgroup", "setid", "orders", "billing", "0")

	e.set("orders", relay.StreamSettings{Keep: time.Millisecond})
	e.untilSwept()
	e.Equal(10, e.length("orders"))
}
