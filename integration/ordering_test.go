package integration

import (
	"strconv"
	"testing"

	"github.com/jackc/pgx/v5"
	"golang.org/x/sync/errgroup"

	"github.com/tailpost/tailpost/outbox"
)

// open begins a transaction that has written one event to orders.
func (e *env) open(id string) pgx.Tx {
	tx := e.begin()
	e.NoError(outbox.Write(e.ctx, tx, outbox.Event{ID: id, Stream: "orders"}))
	return tx
}

func TestLateCommitArrives(t *testing.T) {
	e := newEnv(t)
	first := e.startRelay()
	a := e.open("a")
	e.NoError(e.open("b").Commit(e.ctx))
	e.wantEntries("orders", "b")

	first.stop()
	e.startRelay()
	e.NoError(e.open("c").Commit(e.ctx))
	e.wantEntries("orders", "b", "c")
	e.NoError(a.Commit(e.ctx))
	e.wantEntries("orders", "b", "c", "a")
}

func TestRollbackPublishesNothing(t *testing.T) {
	e := newEnv(t)
	e.startRelay()
	e.NoError(e.open("undone").Rollback(e.ctx))

	tx := e.open("before")
	e.execIn(tx, `SAVEPOINT s; SELECT tailpost.emit('orders', '', event_id => 'undone too'); ROLLBACK TO s`)
	e.execIn(tx, `SAVEPOINT s; SELECT tailpost.emit('orders', '', event_id => 'after'); RELEASE s`)
	e.NoError(tx.Commit(e.ctx))
	e.wantEntries("orders", "before", "after")
}

func TestPreparedTransactionArrivesWhenItCommits(t *testing.T) {
	e := newEnv(t)
	e.startRelay()
	e.exec(`BEGIN; SELECT tailpost.emit('orders', '', event_id => 'prepared'); PREPARE TRANSACTION 'tailpost test'`)
	e.NoError(e.open("plain").Commit(e.ctx))
	e.wantEntries("orders", "plain")
	e.exec(`COMMIT PREPARED 'tailpost test'`)
	e.wantEntries("orders", "plain", "prepared")
}

func TestOpenTransactionDelaysNothing(t *testing.T) {
	e := newEnv(t)
	e.startRelay()
	e.open("open here")
	e.withNewDatabase().open("open elsewhere")
	for range 3 {
		e.wantStream("orders")
	}
}

// T1 has the lower transaction id, so a relay that went by those would send v2 first.
func TestOrderFollowsTheRowLock(t *testing.T) {
	e := newEnv(t)
	e.exec(`CREATE TABLE orders (id int, version int); INSERT INTO orders VALUES (1, 0), (2, 0)`)
	const revise = `WITH o AS (UPDATE orders SET version = version + 1 WHERE id = 1 RETURNING version)
		SELECT tailpost.emit('orders', '', event_id => 'v' || version) FROM o`
	t1 := e.begin()
	e.execIn(t1, `UPDATE orders SET version = 1 WHERE id = 2`)
	e.exec(revise)
	e.execIn(t1, revise)
	e.NoError(t1.Commit(e.ctx))
	e.startRelay()
	e.wantEntries("orders", "v1", "v2")

	want := []string{"v1", "v2"}
	var writers errgroup.Group
	writers.SetLimit(8)
	for version := 3; version < 500; version++ {
		want = append(want, "v"+strconv.Itoa(version))
		writers.Go(func() error {
			_, err := e.db.Exec(e.ctx, `SELECT pg_current_xact_id(); `+revise)
			return err
		})
	}
	e.NoError(writers.Wait())
	e.wantEntries("orders", want...)
}
