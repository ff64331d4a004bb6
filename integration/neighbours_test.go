package integration

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/redis/go-redis/v9"

	"github.com/tailpost/tailpost/consumerkit"
	"github.com/tailpost/tailpost/internal/ops/status"
	"github.com/tailpost/tailpost/internal/support/pause"
	"github.com/tailpost/tailpost/internal/wire"
	"github.com/tailpost/tailpost/outbox"
	"github.com/tailpost/tailpost/relay"
)

// countsAdditions is false of Redis 6.2, which therefore cannot show every removal.
func (e *env) countsAdditions() bool {
	e.do("xadd", "probe", "*", "a", "b")
	defer e.do("del", "probe")
	return reply(e, e.redis.XInfoStream(e.ctx, "probe")).EntriesAdded > 0
}

func TestEntriesThatSomeoneElseRemovesAreSentAgainInOrder(t *testing.T) {
	t.Parallel()
	for name, remove := range map[string]func(*env){
		"XADD MAXLEN": func(e *env) { e.do("xadd", "orders", "maxlen", 11, "*", "event_id", "theirs") },
		"XTRIM":       func(e *env) { e.do("xtrim", "orders", "maxlen", 0) },
		"XDEL":        func(e *env) { e.do("xdel", "orders", e.entries("orders")[60].ID) },
	} {
		t.Run(name, func(t *testing.T) {
			e := newEnv(t)
			r := e.startRelay()
			e.declareGroup("orders", "billing")
			e.emit("orders", 10)
			e.Equal(e.sent.ids("orders"), e.drain("orders", "billing", 10))
			e.untilSwept()
			e.emit("orders", 100)
			e.untilLength("orders", 110)

			remove(e)
			e.until("they have come again", func() bool { return e.metric(r.metrics, "tailpost_refilled_events_total") == 100 })
			want := e.sent.ids("orders")[10:]
			if name == "XADD MAXLEN" {
				want = append([]string{"theirs"}, want...)
			}
			e.Equal(want, e.drain("orders", "billing", len(want)))
			e.untilSwept()
			e.Empty(e.read("orders", "billing", 1))
			e.Equal(1, e.metric(r.metrics, "tailpost_removals_total"))
			e.Positive(e.log.count(atWarn("stream", "orders")))
		})
	}
}

func TestRemovalWhileNoRelayRunsIsFound(t *testing.T) {
	e := newEnv(t)
	r := e.startRelay()
	e.declareGroup("orders", "billing")
	e.emit("orders", 3)
	e.untilLength("orders", 3)
	e.untilSwept()
	r.stop()
	e.do("xgroup", "create", "orders", "greedy", "0")
	for _, entry := range e.read("orders", "greedy", 3) {
		e.do("xack", "orders", "greedy", entry.ID)
		e.do("xdel", "orders", entry.ID)
	}
	e.startRelay()
	e.Equal(e.sent.ids("orders"), e.drain("orders", "billing", 3))
}

func TestRelayThatStopsBeforeClearingLeavesThatToTheNext(t *testing.T) {
	e := newEnv(t)
	r := e.startRelay()
	e.declareGroup("orders", "billing")
	e.emit("orders", 10)
	e.untilLength("orders", 10)
	e.untilSwept()
	r.stop()
	e.do("xtrim", "orders", "maxlen", 5)

	// Clearing has to look the entries up in the outbox.
	lock, err := e.db.Begin(e.ctx)
	e.NoError(err)
	_, err = lock.Exec(e.ctx, `LOCK tailpost.outbox`)
	e.NoError(err)
	r = e.startRelay()
	// It warns when it finds the removal. Its metrics cannot tell, because gathering them would wait for the lock.
	e.untilLogged(atWarn("stream", "orders"))
	r.stop()
	e.NoError(lock.Rollback(e.ctx))
	e.startRelay()
	e.until("the refill has come", func() bool { return len(e.entries("orders")) >= 10 })
	e.wantEntries("orders", e.sent.ids("orders")...)
}

func TestSourceThatWithdrawsLeavesItsCountOfRemovals(t *testing.T) {
	e := newEnv(t)
	other := e.withNewDatabase()
	r, _ := e.startRelay(), other.startRelay()
	for _, db := range []*env{e, other} {
		db.declareGroup("orders", "billing")
		db.emit("orders", 5)
	}
	e.untilLength("orders", 10)
	e.untilSwept()
	r.stop()
	e.drain("orders", "billing", 10)
	other.set("orders", relay.StreamSettings{Mode: relay.ModePubSub})
	e.until("the other has trimmed and gone", func() bool {
		return e.length("orders") == 0 && len(reply(e, e.redis.XInfoGroups(e.ctx, "orders"))) == 2
	})
	r = e.startRelay()
	e.untilSwept()
	e.Zero(e.length("orders") + e.metric(r.metrics, "tailpost_removals_total"))
}

func TestHarmlessRemovalsAndOtherSourcesCauseNoRefill(t *testing.T) {
	e := newEnv(t)
	other := e.withNewDatabase()
	other.set("orders", relay.StreamSettings{Keep: time.Millisecond})
	relays := []embedded{e.startRelay(), other.startRelay()}
	for _, db := range []*env{e, other} {
		db.declareGroup("orders", "billing")
	}
	e.declareGroup("private", "billing")
	e.emit("private", 10)
	e.drain("private", "billing", 10)
	for range 3 {
		e.emit("orders", 5)
		other.emit("orders", 5)
		e.drain("orders", "billing", 10)
		other.untilSwept()
	}
	e.emit("private", 5)
	e.untilLength("private", 15)
	if e.countsAdditions() {
		e.do("xdel", "private", e.entries("private")[7].ID)
	}
	e.do("xtrim", "private", "maxlen", 5)
	e.untilSwept()
	for _, r := range relays {
		e.Zero(e.metric(r.metrics, "tailpost_refills_total"))
	}
}

// acknowledgeAndDelete is XACKDEL with ACKED. Before Redis 8.2 it takes the same steps one by one.
func (e *env) acknowledgeAndDelete(key, group, id string) {
	err := e.redis.Do(e.ctx, "xackdel", key, group, "acked", "ids", 1, id).Err()
	if !redis.HasErrorPrefix(err, "unknown command") {
		e.NoError(err)
		return
	}
	e.do("xack", key, group, id)
	for _, g := range reply(e, e.redis.XInfoGroups(e.ctx, key)) {
		pending := reply(e, e.redis.XPendingExt(e.ctx, &redis.XPendingExtArgs{Stream: key, Group: g.Name, Start: id, End: id, Count: 1}))
		upToLastRead := reply(e, e.redis.XRange(e.ctx, key, id, g.LastDeliveredID))
		if len(pending) > 0 || len(upToLastRead) == 0 {
			return
		}
	}
	e.do("xdel", key, id)
}

func TestReaderThatDeletesWhatAllHaveAcknowledgedCausesNoRefill(t *testing.T) {
	e := newEnv(t)
	r := e.startRelay()
	e.declareGroup("orders", "billing")
	var delivered []redis.XMessage
	for range 2 {
		e.emit("orders", 25)
		e.until("the reader has had them", func() bool {
			for _, entry := range e.read("orders", "billing", 25) {
				e.acknowledgeAndDelete("orders", "billing", entry.ID)
				delivered = append(delivered, entry)
			}
			return slices.Contains(eventIDs(delivered), e.lastSent())
		})
		e.untilSwept()
	}
	if !e.countsAdditions() {
		// Redis 6.2 does not say where an XDEL was, so the relay may send entries again to be safe.
		e.Subset(eventIDs(delivered), e.sent.ids("orders"))
		return
	}
	e.Zero(e.metric(r.metrics, "tailpost_removals_total"))
	e.Empty(e.read("orders", "billing", 1))
	e.Equal(e.sent.ids("orders"), eventIDs(delivered))

	// What the relay has seen acknowledged is not held back.
	own, _ := e.group("orders", "tailpost:"+e.sourceID())
	e.Equal(delivered[len(delivered)-1].ID, own.LastDeliveredID)
}

func TestRemovalsThatGoOnHoldTheStreamAndNameTheCause(t *testing.T) {
	e := newEnv(t).tuned(func(v *wire.Timings) { v.RemovalRest.First = 5 * time.Second })
	r := e.startRelay()
	e.declareGroup("orders", "billing")
	stop := e.background(func(ctx context.Context) error {
		for pause.For(ctx, 20*time.Millisecond) {
			e.redis.XTrimMaxLen(ctx, "orders", 2)
		}
		return nil
	})
	e.emit("orders", 20)
	e.Contains(e.untilHeld("orders", wire.HoldRemoved), "Stop its XTRIM, XDEL or XADD MAXLEN")
	e.Equal(3, e.metric(r.metrics, "tailpost_removals_total"))
	stop()

	e.consume(consumerkit.Config{}, apply)
	e.wantApplied("orders")
	e.untilRows(heldLanes, 0)
}

func TestPendingEntriesThatSomeoneDropsAreReadAgain(t *testing.T) {
	t.Parallel()
	for _, name := range []string{"of a running consumer", "of a competing one", "of one that has gone"} {
		t.Run(name, func(t *testing.T) {
			e := newEnv(t)
			e.set("orders", relay.StreamSettings{Keep: time.Millisecond})
			e.write(slices.Repeat([]outbox.Event{{Stream: "orders", Key: "k"}}, 10)...)
			e.relayed()
			gate := make(chan struct{})
			cfg := consumerkit.Config{Name: "pod", Unordered: name == "of a competing one", Concurrency: 1, ShutdownTimeout: 50 * time.Millisecond}
			stop := e.consume(cfg, func(ctx context.Context, tx pgx.Tx, m consumerkit.Message) error {
				select {
				case <-gate:
				case <-ctx.Done():
				}
				return apply(ctx, tx, m)
			})
			e.until("entries are pending", func() bool { return e.redis.Exists(e.ctx, "tailpost:{orders}:unfinished:billing").Val() == 1 })
			e.untilRows(lanesOfBillingAlone, 1)
			if name == "of one that has gone" {
				stop()
			}

			aboutTheGroup := atWarn("stream", "orders", "group", "billing")
			warnings := e.log.count(aboutTheGroup)
			e.Positive(reply(e, e.redis.XGroupDelConsumer(e.ctx, "orders", "billing", "pod")))
			e.until("the relay or the consumer has noticed", func() bool { return e.log.count(aboutTheGroup) > warnings })
			e.untilSwept()
			e.Equal(10, e.length("orders"))
			close(gate)
			stop()
			e.consume(cfg, apply)
			e.untilAcknowledged("billing", "orders")
			e.ElementsMatch(e.sent.ids("orders"), e.effects())
		})
	}
}

func TestEntryDatedTomorrowStopsNeitherTrimmingNorTheLag(t *testing.T) {
	e := newEnv(t)
	e.set("orders", relay.StreamSettings{Keep: time.Second})
	e.do("xadd", "orders", strconv.FormatInt(time.Now().Add(24*time.Hour).UnixMilli(), 10)+"-0", "event_id", "theirs")
	e.startRelay()
	e.createGroup("orders", "billing")
	e.drain("orders", "billing", 1)
	e.emit("orders", 5)
	e.untilGroup("the lag has an age", func(g *status.Group) bool { return g.LagSeconds > 0.2 && g.LagSeconds < 100 })
	e.drain("orders", "billing", 5)
	e.until("it is trimmed", func() bool { return e.length("orders") == 0 })
}

func TestLocalOldSnapshotRestoredAgainAndAgainIsNoClone(t *testing.T) {
	e := bareEnv(t).withNewDatabase()
	server := e.startRedis()
	e = e.withRedis(server.URL())
	e.set("orders", relay.StreamSettings{Keep: time.Millisecond})
	e.startRelayWith(briefly)
	e.declareGroup("orders", "billing")
	for round := range 3 {
		e.emit("orders", 1)
		e.drain("orders", "billing", 1)
		if e.untilRows("tailpost.outbox", 0); round == 0 {
			e.do("save")
		}
	}
	for round := range 4 {
		server.Crash()
		e.NoError(server.Start(e.ctx))
		id := fmt.Sprint("after ", round)
		e.write(outbox.Event{ID: id, Stream: "orders"})
		e.until(id+" arrives", func() bool { return slices.Contains(eventIDs(e.redis.XRange(e.ctx, "orders", "-", "+").Val()), id) })
	}
}

func TestBacklogTricklesThroughASmallRedis(t *testing.T) {
	e := newEnv(t)
	e.startRelay()
	e.declareGroup("orders", "billing")
	e.do("config", "set", "maxmemory", e.info("used_memory:")+2<<20)
	e.write(slices.Repeat([]outbox.Event{{Stream: "orders", Payload: make([]byte, 10<<10)}}, 400)...)
	e.Equal(e.sent.ids("orders"), e.drain("orders", "billing", 400))

	e.write(outbox.Event{Stream: "orders", Payload: make([]byte, 4<<20)})
	e.untilRows(lanesHeldBecause, 1, "Raise maxmemory to at least 17 MiB above")
	e.do("config", "set", "maxmemory", e.info("used_memory:")+17<<20)
	e.drain("orders", "billing", 1)
}
