package integration

import (
	"syscall"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/tailpost/tailpost/internal/ops/status"
	"github.com/tailpost/tailpost/outbox"
)

func TestDelayedEventsComeOnceAndNeverEarlyAcrossACrash(t *testing.T) {
	e := newEnv(t)
	r := e.spawnRelay("a")
	e.exec(`CREATE TABLE due AS SELECT n::text AS event_id, clock_timestamp() + interval '1 s' + n * interval '10 ms' AS at FROM generate_series(1, 200) n;
		SELECT tailpost.emit('orders', '', event_id => event_id, deliver_at => at) FROM due`)
	e.exec(`BEGIN; SELECT tailpost.emit('orders', '', deliver_at => now() + interval '1 s'); ROLLBACK`)
	e.untilLength("orders", 1)
	r.End(syscall.SIGKILL)
	e.startRelay()

	e.wantEntries("orders", column[string](e, `SELECT event_id FROM due ORDER BY at`)...)
	e.Zero(e.count(`due JOIN tailpost.outbox USING (event_id) WHERE created_at < at`))
	e.Zero(e.count(delayedRows))
}

func TestCancelSaysWhetherItWasInTime(t *testing.T) {
	e := newEnv(t)
	e.startRelay()
	later := time.Now().Add(time.Hour)
	for _, id := range []string{"pgx", "sql", "psql", "reprieved"} {
		e.write(outbox.Event{ID: id, Stream: "orders", DeliverAt: later})
	}
	e.Equal(status.Delayed, ask[status.Trace](e, "trace", "pgx").Stage)
	cancel := func(tx pgx.Tx, id string) bool {
		inTime, err := outbox.Cancel(e.ctx, tx, id)
		e.NoError(err)
		return inTime
	}
	tx := e.begin()
	e.True(cancel(tx, "pgx"))
	e.False(cancel(tx, "pgx"))
	e.NoError(tx.Commit(e.ctx))
	e.True(value[bool](e, `SELECT tailpost.cancel('psql')`))
	plain, err := e.sqlDB().BeginTx(e.ctx, nil)
	e.NoError(err)
	inTime, err := outbox.CancelSQL(e.ctx, plain, "sql")
	e.NoError(err)
	e.True(inTime)
	e.NoError(plain.Commit())

	// An event falls due during a cancellation that is then rolled back.
	e.write(outbox.Event{ID: "next", Stream: "orders", DeliverAt: later})
	tx = e.begin()
	e.makeDue(tx, "reprieved")
	e.execIn(tx, `SAVEPOINT s`)
	e.True(cancel(tx, "reprieved"))
	e.makeDueAndCommit("next")
	e.wantEntries("orders", "next")
	e.execIn(tx, `ROLLBACK TO s`)
	e.NoError(tx.Commit(e.ctx))
	e.wantEntries("orders", "next", "reprieved")
	e.False(cancel(e.begin(), "reprieved"))
}

func TestRepeatedIDCannotWedgeDelayedEvents(t *testing.T) {
	e := newEnv(t)
	for _, id := range []string{"taken", "contested", "behind"} {
		e.write(outbox.Event{ID: id, Stream: "orders", DeliverAt: time.Now().Add(time.Hour)})
	}
	e.NoError(e.open("taken").Commit(e.ctx))
	rival := e.open("contested")
	e.makeDueAndCommit("taken", "contested", "behind")
	e.startRelay()
	e.wantEntries("orders", "taken", "behind")
	e.NoError(rival.Rollback(e.ctx))
	e.wantEntries("orders", "taken", "behind", "contested")
	e.Equal(1, e.log.count(atWarn("event_id", anyValue)))
	e.Equal(1, e.log.count(atWarn("event_id", "taken")), "the event that was dropped is named")
}

func TestWaitingEventsCostAPollNothing(t *testing.T) {
	e := bareEnv(t).withNewDatabase()
	e.storeDelayed(200_000, 24*time.Hour)
	e.exec(`ANALYZE ` + delayedRows)
	e.Less(e.pagesRead(`SELECT tailpost.promote('-infinity', 0), tailpost.sequence()`), 60)
}
