package integration

import (
	"fmt"
	"testing"

	"github.com/tailpost/tailpost/internal/source/batchlog"
	"github.com/tailpost/tailpost/outbox"
)

// copyWithoutSequence leaves the database as logical replication would make it: every row is written anew, with the
// values that it had, and the sequence is at its start.
func (e *env) copyWithoutSequence() {
	e.rewriteLog()
	e.exec(`UPDATE tailpost.outbox SET key = key`)
	e.exec(`SELECT setval('tailpost.outbox_id_seq', 1, false)`)
}

// withLoggedIDs has the log know the ids up to n, of events that have since been removed.
func (e *env) withLoggedIDs(n int) *env {
	e.backlog("gone", n)
	e.sequenceAll()
	e.exec(`DELETE FROM tailpost.outbox`)
	e.moveCheckpointToHead()
	return e
}

func TestEventsWrittenToACopyWithoutItsSequenceAreSentInOrder(t *testing.T) {
	t.Parallel()
	for _, c := range []struct{ logged, unsent, written int }{
		{logged: 10, unsent: 3, written: 4},
		{logged: 10, unsent: 0, written: 25}, // which overtake the copied ids
		{logged: 6000, unsent: 3, written: 5000},
	} {
		t.Run(fmt.Sprintf("%+v", c), func(t *testing.T) {
			e := newEnv(t).withLoggedIDs(c.logged)
			e.emit("orders", c.unsent)
			e.copyWithoutSequence()
			nested, err := e.begin().Begin(e.ctx)
			e.NoError(err)
			e.NoError(outbox.Write(e.ctx, nested, outbox.Event{ID: "nested", Stream: "savepoints"}))
			e.execIn(nested, `COMMIT`)
			e.emit("orders", c.written)

			e.startRelay()
			e.wantStream("orders")
			e.wantEntries("savepoints", "nested")
			e.do("flushall")
			e.wantStream("orders")
		})
	}
}

func TestTransactionThatDrewAReusedIDIsWaitedFor(t *testing.T) {
	e := newEnv(t).withLoggedIDs(10)
	e.copyWithoutSequence()
	open := e.begin()
	e.NoError(outbox.Write(e.ctx, open, outbox.Event{ID: "open", Stream: "orders"}))
	e.startRelay()
	e.untilLogged(atWarn("error", fmt.Sprintf("process %d", open.Conn().PgConn().PID())))

	e.NoError(outbox.Write(e.ctx, open, outbox.Event{ID: "second", Stream: "orders"}))
	e.NoError(open.Commit(e.ctx))
	e.wantEntries("orders", "open", "second")
}

func TestCleanUpLeavesAnEventWithAReusedID(t *testing.T) {
	e := newEnv(t)
	r := e.startRelay()
	e.wantStream("orders")
	r.stop()
	e.exec(`DELETE FROM tailpost.outbox`)
	e.raiseFloorsToHeads()
	e.copyWithoutSequence()
	e.emit("orders", 1)

	_, err := batchlog.Clean(e.ctx, e.db, 0)
	e.NoError(err)
	e.Equal(1, e.count("tailpost.outbox"))
}

func TestWriteThatMeetsACopiedRowIsRefusedAndIsNoDuplicate(t *testing.T) {
	e := newEnv(t)
	e.emit("orders", 3)
	e.copyWithoutSequence()
	err := e.sent.commit(e.ctx, e, outbox.Event{Stream: "orders"})
	e.ErrorContains(err, "start a relay")
	e.NotErrorIs(err, outbox.ErrDuplicate)

	e.startRelay()
	e.untilLength("orders", 3)
	e.wantStream("orders")
}

func TestNoStepAfterARestoreGrowsWithTheLogOrTheOutbox(t *testing.T) {
	e := bareEnv(t).withNewDatabase()
	// Each batch has one event, and a rollback before it. The rows' transaction ids are of a busier server.
	e.exec(`
		INSERT INTO tailpost.outbox (id, txid, event_id, stream, payload) OVERRIDING SYSTEM VALUE
		SELECT 2 * n, (4000000000 + n)::text::xid8, n, 'orders', '' FROM generate_series(1, 60002) n;
		SELECT setval('tailpost.outbox_id_seq', 120004)`)
	e.storeRestoredLog(60_000, 30_000)

	for more := true; more; {
		tx := e.begin()
		rowsRead := func() (rows int) {
			e.NoError(tx.QueryRow(e.ctx, `SELECT sum(pg_stat_get_xact_tuples_returned(oid)) FROM pg_class
				WHERE relnamespace = 'tailpost'::regnamespace`).Scan(&rows))
			return rows
		}
		before := rowsRead()
		e.NoError(tx.QueryRow(e.ctx, `SELECT tailpost.sequence() = $1`, batchlog.More).Scan(&more))
		e.Less(rowsRead()-before, 20_000)
		e.NoError(tx.Commit(e.ctx))
	}
	e.Equal([]string{"30000", "60001", "60002"}, e.eventsLoggedAfter(60_000))
	e.Less(e.largestTodo(), 1000)
}
