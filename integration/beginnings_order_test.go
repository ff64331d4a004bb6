package integration

import (
	"context"
	"strconv"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/redis/go-redis/v9"

	"github.com/tailpost/tailpost/consumerkit"
	"github.com/tailpost/tailpost/internal/ops/status"
	"github.com/tailpost/tailpost/internal/redisrun"
	"github.com/tailpost/tailpost/internal/window"
	"github.com/tailpost/tailpost/internal/wire"
	"github.com/tailpost/tailpost/outbox"
	"github.com/tailpost/tailpost/relay"
)

func versionOfOrder(id string) outbox.Event {
	return outbox.Event{ID: id, Stream: "orders", Key: "order"}
}

// twoShardsOfOrders returns the Redis key of the shard that has the key "order", and an event key of the other shard.
func twoShardsOfOrders() (hotShard, quietKey string) {
	hot := wire.ShardOf([]byte("order"), nil, 2)
	for n := 0; ; n++ {
		key := "quiet-" + strconv.Itoa(n)
		if wire.ShardOf([]byte(key), nil, 2) != hot {
			return wire.ShardKey("orders", hot, 2), key
		}
	}
}

func (e *env) untilTrimmedTo(key string, length int) {
	e.Helper()
	e.until("the acknowledged entries are trimmed", func() bool { return e.length(key) == length })
}

// trimToV3 writes v1 to v3 in one batch, and has group early acknowledge the first two on the Redis key.
func (e *env) trimToV3(key string) {
	e.write(versionOfOrder("v1"), versionOfOrder("v2"), versionOfOrder("v3"))
	e.drain(key, "early", 2)
	e.untilTrimmedTo(key, 1)
}

// wantVersionsAfterV4 writes v4, and requires the versions that the consumer's database has applied by then.
func (e *env) wantVersionsAfterV4(own *env, want ...string) {
	e.Helper()
	e.writeVersions(4, 4)
	own.untilRows(`effects WHERE event_id = 'v4'`, 1)
	var versions []string
	for _, id := range own.effects() {
		if id[0] == 'v' {
			versions = append(versions, id)
		}
	}
	e.Equal(want, versions)
}

func TestGroupWhoseDatabaseGoesBackKeepsItsBeginning(t *testing.T) {
	e := newEnv(t)
	e.set("orders", relay.StreamSettings{Keep: time.Millisecond})
	e.startRelay()
	e.createGroup("orders", "early")
	e.write(outbox.Event{ID: "first", Stream: "orders", Key: "first"})
	e.drain("orders", "early", 1)
	e.untilFloorIsHead()
	e.write(versionOfOrder("v1"), versionOfOrder("v2"), versionOfOrder("v3"),
		outbox.Event{ID: "slow", Stream: "orders", Key: "slow"})
	e.drain("orders", "early", 2)
	e.untilTrimmedTo("orders", 2)

	// The unfinished event keeps the group's position below the batch.
	stop := e.consume(consumerkit.Config{}, func(ctx context.Context, tx pgx.Tx, m consumerkit.Message) error {
		if m.ID == "slow" {
			<-ctx.Done()
			return ctx.Err()
		}
		return apply(ctx, tx, m)
	})
	e.untilEffects(1)
	e.untilRows(`tailpost.beginnings WHERE group_name = 'billing'`, 1)
	e.untilRows(shardsWithPositions, 1)
	positions := value[window.Positions](e, `SELECT positions FROM tailpost.progress`)
	stop()

	e.askToResend(positions)
	e.consume(consumerkit.Config{}, apply)
	e.wantVersionsAfterV4(e, "v3", "v4")
}

func TestSourceThatHasLostABeginningDoesNotTakeTheGroupForNew(t *testing.T) {
	e := newEnv(t)
	e.set("orders", relay.StreamSettings{Keep: time.Millisecond})
	e.startRelay()
	e.createGroup("orders", "early")
	e.trimToV3("orders")
	goBack := e.keepCopy()
	stop := e.consume(consumerkit.Config{}, apply)
	e.untilEffects(1)
	e.drain("orders", "early", 1)
	e.untilVersionsAreTrimmed()
	stop()

	goBack()
	e.untilRows(`tailpost.beginnings WHERE group_name = 'billing'`, 1)
	e.consume(consumerkit.Config{}, apply)
	e.wantVersionsAfterV4(e, "v3", "v4")
}

// beginBillingOnTwoShards starts group billing when one shard has been trimmed to v3, and the other still has an event
// from before v1.
func (e *env) beginBillingOnTwoShards() {
	hotShard, quietKey := twoShardsOfOrders()
	e.set("orders", relay.StreamSettings{Shards: 2, Keep: time.Millisecond})
	e.tailpost("group", "create", "orders", "early")
	e.startRelay()
	e.write(outbox.Event{ID: "quiet", Stream: "orders", Key: quietKey})
	e.trimToV3(hotShard)
	e.consume(consumerkit.Config{}, apply)
	e.untilEffects(2)
	e.untilRows(`tailpost.beginnings WHERE group_name = 'billing'`, 1)
}

func TestEachShardHasABeginningOfItsOwn(t *testing.T) {
	e := newEnv(t)
	e.beginBillingOnTwoShards()
	e.tailpost("replay", "orders", "--group", "search", "--yes")
	e.wantVersionsAfterV4(e, "v3", "v4")
	e.untilStates("billing", states{"quiet": status.Applied, "v2": status.Skipped, "v3": status.Applied})
}

func TestBeginningsOutliveAChangeOfTheShardCount(t *testing.T) {
	e := newEnv(t)
	e.beginBillingOnTwoShards()
	e.tailpost("group", "drop", "orders", "early", "--yes")
	e.tailpost("stream", "set", "orders", "--shards", "3")
	e.tailpost("replay", "orders", "--group", "search", "--yes")
	e.wantVersionsAfterV4(e, "v3", "v4")
}

func TestEachSourceFindsItsOwnFirstEntry(t *testing.T) {
	e := newEnv(t)
	second := e.withNewDatabase()
	for _, source := range []*env{e, second} {
		source.set("orders", relay.StreamSettings{Keep: time.Millisecond})
		source.startRelay()
	}
	e.createGroup("orders", "early")
	e.trimToV3("orders")
	second.write(outbox.Event{ID: "other", Stream: "orders", Key: "other"})
	e.untilLength("orders", 2)
	e.consume(consumerkit.Config{}, apply)
	e.untilEffects(2)
	e.untilRows(`tailpost.beginnings WHERE group_name = 'billing'`, 1)
	second.untilRows(`tailpost.beginnings WHERE group_name = 'billing'`, 1)

	e.do("flushall")
	e.wantVersionsAfterV4(e, "v3", "v4")
}

// replayBehindV3 leaves the stream with v3, and then a replay of v1 to v3.
func (e *env) replayBehindV3() embedded {
	e.set("orders", relay.StreamSettings{Keep: time.Millisecond})
	r := e.startRelay()
	e.createGroup("orders", "early")
	e.trimToV3("orders")
	e.untilRows(`tailpost.lanes, tailpost.outbox o WHERE head_id = o.id AND o.event_id = 'v3'`, 1)
	e.tailpost("replay", "orders", "--group", "search", "--yes")
	e.untilLength("orders", 4)
	e.wantEntries("orders", "v3", "v1", "v2", "v3")
	return r
}

func TestGroupThatFirstStartsInFrontOfAReplaySkipsItsEarlierEvents(t *testing.T) {
	e := newEnv(t)
	e.replayBehindV3()
	e.consume(consumerkit.Config{}, apply)
	e.wantVersionsAfterV4(e, "v3", "v4")
}

// refillV3 leaves a stream that has only v3, and from which nothing has been trimmed since Redis lost it.
// It returns the position of the event before v1.
func (e *env) refillV3() window.Positions {
	e.startTrimmingRelay()
	afterV0 := e.finishVersions(0, 0)
	e.finishVersions(1, 2)
	e.untilFloorIsHead()
	e.writeVersions(3, 3)
	e.wantEntries("orders", "v3")
	e.do("flushall")
	e.wantEntries("orders", "v3")
	return afterV0
}

func TestNewGroupSkipsAReplayBehindARefill(t *testing.T) {
	e := newEnv(t)
	e.refillV3()
	e.tailpost("replay", "orders", "--group", "search", "--yes")
	e.untilLength("orders", 5)
	e.consume(consumerkit.Config{Group: "late"}, apply)
	e.wantVersionsAfterV4(e, "v3", "v4")
}

func TestNewGroupSkipsWhatAnotherGroupIsSentAgainBehindARefill(t *testing.T) {
	e := newEnv(t)
	afterV0 := e.refillV3()
	e.createGroup("orders", "early") // it keeps v3 in the stream when billing skips it
	e.askToResend(afterV0)
	e.untilLength("orders", 4)
	e.consume(consumerkit.Config{Group: "late"}, apply)
	e.wantVersionsAfterV4(e, "v3", "v4")
}

func TestScaleNewGroupInFrontOfAReplayWaitsForTheRelayAndSaysSo(t *testing.T) {
	e := newEnv(t)
	e.replayBehindV3().stop()
	e.consume(consumerkit.Config{}, apply)
	e.untilLogged(atWarn("error", "`tailpost source retire`"))
	e.Empty(e.effects())
	e.startRelay()
	e.wantVersionsAfterV4(e, "v3", "v4")
}

func TestQuietShardHasNoGapWhenOnlyAnotherShardsEventsAreCleanedUp(t *testing.T) {
	e := newEnv(t)
	hotShard, quietKey := twoShardsOfOrders()
	quietShard := wire.ShardKey("orders", wire.ShardOf([]byte(quietKey), nil, 2), 2)
	e.set("orders", relay.StreamSettings{Shards: 2, Keep: time.Millisecond})
	e.tailpost("group", "create", "orders", "billing")
	e.startRelay()
	runner := redisrun.New(e.redis)
	finish := func(shard, key, id string) window.Positions {
		e.write(outbox.Event{ID: id, Stream: "orders", Key: key})
		e.drain(shard, "billing", 1)
		e.untilVersionsAreTrimmed()
		need := window.Need{Reader: window.Reader{Key: shard, Group: "billing"}, Needed: wire.WholeStream.Through}
		located := window.Locate(e.ctx, runner, []window.Need{need})[0]
		e.NoError(located.Err)
		return located.Positions
	}
	askToResend := func(shard string, from window.Positions) {
		reader := window.Reader{Key: shard, Group: "billing"}
		e.NoError(window.Resend(e.ctx, runner, reader, window.Place{Positions: from}))
	}

	afterQ1 := finish(quietShard, quietKey, "q1")
	afterV1 := finish(hotShard, "order", "v1")
	finish(hotShard, "order", "v2")
	e.cleanOutbox()
	finish(quietShard, quietKey, "q2")

	askToResend(hotShard, afterV1)
	e.until("the shard that lacks v2 has a gap", func() bool { return len(e.keys(window.GapKey(hotShard, "billing"))) == 1 })
	askToResend(quietShard, afterQ1)
	quietGap := window.GapKey(quietShard, "billing")
	e.until("the relay has answered", func() bool { return e.length(quietShard) == 1 || len(e.keys(quietGap)) == 1 })
	e.Empty(e.keys(quietGap))
	e.wantEntries(quietShard, "q2")
}

func TestCleanUpRecordsEachShardsLastEventAmongManyKeys(t *testing.T) {
	e := newEnv(t)
	e.set("orders", relay.StreamSettings{Shards: 2, Keep: time.Millisecond})
	e.tailpost("group", "create", "orders", "billing")
	e.startRelay()
	var events []outbox.Event
	for n := range 100 {
		events = append(events, outbox.Event{ID: "e" + strconv.Itoa(n), Stream: "orders", Key: "ключ " + strconv.Itoa(n)})
	}
	e.write(append(events, outbox.Event{ID: "no key", Stream: "orders"})...)

	var want []int64
	for shard := range uint32(2) {
		sent := e.sentTo(shard, 2)
		want = append(want, value[int64](e, `SELECT id FROM tailpost.outbox WHERE event_id = $1`, sent[len(sent)-1]))
		e.drain("orders:"+strconv.Itoa(int(shard)), "billing", len(sent))
	}
	e.cleanOutbox()

	e.Equal(want, value[[]int64](e, `SELECT array_agg(id ORDER BY shard) FROM tailpost.cleaned WHERE shards = 2`))
	e.Less(value[int64](e, `SELECT id FROM tailpost.cleaned WHERE shards = 1`), min(want[0], want[1]))
}

func TestNewGroupThatWaitsForTheRelayReadsItsOtherStreamsMeanwhile(t *testing.T) {
	e := newEnv(t)
	e.replayBehindV3().stop()
	e.consume(consumerkit.Config{Streams: []string{"orders", "refunds"}}, apply)
	e.until("the group has read the replay", func() bool {
		return e.groupIs("orders", "billing", func(g redis.XInfoGroup) bool { return g.Pending > 0 })
	})

	e.do("xadd", "refunds", "*", "event_id", "refund", "type", "", "key", "", "created_at", "2026-01-01T00:00:00Z", "payload", "")
	e.untilEffects(1)
	e.Zero(e.log.count(atWarn("error", "`tailpost source retire`")), "the wait for the relay has yet to run out")
}
