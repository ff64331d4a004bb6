package integration

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/tailpost/tailpost/consumerkit"
	"github.com/tailpost/tailpost/internal/consumer/group"
	"github.com/tailpost/tailpost/internal/redisrun"
	"github.com/tailpost/tailpost/internal/window"
	"github.com/tailpost/tailpost/internal/wire"
	"github.com/tailpost/tailpost/outbox"
	"github.com/tailpost/tailpost/relay"
)

// These tests take a consumer's database back in time, and require that the group repairs that by itself.

func TestLocalRunningConsumerAppliesWhatItsDatabaseLostBeforeAnythingLater(t *testing.T) {
	e := newEnv(t)
	e.set("orders", relay.StreamSettings{Shards: 2})
	e.startRelay()
	own := e.withRewindableDatabase()
	own.consume(consumerkit.Config{Name: "a"}, apply)
	own.consume(consumerkit.Config{Name: "b"}, apply)

	for name, prepare := range waysBack {
		t.Log(name)
		e.emit("orders", 32)
		own.untilCheckpointed(2)
		goBack := prepare(own)
		e.emit("orders", 100)
		own.untilCheckpointed(2)

		goBack()
		e.emit("orders", 32)
		own.wantApplied("orders")
	}
	e.Equal(len(waysBack), e.recoveries())
}

func TestStoppedConsumerAppliesWhatItsDatabaseLost(t *testing.T) {
	t.Parallel()
	for name, isTrimmed := range map[string]bool{"from the stream": false, "from the outbox": true} {
		t.Run(name, func(t *testing.T) {
			e := newEnv(t)
			if isTrimmed {
				e.set("orders", relay.StreamSettings{Keep: time.Millisecond})
			}
			r := e.startRelay()
			own := e.withNewDatabase()
			e.emit("orders", 32)
			own.consumeAllAndStop(1)
			goBack := own.keepCopy()
			e.emit("orders", 32)
			own.consumeAllAndStop(1)
			if isTrimmed {
				e.untilFloorIsHead()
			}

			goBack()
			e.emit("orders", 32)
			e.untilLength("orders", 32)
			own.consumeAllAndStop(1)
			e.Equal(1, e.recoveries())
			if !isTrimmed {
				e.Zero(e.metric(r.metrics, "tailpost_refills_total"))
				e.Equal(96, e.length("orders"), "nothing was sent again")
			}
		})
	}
}

func (e *env) consumeAllAndStop(shards int) {
	e.Helper()
	stop := e.consume(consumerkit.Config{}, apply)
	e.untilCheckpointed(shards)
	stop()
}

func TestIdleConsumerWritesNothingAndStillNoticesALoss(t *testing.T) {
	e := newEnv(t)
	e.set("orders", relay.StreamSettings{Keep: time.Millisecond})
	e.startRelay()
	own := e.withNewDatabase()
	own.consume(consumerkit.Config{}, apply)
	e.emit("orders", 16)
	own.untilCheckpointed(1)
	goBack := own.keepCopy()
	e.emit("orders", 16)
	own.untilCheckpointed(1)
	e.untilFloorIsHead()

	e.untilSwept()
	versions := own.versionsOfProgress()
	for range 3 {
		e.untilSwept()
	}
	e.Equal(versions, own.versionsOfProgress())

	goBack()
	own.wantApplied("orders")
}

func TestCompetingConsumersApplyWhatTheirDatabaseLost(t *testing.T) {
	e := newEnv(t)
	e.startRelay()
	own := e.withNewDatabase()
	for _, name := range []string{"a", "b", "c"} {
		own.consume(consumerkit.Config{Name: name, Unordered: true, ClaimTimeout: 2 * time.Second}, apply)
	}
	stopLoad := e.load("orders")
	own.untilEffects(20)
	goBack := own.keepCopy()
	own.untilEffects(own.count("effects") + 100)
	goBack()
	e.untilSent("orders", 50)
	stopLoad()

	own.untilEffects(len(e.sent.ids("orders")))
	e.untilAcknowledged("billing", "orders")
	e.ElementsMatch(e.sent.ids("orders"), own.effects())
}

func TestDatabaseGoesBackToBeforeTheShardCountChanged(t *testing.T) {
	t.Parallel()
	for name, worksUnderTheNewCount := range map[string]bool{"under both counts": true, "under the old count": false} {
		t.Run(name, func(t *testing.T) {
			e := newEnv(t)
			e.set("orders", relay.StreamSettings{Shards: 2})
			e.startRelay()
			own := e.withNewDatabase()
			e.emit("orders", 32)
			own.consumeAllAndStop(2)
			goBack := own.keepCopy()
			e.emit("orders", 32)
			own.consumeAllAndStop(2)

			e.set("orders", relay.StreamSettings{Shards: 3})
			e.until("the stream has three shards", func() bool { return e.redis.Get(e.ctx, wire.ShardsKey("orders")).Val() == "3" })
			e.emit("orders", 32)
			if worksUnderTheNewCount {
				own.consumeAllAndStop(3)
			}
			e.Zero(e.recoveries())

			goBack()
			e.emit("orders", 32)
			own.consumeAllAndStop(3)
		})
	}
}

func TestSharedDatabaseThatGoesBackSkipsTheEventsThatItLost(t *testing.T) {
	e := newEnv(t)
	e.startRelay()
	e.emit("orders", 16)
	e.consumeAllAndStop(1)
	// The copy has these events, but not their effects.
	e.emit("orders", 16)
	goBack := e.keepCopy()

	e.exec(`SELECT tailpost.emit('orders', key => 'k1', payload => '{}'::jsonb) FROM generate_series(1, 5)`)
	stop := e.consume(consumerkit.Config{}, apply)
	e.untilEffects(37)
	e.untilAcknowledged("billing", "orders")
	stop()
	e.exec(`SELECT tailpost.emit('orders', key => 'k2', payload => '{}'::jsonb)`)
	e.untilLength("orders", 38)

	goBack()
	e.emit("orders", 16)
	e.consumeAllAndStop(1)
	e.Equal(48, e.count("effects"), "the events that the database has lost have no effect")
}

func TestNewDatabaseGetsAllThatItsGroupHasHad(t *testing.T) {
	e := newEnv(t)
	e.set("orders", relay.StreamSettings{Keep: time.Millisecond})
	e.startRelay()
	e.emit("orders", 32)
	e.withNewDatabase().consumeAllAndStop(1)
	e.untilFloorIsHead()

	e.emit("orders", 16)
	e.withNewDatabase().consumeAllAndStop(1)
	e.Equal(1, e.recoveries())
}

func TestGroupFromBeforeCheckpointsKeepsItsPlaceAndIsGuardedFromThenOn(t *testing.T) {
	e := newEnv(t)
	e.set("orders", relay.StreamSettings{Keep: time.Millisecond})
	e.startRelay()
	e.createGroup("orders", "billing")
	e.emit("orders", 8)
	e.drain("orders", "billing", 8)
	own := e.withNewDatabase()
	own.consume(consumerkit.Config{}, apply)
	own.untilRows(shardsWithPositions, 1)
	e.Zero(e.recoveries())

	goBack := own.keepCopy()
	e.emit("orders", 8)
	own.untilEffects(8)
	e.untilFloorIsHead()
	goBack()
	own.untilEffects(8)
	e.untilAcknowledged("billing", "orders")
	e.ElementsMatch(e.sent.ids("orders")[8:], own.effects())
}

func TestLossOfTheDatabaseAndOfRedisTogetherIsRepaired(t *testing.T) {
	e := newEnv(t)
	e.set("orders", relay.StreamSettings{Keep: time.Millisecond})
	e.startRelay()
	own := e.withNewDatabase()
	e.emit("orders", 16)
	own.consumeAllAndStop(1)
	goBack := own.keepCopy()
	e.emit("orders", 16)
	own.consumeAllAndStop(1)
	e.untilFloorIsHead()

	goBack()
	e.do("flushall")
	e.emit("orders", 16)
	e.untilLength("orders", 16)
	own.consumeAllAndStop(1)
}

func TestParkedEventsAndLettersThatWereLostAreStoredAgain(t *testing.T) {
	e := newEnv(t).tuned(quickly)
	e.set("orders", relay.StreamSettings{Keep: time.Millisecond})
	e.startRelay()
	own := e.withNewDatabase()
	var isMended atomic.Bool
	own.consume(consumerkit.Config{}, func(ctx context.Context, tx pgx.Tx, m consumerkit.Message) error {
		if m.ID == "bad" && !isMended.Load() {
			return consumerkit.Permanent(errors.New("bad"))
		}
		return apply(ctx, tx, m)
	})
	e.emit("orders", 1)
	own.untilCheckpointed(1)
	goBack := own.keepCopy()
	e.write(outbox.Event{Stream: "orders", ID: "bad", Key: "k"}, outbox.Event{Stream: "orders", ID: "behind", Key: "k"})
	own.untilParked(1)
	e.untilFloorIsHead()

	goBack()
	e.write(outbox.Event{Stream: "orders", ID: "later", Key: "k"})
	own.untilParked(2)
	isMended.Store(true)
	own.tailpost("dlq", "retry", "bad")
	own.untilEffects(4)
	own.wantApplied("orders")
}

func TestLossPastTheRetentionStopsTheGroupUntilTheGapIsAccepted(t *testing.T) {
	e := newEnv(t)
	e.set("orders", relay.StreamSettings{Keep: time.Millisecond})
	e.startRelayWith(relay.Config{Retention: time.Millisecond})
	own := e.withNewDatabase()
	e.write(outbox.Event{Stream: "orders", ID: "v1", Key: "k"})
	own.consumeAllAndStop(1)
	goBack := own.keepCopy()
	e.write(outbox.Event{Stream: "orders", ID: "v2", Key: "k"})
	own.consumeAllAndStop(1)
	e.untilRows("tailpost.outbox", 0)

	goBack()
	e.write(outbox.Event{Stream: "orders", ID: "v3", Key: "k"})
	consumer, err := consumerkit.New(own.config(consumerkit.Config{}), apply)
	own.run(consumer, err)
	e.untilLogged(atError("reason", anyValue))
	e.untilSwept()
	e.Equal([]string{"v1"}, own.effects())
	e.ErrorContains(consumer.Ready(), "group recover")

	hadGap, err := window.AcceptGap(e.ctx, redisrun.New(e.redis), window.Reader{Key: "orders", Group: "billing"})
	e.NoError(err)
	e.True(hadGap)
	own.untilEffects(2)
	e.Equal([]string{"v1", "v3"}, own.effects())
}

func TestLocalConsumerWaitsForADumpThatIsRestoredUnderIt(t *testing.T) {
	e := newEnv(t)
	e.startRelay()
	own := e.withNewDatabase()
	own.consume(consumerkit.Config{}, apply)
	e.emit("orders", 32)
	own.untilCheckpointed(1)
	sections := map[string]string{}
	for _, section := range []string{"pre-data", "data", "post-data"} {
		sections[section] = own.postgresTool("pg_dump", "", "--section="+section, own.dbURL)
	}
	restore := func(section string) { own.postgresTool("psql", sections[section], "--set=ON_ERROR_STOP=1", own.dbURL) }
	e.emit("orders", 32)
	own.untilCheckpointed(1)

	e.until("the schema is dropped", func() bool {
		_, err := own.db.Exec(e.ctx, `DROP SCHEMA tailpost CASCADE; DROP TABLE effects`)
		return err == nil // it may lose a deadlock to the consumer
	})
	e.emit("orders", 32)
	restore("pre-data")
	e.untilLogged(atWarn("error", "tailpost schema"))
	restore("data")
	e.untilLogged(atWarn("error", "being restored"))

	// pg_restore may still be loading the application's tables when Tailpost's are whole.
	restorer := own.pool(own.dbURL + "&application_name=pg_restore")
	e.NoError(restorer.Ping(e.ctx))
	restore("post-data")
	own.db.Reset()
	e.True(own.seemsToBeRestoring())
	e.Equal(32, own.count("effects"))
	restorer.Close()
	own.wantApplied("orders")
}

func TestShardThatIsInAnotherHistoryRefusesAcknowledgements(t *testing.T) {
	e := bareEnv(t).withNewRedis()
	redis := redisrun.New(e.redis)
	relabel := func(seen, saved wire.Checkpoint) bool {
		relabeling := group.Relabeling{ShardKey: "orders", Seen: seen, Saved: saved}
		isDone, err := group.Relabel(e.ctx, redis, "billing", []group.Relabeling{relabeling})
		e.NoError(err)
		return isDone
	}
	checkpoint := func(history string, number int64) wire.Checkpoint {
		return wire.Checkpoint{History: history, Shards: 1, Number: number}
	}
	e.inject("a", "k")
	e.inject("b", "k")
	e.True(relabel(wire.Checkpoint{}, checkpoint("old", 1)))
	competitor := group.Shard{
		Stream: "orders", Group: "billing", Consumer: "slow", Shards: 1, Lease: time.Hour, ClaimAfter: time.Hour,
		History: "old",
	}
	sessions, err := group.Acquire(e.ctx, redis, []group.Shard{competitor}, 1)
	e.NoError(err)
	entries := group.Run(e.ctx, redis, []group.Step{{Session: sessions[0], Read: 2}})[0].Entries
	acknowledge := func(entry group.Entry, after wire.Checkpoint) error {
		step := group.Step{Session: sessions[0], Ack: []wire.EntryID{entry.ID}, Checkpoint: after}
		return group.Run(e.ctx, redis, []group.Step{step})[0].Err
	}

	// This one arrives between a comparison and its relabeling, so the comparison has to be made again.
	e.NoError(acknowledge(entries[0], checkpoint("old", 2)))
	e.False(relabel(checkpoint("old", 1), checkpoint("new", 1)))

	e.True(relabel(checkpoint("old", 2), checkpoint("new", 2)))
	e.ErrorIs(acknowledge(entries[1], checkpoint("old", 3)), group.ErrLost)
	g, _ := e.group("orders", "billing")
	e.EqualValues(1, g.Pending)
}
