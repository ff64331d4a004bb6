package integration

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/redis/go-redis/v9"

	"github.com/tailpost/tailpost/consumerkit"
	"github.com/tailpost/tailpost/internal/source/batchlog"
	"github.com/tailpost/tailpost/internal/wire"
	"github.com/tailpost/tailpost/outbox"
	"github.com/tailpost/tailpost/relay"
)

func TestStepOfSequencingDoesNotGrowWithTheBacklog(t *testing.T) {
	e := bareEnv(t).withNewDatabase()
	const large = `INSERT INTO tailpost.outbox (stream, payload) SELECT 'bulk', '' FROM generate_series(1, 60000)`
	for range 2 { // the second starts above the first
		e.exec(large)
		logged := e.loggedEvents()
		e.Less(e.pagesRead(`SELECT tailpost.sequence()`), 500)
		e.Equal(logged+8192, e.loggedEvents())
		e.sequenceAll()
		e.NoError(batchlog.SettleIDs(e.ctx, e.db))
	}
	e.Equal(120_000, e.loggedEvents())
}

func TestLongRunKeepsOrderAndMissesNoLateCommit(t *testing.T) {
	e := bareEnv(t).withNewDatabase()
	const named = `SELECT tailpost.emit('orders', '', event_id => $1)`
	// Its id is drawn, and its transaction has none yet.
	e.exec(`CREATE FUNCTION stall() RETURNS xid8 LANGUAGE plpgsql AS 'BEGIN PERFORM pg_advisory_xact_lock(1); RETURN pg_current_xact_id(); END'`)
	e.exec(named, "first") // or drawing the id would write to the WAL, which takes a transaction id
	lock, stalled, late := e.begin(), e.begin(), e.begin()
	e.execIn(lock, `SELECT pg_advisory_xact_lock(1)`)
	inserted := make(chan error)
	go func() {
		_, err := stalled.Exec(e.ctx, `INSERT INTO tailpost.outbox (txid, event_id, stream, payload) VALUES (stall(), 'stalled', 'orders', '')`)
		inserted <- err
	}()
	e.untilWaitingForALock()
	for _, id := range []string{"a", "b", "c"} {
		e.exec(named, id)
		e.sequenceAll()
		e.NoError(batchlog.SettleIDs(e.ctx, e.db))
	}
	e.backlog("bulk", 10_000)
	e.execIn(late, named, "late")
	e.NoError(lock.Rollback(e.ctx))
	e.NoError(<-inserted)
	e.NoError(stalled.Commit(e.ctx))
	e.exec(named, "after stalled")

	e.Equal(batchlog.More, value[string](e, `SELECT tailpost.sequence()`))
	e.NoError(late.Commit(e.ctx))
	e.exec(named, "after late")
	e.sequenceAll()
	e.Equal([]string{"first", "a", "b", "c", "stalled", "after stalled", "late", "after late"}, e.logOrder())
	e.Equal(10_008, e.loggedEvents())
}

func TestLargeCopyIsRescannedInSteps(t *testing.T) {
	e := bareEnv(t).withNewDatabase()
	e.exec(`INSERT INTO tailpost.outbox (txid, stream, payload) SELECT (4000000000 + n % 2 * -3999999995)::text::xid8, 'bulk', '' FROM generate_series(1, 10000) n`)
	open := e.begin()
	e.execIn(open, `SELECT tailpost.emit('orders', '', event_id => 'open')`)
	e.exec(`INSERT INTO tailpost.outbox (txid, stream, payload) VALUES ('4000000000', 'bulk', '')`)
	e.NoError(batchlog.Rescan(e.ctx, e.db))
	e.Equal(batchlog.More, value[string](e, `SELECT tailpost.sequence()`))
	e.NoError(open.Commit(e.ctx))
	e.sequenceAll()
	e.Equal([]string{"open"}, e.logOrder())
	e.Equal(10_002, e.loggedEvents())
}

func TestNewEventDoesNotWaitForAnotherStreamsBacklogToBeAppended(t *testing.T) {
	e := newEnv(t)
	e.backlog("bulk", 30_000)
	e.emit("orders", 1)
	// The backlog's appends are slow until the new event's has come.
	var overtaken atomic.Int64
	var arrived atomic.Bool
	e.overhearing(func(cmds []redis.Cmder) {
		for _, cmd := range cmds {
			if args := cmd.Args(); len(args) == 11 && args[3] == "orders" {
				arrived.Store(true)
			} else if len(args) == 11 && args[3] == "bulk" && !arrived.Load() {
				count, _ := args[7].(int)
				overtaken.Add(int64(count))
				time.Sleep(300 * time.Millisecond)
			}
		}
	}).startRelay()
	e.wantBacklog("bulk", 30_000)
	e.wantStream("orders")
	e.Less(overtaken.Load(), int64(20_000))
}

func TestScaleBacklogDrainsUnderARolesLimits(t *testing.T) {
	e := newEnv(t)
	e.set("bulk", relay.StreamSettings{MaxLen: 1000, OnFull: relay.OnFullTrim})
	e.exec(`INSERT INTO tailpost.outbox (stream, payload) SELECT 'bulk', '' FROM generate_series(1, 1000000)`)
	relayer := e.grant("../deploy").relay
	role := relayer.db.Config().ConnConfig.User
	limits := []string{"statement_timeout = '1s'", "temp_file_limit = 0", "work_mem = '64kB'", "idle_in_transaction_session_timeout = '1s'"}
	if value[int](e, `SELECT current_setting('server_version_num')::int`) >= 170000 {
		limits = append(limits, "transaction_timeout = '1s'")
	}
	for _, limit := range limits {
		e.exec(`ALTER ROLE ` + role + ` SET ` + limit)
	}
	r := relayer.withRedis(e.redisURL).startRelay()
	e.until("all is appended", func() bool { return e.metric(r.metrics, "tailpost_appended_events_total") == 1_000_000 })
}

func TestPromotingStaysCheapUnderAnOldSnapshot(t *testing.T) {
	e := bareEnv(t).withNewDatabase()
	e.storeDelayed(10_000, 0)
	e.execIn(e.begin(), `SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; SELECT pg_current_xact_id()`)
	var last batchlog.Promoted
	for range 10 {
		promoted, err := batchlog.Promote(e.ctx, e.db, last)
		e.NoError(err)
		last = promoted[len(promoted)-1]
	}
	e.Zero(e.count(delayedRows))
	e.Less(e.pagesRead(`SELECT tailpost.promote($1, $2)`, last.Due, last.Number), 10)
}

func TestDelayedEventThatCommitsAfterLaterOnesFellDueArrives(t *testing.T) {
	e := newEnv(t)
	e.startRelay()
	tx := e.begin()
	e.execIn(tx, `SELECT tailpost.emit('orders', '', event_id => 'slow', deliver_at => clock_timestamp() + interval '50 ms')`)
	e.exec(`SELECT tailpost.emit('orders', '', event_id => 'quick', deliver_at => clock_timestamp() + interval '100 ms')`)
	e.untilLength("orders", 1)
	e.NoError(tx.Commit(e.ctx))
	e.wantEntries("orders", "quick", "slow")
}

// XINFO GROUPS is the one command whose cost grows with the other groups.
func TestIdleConsumersDoNotAskAboutEachOther(t *testing.T) {
	e := newEnv(t)
	e.do("xadd", "orders", "*", "event_id", "a", "type", "", "key", "", "created_at", "2026-01-01T00:00:00Z", "payload", "")
	for n := range 5 {
		cfg := e.config(consumerkit.Config{Group: "g" + strconv.Itoa(n)})
		cfg.DB = nil
		cfg.SkipDeadLetters = true
		e.run(consumerkit.NewRedisOnly(cfg, func(context.Context, consumerkit.Message) error { return nil }))
		e.untilAcknowledged(cfg.Group, "orders")
	}
	// The slow log tells XINFO's subcommands apart, which the statistics of Redis 6.2 do not.
	e.do("config", "set", "slowlog-max-len", 100_000)
	e.do("config", "set", "slowlog-log-slower-than", 0)
	reads := func() int { return e.info("cmdstat_xreadgroup:calls=") }
	before := reads()
	e.until("they have done their chores", func() bool { return reads() > before+30 })

	logged := reply(e, e.redis.SlowLogGet(e.ctx, 100_000))
	e.NotEmpty(logged)
	asked := 0
	for _, call := range logged {
		if strings.HasPrefix(strings.ToLower(strings.Join(call.Args, " ")), "xinfo groups") {
			asked++
		}
	}
	e.Less(asked, 8)
}

func TestScaleLargestEventCrossesEverySlowLink(t *testing.T) {
	for _, slow := range []string{"relay to Postgres", "relay to Redis", "consumer to Redis", "consumer to Postgres"} {
		t.Run(slow, func(t *testing.T) {
			e := newEnv(t)
			via := func(who string) *env {
				other, network := e.viaPostgresProxy()
				if slow == who+" to Postgres" {
					network.Throttle(4_000_000)
				}
				if other, network = other.viaRedisProxy(); slow == who+" to Redis" {
					network.Throttle(4_000_000)
				}
				return other
			}
			via("relay").startRelay()
			via("consumer").consume(consumerkit.Config{Backoff: backoff(4 * time.Second)}, func(ctx context.Context, tx pgx.Tx, m consumerkit.Message) error {
				if m.ID == "large" && m.Attempt == 1 && slow == "consumer to Postgres" {
					return fmt.Errorf("park all %d bytes", len(m.Payload))
				}
				return apply(ctx, tx, m)
			})
			e.write(outbox.Event{ID: "large", Stream: "orders", Key: "k1", Payload: slices.Repeat([]byte("01234567"), 1<<20)})
			e.emit("orders", 20)
			e.wantApplied("orders")
			e.wantNoOutage()
		})
	}
}

func TestCatchUpReadThatFailsHoldsOnlyItsStream(t *testing.T) {
	e := newEnv(t)
	e.exec(`
		ALTER FUNCTION tailpost.read_log RENAME TO read_whole;
		CREATE TABLE stuck AS SELECT WHERE false;
		CREATE FUNCTION tailpost.read_log(a bigint, b uuid, c bigint, d bigint, e bigint, f bigint, streams text[], g bigint, h bigint)
		RETURNS TABLE (batch bigint, token uuid, id bigint, stream text, event_id text, type text, key text, created_at timestamptz, payload bytea, headers text)
		LANGUAGE sql AS $$
		    SELECT pg_sleep(60) FROM stuck WHERE streams = '{slow}';
		    SELECT * FROM tailpost.read_whole(a, b, c, d, e, f, streams, g, h)
		$$`)
	e.startRelay()
	e.wantStream("slow")
	e.wantStream("orders")
	e.exec(`INSERT INTO stuck DEFAULT VALUES`)
	e.do("del", "slow")
	e.untilHeld("slow", wire.HoldUnread)
	e.wantStream("orders")
	e.exec(`DELETE FROM stuck`)
	e.wantStream("slow")
	e.Equal(1, e.log.count(termBegan), "the relay has had to start again")
}

func TestScaleLongSaveIsNotCutShortByTheLease(t *testing.T) {
	e := newEnv(t)
	e.slowDownLargeSavesOfLanes()
	e.exec(`INSERT INTO tailpost.outbox (stream, payload) SELECT 'order-' || n, '' FROM generate_series(1, 20000) n`)
	e.spawnRelay("a")
	e.untilRows(laneRows, 20_000)
	e.Equal(1, e.log.count(termBegan), "the relay has had to start again")
}
