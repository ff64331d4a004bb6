package integration

import (
	"context"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/tailpost/tailpost/consumerkit"
	"github.com/tailpost/tailpost/internal/ops/status/cure"
	"github.com/tailpost/tailpost/internal/support/pause"
	"github.com/tailpost/tailpost/internal/wire"
	"github.com/tailpost/tailpost/outbox"
	"github.com/tailpost/tailpost/relay"
)

// The streams here have room for one event, and get two. That makes status advise this length limit.
const roomyMaxLen = 4

func (e *env) limitToOneEvent(stream string) { e.set(stream, relay.StreamSettings{MaxLen: 1}) }

// untilLastIsSent waits until the stream has the last event that was written to it.
func (e *env) untilLastIsSent(stream string) {
	e.Helper()
	ids := e.sent.ids(stream)
	e.until(stream+" has its last event", func() bool {
		last := eventIDs(e.redis.XRevRangeN(e.ctx, stream, "+", "-", 1).Val())
		return len(last) == 1 && last[0] == ids[len(ids)-1]
	})
}

func TestEachCureOfAFullStreamFreesIt(t *testing.T) {
	t.Parallel()
	for name, stopped := range map[string][]string{
		"no group":   nil,
		"one group":  {"old"},
		"two groups": {"old", "older"},
	} {
		t.Run(name, func(t *testing.T) {
			e := newEnv(t)
			e.startRelay()
			e.tryEachCure("orders", func(stream string) string {
				e.limitToOneEvent(stream)
				for _, name := range stopped {
					e.declareGroup(stream, name)
				}
				e.emit(stream, 2)
				e.untilHeld(stream, wire.HoldFull)
				return cure.EndWait(cure.Wait{
					Stream: stream, Groups: len(stopped), Stopped: stopped, RoomyMaxLen: roomyMaxLen,
				})
			}, e.untilLastIsSent)
		})
	}
}

func TestAStreamThatAPausedGroupHoldsIsFreedByResumingIt(t *testing.T) {
	e := newEnv(t)
	e.startRelay()
	e.tryEachCure("orders", func(stream string) string {
		e.limitToOneEvent(stream)
		e.declareGroup(stream, "billing")
		e.tailpost("group", "pause", stream, "billing")
		e.consume(consumerkit.Config{Stream: stream}, apply)
		e.emit(stream, 2)
		text := cure.EndWait(cure.Wait{Stream: stream, Groups: 1, Paused: []string{"billing"}, RoomyMaxLen: roomyMaxLen})
		e.True(strings.HasPrefix(commandInCure.FindString(text), "`tailpost group resume"), text)
		e.NotContains(text, "group drop")
		return text
	}, e.untilLastIsSent)
}

func TestTheCureOfAStreamThatOneEventHoldsLeadsToThatEvent(t *testing.T) {
	e := newEnv(t)
	e.limitToOneEvent("orders")
	e.startRelay()
	e.consume(consumerkit.Config{HandlerTimeout: time.Hour}, func(context.Context, pgx.Tx, consumerkit.Message) error {
		<-e.ctx.Done()
		return nil
	})
	e.emit("orders", 2)
	c := e.untilCure(cure.EndWait(cure.Wait{Stream: "orders", Groups: 1, EventID: "e1", RoomyMaxLen: roomyMaxLen}))
	c.Contains(c.run("trace"), "billing")
	c.run("stream set")
	e.untilLastIsSent("orders")
}

func TestTheCureOfAStreamThatHasToDrainFreesIt(t *testing.T) {
	e := newEnv(t)
	e.startRelay()
	e.declareGroup("orders", "old")
	e.wantStream("orders")
	e.set("orders", relay.StreamSettings{Shards: 2})
	e.tryEachCure("orders", func(stream string) string {
		e.untilHeld(stream, wire.HoldResharding)
		return cure.EndWait(cure.Wait{Stream: stream, Groups: 1, Stopped: []string{"old"}})
	}, func(string) {
		e.emit("orders", 1)
		e.until("a new shard has the event", func() bool { return e.length("orders:0")+e.length("orders:1") > 0 })
	})
}

func TestTheRelaysCuresForWhatRedisRefusesWork(t *testing.T) {
	e := newEnv(t)
	e.do("set", "taken", "a string")
	e.startRelay()
	e.emit("taken", 1)
	c := e.untilCure(cure.AsTheRelaySays(e.untilHeld("taken", wire.HoldBadKey)))
	e.do("rename", "taken", "elsewhere")
	c.untilGone()

	e.do("acl", "setuser", "default", "-xadd")
	e.emit("refused", 1)
	e.untilCure(cure.AsTheRelaySays(e.untilHeld("refused", wire.HoldRefused)))
	e.do("acl", "setuser", "default", "+xadd")
	e.untilLastIsSent("refused")

	e.fillRedis()
	e.untilCure(cure.AsTheRelaySays(e.untilHeld("orders", wire.HoldNoMemory)))
	c = e.untilCure(cure.FreeMemory())
	e.do("config", "set", "maxmemory", 1<<30)
	c.untilGone()
	e.untilLength("orders", len(e.sent.ids("orders")))
}

func TestTheRelaysCureForRemovedEntriesWorks(t *testing.T) {
	e := newEnv(t).tuned(func(v *wire.Timings) { v.RemovalRest.First = time.Hour })
	e.startRelay()
	e.declareGroup("orders", "billing")
	e.background(func(ctx context.Context) error {
		for pause.For(ctx, 20*time.Millisecond) {
			e.redis.XTrimMaxLen(ctx, "orders", 2)
		}
		return nil
	})
	e.emit("orders", 20)
	c := e.untilCure(cure.AsTheRelaySays(e.untilHeld("orders", wire.HoldRemoved)))
	c.run("stream set")
	e.emit("orders", 1)
	e.untilLastIsSent("orders")
}

func TestTheRelaysCureForASourceThatHasGoneWorks(t *testing.T) {
	e := newEnv(t)
	gone := e.withNewDatabase()
	gone.set("orders", relay.StreamSettings{Shards: 2, Keep: time.Millisecond})
	r := gone.startRelay()
	gone.consume(consumerkit.Config{DB: e.db}, apply)
	gone.emit("orders", 1)
	e.untilEffects(1)
	r.stop()

	e.startRelay()
	e.emit("orders", 1)
	c := e.untilCure(cure.AsTheRelaySays(e.untilHeld("orders", wire.HoldDisagreed)))
	c.run("source retire")
	e.untilEffects(2)
}

func TestTheCuresForACopyOfADatabaseWork(t *testing.T) {
	e := newEnv(t)
	name := value[string](e, `SELECT current_database()::text`)
	e.db.Reset()
	clone := e.withDatabase(e.createDatabase("TEMPLATE " + name))
	relays := map[*env]embedded{e: e.startRelay(), clone: clone.startRelay()}
	stopLoads := []func(){e.load("orders"), clone.load("orders")}
	halted := e
	e.until("one of the two is halted", func() bool {
		if clone.count(lanesHeldAs, wire.HoldCloned) > 0 {
			halted = clone
		}
		return halted.count(lanesHeldAs, wire.HoldCloned) > 0
	})
	for _, stop := range stopLoads {
		stop()
	}

	// The one that has halted plays the copy.
	original := e
	if halted == e {
		original = clone
	}
	c := halted.untilCure(cure.AsTheRelaySays(halted.untilHeld("orders", wire.HoldCloned)))
	c.run("source renew")
	relays[original].stop()
	original.startRelay()
	c.untilGone()

	c = original.untilCure(cure.SeparateSources(halted.sourceID()))
	relays[halted].stop()
	c.run("source retire")
	c.untilGone()
}

func TestTheCuresForAStreamAndAGroupThatMissEachOtherWork(t *testing.T) {
	e := newEnv(t)
	e.startRelay()
	e.wantStream("news")
	c := e.untilCure(cure.ReadStream("news"))
	c.run("stream set")
	c.untilGone()

	e.consume(consumerkit.Config{}, apply)
	c = e.untilCure(cure.CheckStreamName())
	e.write(outbox.Event{Stream: "orders"})
	c.untilGone()
}
