package integration

import (
	"hash/crc32"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/tailpost/tailpost/consumerkit"
	"github.com/tailpost/tailpost/internal/ops/status"
	"github.com/tailpost/tailpost/internal/support/localstack"
	"github.com/tailpost/tailpost/internal/wire"
	"github.com/tailpost/tailpost/outbox"
	"github.com/tailpost/tailpost/relay"
)

// sentTo lists the events of orders that belong in one shard, by the documented rule.
func (e *env) sentTo(shard, shards uint32) (ids []string) {
	for _, event := range e.sent.events("orders") {
		by := event.Key
		if by == "" {
			by = event.ID
		}
		if crc32.ChecksumIEEE([]byte(by))%shards == shard {
			ids = append(ids, event.ID)
		}
	}
	return ids
}

func TestShardsAreRoutedRefilledAndHeldEachByItself(t *testing.T) {
	e := newEnv(t)
	e.startRelay()
	e.tailpost("stream", "set", "orders", "--shards", "3")
	e.write(outbox.Event{ID: "no key", Stream: "orders"})
	e.emit("orders", 60)
	wantShards := func(shards ...uint32) {
		for _, shard := range shards {
			e.wantEntries("orders:"+strconv.Itoa(int(shard)), e.sentTo(shard, 3)...)
		}
	}
	wantShards(0, 1, 2)
	untouched := e.entries("orders:0")

	e.do("set", "orders:1", "a string")
	e.do("del", "orders:2")
	e.emit("orders", 60)
	e.Contains(e.untilHeld("orders", wire.HoldBadKey), `"orders:1"`)
	wantShards(0, 2)
	e.Equal(untouched, e.entries("orders:0")[:len(untouched)])

	e.do("flushall")
	wantShards(0, 1, 2)
	e.consume(consumerkit.Config{}, apply)
	e.wantApplied("orders")
}

func TestFullShardsAreTrimmedAsTheyAreRead(t *testing.T) {
	e := newEnv(t)
	e.set("orders", relay.StreamSettings{Shards: 4, MaxLen: 10})
	e.startRelay()
	e.emit("orders", 200)
	e.untilHeld("orders", wire.HoldFull)
	e.consume(consumerkit.Config{}, apply)
	e.wantApplied("orders")
	for _, key := range wire.ShardKeys("orders", 4) {
		e.LessOrEqual(e.length(key), 10)
	}
}

// owners has the token of each shard's lease.
func (e *env) owners(shards int) (tokens []string) {
	for _, key := range wire.ShardKeys("orders", shards) {
		lease := reply(e, e.redis.HGet(e.ctx, wire.GroupKey(key, "owners", "billing"), wire.GroupKey(key, "lease", "billing")))
		token, _, _ := strings.Cut(lease, ":")
		tokens = append(tokens, token)
	}
	return tokens
}

// untilShared waits until the shards are spread evenly over so many consumers.
func (e *env) untilShared(shards, consumers int) {
	e.Helper()
	e.until("the shards are shared evenly", func() bool {
		held := map[string]int{}
		for _, key := range wire.ShardKeys("orders", shards) {
			if all := e.redis.XInfoConsumers(e.ctx, key, "billing").Val(); len(all) == 1 {
				held[all[0].Name]++
			}
		}
		even := 0
		for _, n := range held {
			if n == shards/consumers {
				even++
			}
		}
		return even == consumers
	})
}

func TestRollingRestartFromOneToFourToTwoConsumers(t *testing.T) {
	e := newEnv(t)
	e.set("orders", relay.StreamSettings{Shards: 8})
	e.startRelay()
	stop := e.load("orders")
	var pods []*localstack.Process
	var before []string
	for _, step := range []struct{ start, stop, moved int }{{1, 0, 8}, {3, 0, 6}, {0, 2, 4}, {2, 2, 8}} {
		for range step.start {
			pods = append(pods, e.spawn(child{Name: "pod-" + e.freeAddress(), Flaky: true}))
		}
		for range step.stop {
			pods[0].End(syscall.SIGTERM)
			pods = pods[1:]
		}
		e.untilShared(8, len(pods))
		e.untilEffects(e.count("effects") + 50)

		after := e.owners(8)
		e.Len(slices.DeleteFunc(slices.Clone(after), func(token string) bool { return slices.Contains(before, token) }), step.moved)
		before = after
	}
	stop()
	e.wantApplied("orders")
}

func TestShardCountChangesUnderLoad(t *testing.T) {
	e := newEnv(t)
	e.startRelay()
	e.spawn(child{Name: "a", Flaky: true})
	e.spawn(child{Name: "b", Flaky: true})
	stop := e.load("orders")
	for _, shards := range []string{"2", "8", "1"} {
		e.untilEffects(e.count("effects") + 100)
		e.tailpost("stream", "set", "orders", "--shards", shards)
	}
	e.untilEffects(len(e.sent.ids("orders")))
	e.Empty(e.keys("orders:*"))
	stop()
	e.wantApplied("orders")
}

func TestShardChangeWaitsForEveryGroupAndSaysSo(t *testing.T) {
	t.Parallel()
	for name, flush := range map[string]bool{"through a restart": false, "through a flush": true} {
		t.Run(name, func(t *testing.T) {
			e := newEnv(t)
			r := e.startRelay()
			e.emit("orders", 5)
			e.createGroup("orders", "slow")
			e.untilLength("orders", 5)
			change := e.start(e.command(shared.binary, "stream", "set", "orders", "--shards", "2"))
			e.untilPrinted(`Waiting: the stream must drain before it changes to 2 shard(s), and group "slow"`)

			e.emit("orders", 32)
			r.stop()
			var drained []string
			if flush {
				e.do("flushall") // nothing is left to drain, so the five come again by way of the shards
				e.startRelay()
			} else {
				e.startRelay()
				drained = e.drain("orders", "slow", 5)
			}
			e.Zero(change.State().ExitCode())
			for shard := range uint32(2) {
				want := slices.DeleteFunc(e.sentTo(shard, 2), func(id string) bool { return slices.Contains(drained, id) })
				e.Equal(want, e.drain("orders:"+strconv.Itoa(int(shard)), "slow", len(want)))
			}
		})
	}
}

func TestTwoDatabasesMustAgreeOnTheShardCount(t *testing.T) {
	e := newEnv(t)
	other := e.withNewDatabase()
	e.set("orders", relay.StreamSettings{Shards: 2, Keep: time.Millisecond})
	e.startRelay()
	e.consume(consumerkit.Config{}, apply)
	e.emit("orders", 20)
	e.untilEffects(20)

	other.startRelay()
	other.emit("orders", 20)
	e.Contains(other.untilHeld("orders", wire.HoldDisagreed), "this database asks for 1 shard(s)")
	other.set("orders", relay.StreamSettings{Shards: 2})
	e.wantApplied("orders")

	e.set("orders", relay.StreamSettings{Shards: 4})
	e.untilHeld("orders", wire.HoldDisagreed)
	e.emit("orders", 20)
	other.set("orders", relay.StreamSettings{Shards: 4})
	e.wantApplied("orders")
	other.emit("orders", 20)
	e.wantApplied("orders")
	e.NotEqual("0-0", reply(e, e.redis.XInfoStream(e.ctx, "orders:3")).LastGeneratedID, "a new shard has had entries")
}

func TestReplayAcrossAChangeOfShardsLeavesNoBacklog(t *testing.T) {
	e := newEnv(t)
	e.set("orders", relay.StreamSettings{Keep: time.Millisecond})
	e.startRelay()
	e.consume(consumerkit.Config{}, apply)
	e.emit("orders", 10)
	e.wantApplied("orders")
	e.tailpost("stream", "set", "orders", "--shards", "4")
	e.tailpost("replay", "orders", "--yes")

	e.untilRows(lanesDoneWithAReplay, 4)
	e.Zero(ask[status.Status](e, "status").Stream("orders").Backlog)
	e.wantApplied("orders")
}
