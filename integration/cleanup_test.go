package integration

import (
	"context"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/tailpost/tailpost/consumerkit"
	"github.com/tailpost/tailpost/internal/source/batchlog"
	"github.com/tailpost/tailpost/internal/support/pause"
	"github.com/tailpost/tailpost/internal/wire"
	"github.com/tailpost/tailpost/relay"
)

var briefly = relay.Config{Retention: time.Millisecond}

func TestCleanUpKeepsWhatAGroupStillNeeds(t *testing.T) {
	e := newEnv(t)
	e.set("orders", relay.StreamSettings{Keep: time.Millisecond})
	e.set("held", relay.StreamSettings{Keep: time.Millisecond, MaxLen: 5})
	e.startRelayWith(briefly)
	e.createGroup("held", "slow")
	e.consume(consumerkit.Config{}, apply)
	stop := e.load("orders", "held")
	e.untilSent("held", 100)
	stop()
	e.untilHeld("held", wire.HoldFull)
	e.wantApplied("orders")

	held := e.sent.ids("held")
	e.untilRows(`tailpost.outbox WHERE stream = 'orders'`, 0)
	e.Equal(len(held), e.count("tailpost.outbox"))
	e.until("clean-up has nothing more to look at", func() bool {
		more, err := batchlog.Clean(e.ctx, e.db, 0)
		return err == nil && !more
	})

	e.do("flushall")
	e.set("held", relay.StreamSettings{MaxLen: 1000})
	e.Equal(held, e.drain("held", "slow", len(held)))
	e.untilRows("tailpost.outbox", 0)
	e.emit("orders", 1)
	e.untilRows(logRows, 1)
	e.untilRows(leftoverRows, 0) // the last event is one until its floor rises
}

func TestCleanUpWaitsForTheRetention(t *testing.T) {
	e := newEnv(t)
	e.set("orders", relay.StreamSettings{Keep: time.Millisecond})
	r := e.startRelay()
	e.createGroup("orders", "billing")
	e.emit("orders", 10)
	e.drain("orders", "billing", 10)
	e.untilFloorIsHead()
	r.stop()

	e.exec(`SELECT tailpost.clean('1 hour')`)
	e.Equal(10, e.count("tailpost.outbox"))
	e.exec(`SELECT tailpost.clean('0')`)
	e.Zero(e.count("tailpost.outbox"))
}

func TestMarkerOutlivesItsPrunedBatch(t *testing.T) {
	e := newEnv(t)
	e.set("quiet", relay.StreamSettings{Keep: time.Millisecond})
	first := e.startRelayWith(briefly)
	e.createGroup("quiet", "billing")
	e.emit("quiet", 3)
	e.drain("quiet", "billing", 3)
	e.untilSwept()
	e.untilRows(logRows, 1)
	first.stop()

	second := e.startRelayWith(briefly)
	e.emit("quiet", 1)
	e.Equal(e.sent.ids("quiet")[3:], e.drain("quiet", "billing", 1))
	e.Zero(e.metric(second.metrics, "tailpost_refills_total"))
}

func TestScaleSeveralRelaysCleanALargeTableUnderLoad(t *testing.T) {
	e := newEnv(t)
	e.set("bulk", relay.StreamSettings{MaxLen: 1, OnFull: relay.OnFullTrim})
	e.backlog("bulk", 100_000)
	for range 3 {
		e.startRelayWith(briefly)
		// Only the working relay cleans, so these stand for relays that all believe they are it.
		e.background(func(ctx context.Context) error {
			for pause.For(ctx, 20*time.Millisecond) {
				var deleted int
				err := pgx.BeginFunc(ctx, e.db, func(tx pgx.Tx) error {
					const deletions = `pg_stat_get_xact_tuples_deleted('tailpost.outbox'::regclass)`
					return tx.QueryRow(ctx, `SELECT -`+deletions+` + 0 * tailpost.clean('0')::int + `+deletions).Scan(&deleted)
				})
				if ctx.Err() == nil && (err != nil || deleted > 13_000) {
					t.Errorf("a step of clean-up deleted %d rows: %v", deleted, err)
				}
			}
			return nil
		})
	}
	stop := e.load("orders", "bulk")
	e.untilRows(`tailpost.outbox WHERE id <= 100000`, 0)
	stop()
	e.do("flushall")
	e.wantStream("orders")
	e.wantNeverLogged("SQLSTATE") // such as a deadlock between two that clean
}

// Work is counted in pages, which a busy machine does not change. The transactions of other tests would, so this
// test is not parallel.
func TestPollsStayCheap(t *testing.T) {
	for name, burden := range map[string]func(*env){
		"on an empty analyzed table": func(e *env) { e.exec(`ANALYZE`) },
		"on a large analyzed table": func(e *env) {
			e.backlog("bulk", 100_000)
			e.exec(`ANALYZE`)
		},
		"after a large rollback": func(e *env) {
			e.exec(`BEGIN; INSERT INTO tailpost.outbox (stream, payload) SELECT 's', '' FROM generate_series(1, 100000); ROLLBACK`)
		},
		"under an old snapshot": func(e *env) {
			e.execIn(e.begin(), `SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; SELECT pg_current_xact_id()`)
			for range 3000 {
				e.exec(`SELECT tailpost.emit('orders', '')`)
				e.exec(`SELECT tailpost.sequence()`)
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			e := bareEnv(t).withNewDatabase()
			burden(e)
			e.sequenceAll()
			for _, events := range []int{0, 1} {
				head, err := batchlog.Head(e.ctx, e.db)
				e.NoError(err)
				e.emit("orders", events)
				e.Less(e.pagesRead(`SELECT tailpost.sequence()`), 50)
				e.Less(e.pagesRead(`SELECT * FROM tailpost.read_log($1, $2, $1, $3, $3, $3, NULL, 1e6::int, 1e6::int)`, head.Batch, head.Token, head.ID), 30)
			}
		})
	}
}

func (e *env) sequenceAll() {
	for value[string](e, `SELECT tailpost.sequence()`) == batchlog.More { //nolint:revive // each call is a step
	}
}

// pagesRead runs a statement, and counts the pages of Tailpost's tables and indexes that it touches.
func (e *env) pagesRead(sql string, args ...any) int {
	tx := e.begin()
	pages := func() (n int) {
		e.NoError(tx.QueryRow(e.ctx, `SELECT sum(pg_stat_get_xact_blocks_fetched(oid)) FROM pg_class WHERE relnamespace = 'tailpost'::regnamespace`).Scan(&n))
		return n
	}
	before := pages()
	e.execIn(tx, sql, args...)
	after := pages()
	e.NoError(tx.Commit(e.ctx))
	return after - before
}
