package integration

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"sync"
	"syscall"
	"testing"

	"github.com/tailpost/tailpost/consumerkit"
	"github.com/tailpost/tailpost/integration/internal/proxy"
	"github.com/tailpost/tailpost/internal/wire"
	"github.com/tailpost/tailpost/outbox"
	"github.com/tailpost/tailpost/relay"
)

// subscribe returns a function that waits until exactly these messages and gaps have been heard.
func (e *env) subscribe(s consumerkit.Subscription) (wantHeard func(...string)) {
	var mu sync.Mutex
	var heard []string
	hear := func(what string) []string {
		mu.Lock()
		defer mu.Unlock()
		if what != "" {
			heard = append(heard, what)
		}
		return slices.Clone(heard)
	}
	s.Redis, s.Logger, s.OnGap = e.redis, e.log.logger(), func(context.Context) { hear("gap") }
	e.background(func(ctx context.Context) error {
		return consumerkit.Subscribe(ctx, s, func(_ context.Context, channel string, payload []byte) { hear(channel + " " + string(payload)) })
	})
	var want []string
	return func(more ...string) {
		e.Helper()
		want = append(want, more...)
		e.until("the subscriber has heard "+more[len(more)-1], func() bool { return len(hear("")) >= len(want) })
		e.Equal(want, hear(""))
	}
}

func (e *env) announce(stream, payload string) {
	e.write(outbox.Event{Stream: stream, Payload: []byte(payload)})
}

func TestPubSubAlonePublishesAfterCommitAndKeepsNothing(t *testing.T) {
	e := newEnv(t)
	e.set("cache.users", relay.StreamSettings{Mode: relay.ModePubSub})
	e.startRelayWith(briefly)
	wantHeard := e.subscribe(consumerkit.Subscription{Patterns: []string{"cache.*"}})
	wantHeard("gap")

	e.exec(`BEGIN; SELECT tailpost.emit('cache.users', 'undone'); ROLLBACK`)
	e.announce("cache.users", "\x00\xff")
	wantHeard("cache.users \x00\xff")
	e.untilRows("tailpost.outbox", 0)
	e.Empty(e.keys("*"))
}

func TestRefillAndTakeoverDoNotPublishAgain(t *testing.T) {
	e := newEnv(t)
	e.set("orders", relay.StreamSettings{Mode: relay.ModeBoth})
	r := e.spawnRelay("a")
	wantHeard := e.subscribe(consumerkit.Subscription{Channels: []string{"orders"}})
	wantHeard("gap")
	e.announce("orders", "1")
	wantHeard("orders 1")

	r.End(syscall.SIGKILL)
	e.do("flushall")
	e.startRelay()
	e.announce("orders", "2")
	e.wantEntries("orders", e.sent.ids("orders")...)
	wantHeard("orders 2")
}

func TestSubscribersMoveToAGroupByWayOfBoth(t *testing.T) {
	e := newEnv(t)
	e.startRelay()
	wantHeard := e.subscribe(consumerkit.Subscription{Channels: []string{"orders"}})
	wantHeard("gap")
	e.untilRenewed(1)
	for _, mode := range []string{"pubsub", "both"} {
		e.tailpost("stream", "set", "orders", "--mode", mode)
		e.announce("orders", mode)
		wantHeard("orders " + mode)
	}
	e.wantEntries("orders", e.sent.ids("orders")[1:]...)
}

func TestSubscriberReconnectsAndReportsTheGap(t *testing.T) {
	e := bareEnv(t).withNewRedis()
	via, network := e.viaRedisProxy()
	wantHeard := via.subscribe(consumerkit.Subscription{Channels: []string{"a"}, Patterns: []string{"b*"}})
	wantHeard("gap")
	for _, state := range []proxy.State{proxy.Cut, proxy.Silent} {
		network.Set(state)
		e.do("publish", "a", "missed")
		network.Set(proxy.Working)
		wantHeard("gap")
		e.do("publish", "a", "1")
		e.do("publish", "bee", "2")
		wantHeard("a 1", "bee 2")
	}
}

func TestHeldStreamDeliversItsBacklogBeforeItOnlyPublishes(t *testing.T) {
	e := newEnv(t)
	e.set("orders", relay.StreamSettings{MaxLen: 10})
	e.startRelay()
	e.createGroup("orders", "billing")
	e.emit("orders", 35)
	e.untilHeld("orders", wire.HoldFull)

	e.set("orders", relay.StreamSettings{Mode: relay.ModePubSub})
	e.untilSwept()
	e.Equal(e.sent.ids("orders"), e.drain("orders", "billing", 35))
	e.untilRows(flowingLanesWithoutAKey, 1)
}

func TestChangesOfModeTakeEffectWhereTheyWereMadeThoughNoRelayRuns(t *testing.T) {
	t.Parallel()
	for name, known := range map[string]bool{"on a stream that a relay knows": true, "on a new one": false} {
		t.Run(name, func(t *testing.T) {
			e := newEnv(t)
			if e.tailpost("group", "create", "orders", "billing"); known {
				r := e.startRelay()
				e.declareGroup("orders", "billing")
				r.stop()
			}
			wantHeard := e.subscribe(consumerkit.Subscription{Channels: []string{"orders"}})
			wantHeard("gap")
			var appended []string
			for i, mode := range []relay.Mode{relay.ModeStream, relay.ModePubSub, relay.ModeBoth, relay.ModeStream, relay.ModePubSub} {
				e.set("orders", relay.StreamSettings{Mode: mode})
				e.announce("orders", fmt.Sprint(i, " ", mode))
				if mode != relay.ModePubSub {
					appended = append(appended, e.sent.ids("orders")[i])
				}
			}
			e.startRelayWith(briefly)
			wantHeard("orders 1 pubsub", "orders 2 both", "orders 4 pubsub")
			e.Equal(appended, e.drain("orders", "billing", 3))
			e.untilRows("tailpost.outbox", 0)
			e.Empty(e.read("orders", "billing", 1))
		})
	}
}

func TestEventWrittenBeforeAChangeOfModeAndCommittedAfterReachesItsGroup(t *testing.T) {
	e := newEnv(t)
	e.startRelay()
	e.declareGroup("orders", "billing")
	tx := e.begin()
	e.execIn(tx, `SELECT tailpost.emit('orders', '', event_id => 'late')`)
	e.tailpost("stream", "set", "orders", "--mode", "pubsub")
	e.NoError(tx.Commit(e.ctx))
	e.Equal([]string{"late"}, e.drain("orders", "billing", 1))
	e.untilRows(levelLanesWithoutAKey, 1)
}

func TestLocalPublishingLeavesAPrimaryThatWasDemoted(t *testing.T) {
	e := bareEnv(t).withNewDatabase()
	old, promoted := e.withRedis(e.startRedis().URL()), e.startRedis()
	via, network := old.viaRedisProxy()
	e.set("cache", relay.StreamSettings{Mode: relay.ModePubSub})
	r := via.startRelay()
	e.announce("cache", "before")
	e.until("it is sent", func() bool { return e.metric(r.metrics, "tailpost_pubsub_messages_total", "sent") == 1 })

	wantHeard := e.withRedis(promoted.URL()).subscribe(consumerkit.Subscription{Channels: []string{"cache"}})
	wantHeard("gap")
	network.Redirect(promoted.Addr())
	old.do("replicaof", "127.0.0.1", promoted.Port)
	for i := range 7 {
		e.announce("cache", strconv.Itoa(i))
		wantHeard("cache " + strconv.Itoa(i))
	}
}
