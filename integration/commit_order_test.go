package integration

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/tailpost/tailpost/consumerkit"
	"github.com/tailpost/tailpost/internal/source/catalog"
	"github.com/tailpost/tailpost/internal/wire"
	"github.com/tailpost/tailpost/outbox"
)

// Most of these tests start their relay last, so that one poll finds all the transactions and orders them by id.

// withOrder adds a table that has order 7, which everybody may change.
func (e *env) withOrder() *env {
	e.exec(`
		CREATE TABLE orders (id int PRIMARY KEY, status text);
		INSERT INTO orders VALUES (7, 'new');
		GRANT SELECT, UPDATE ON orders TO PUBLIC`)
	return e
}

// emitSQL writes an event about order 7.
func emitSQL(eventID string) string {
	return fmt.Sprintf(`SELECT tailpost.emit('orders', '', key => '7', event_id => '%s');`, eventID)
}

// changeSQL changes order 7.
func changeSQL(status string) string { return `UPDATE orders SET status = '` + status + `';` }

// overtake cancels order 7 in a transaction of its own.
func (e *env) overtake() {
	e.Helper()
	e.exec(emitSQL("cancelled") + changeSQL("cancelled"))
}

// payAndCommit ends a transaction that has written its event already.
func (e *env) payAndCommit(tx pgx.Tx) {
	e.Helper()
	e.execIn(tx, changeSQL("paid"))
	e.NoError(tx.Commit(e.ctx))
}

func (e *env) wantLogOrder(eventIDs ...string) {
	e.Helper()
	e.sequenceAll()
	e.wantSame(eventIDs, e.logOrder(), "the log")
}

func TestEventsFollowTheOrderOfCommits(t *testing.T) {
	e := newEnv(t).withOrder()
	slow := e.begin()
	e.NoError(outbox.Write(e.ctx, slow, outbox.Event{ID: "paid", Stream: "orders", Key: "7"}))
	e.overtake()
	e.payAndCommit(slow)

	e.startRelay()
	e.wantEntries("orders", "cancelled", "paid")
	e.do("flushall")
	e.wantEntries("orders", "cancelled", "paid")
	e.tailpost("replay", "orders", "--yes")
	e.untilLength("orders", 4)
	e.wantEntries("orders", "cancelled", "paid", "cancelled", "paid")
}

func TestCommitOrderSurvivesARestore(t *testing.T) {
	e := newEnv(t).withOrder()
	slow := e.begin()
	e.execIn(slow, emitSQL("paid"))
	e.overtake()
	e.payAndCommit(slow)

	restored := e.withEmptyDatabase()
	e.postgresTool("psql", e.postgresTool("pg_dump", "", e.dbURL), "--set=ON_ERROR_STOP=1", restored.dbURL)
	slow = restored.begin()
	restored.execIn(slow, emitSQL("paid again"))
	restored.exec(emitSQL("refunded") + changeSQL("refunded"))
	restored.payAndCommit(slow)
	restored.wantLogOrder("cancelled", "paid", "refunded", "paid again")
}

func TestCommitOrderHoldsHoweverATransactionWrites(t *testing.T) {
	const (
		unkeyed  = `SELECT tailpost.emit('orders', '', event_id => 'unkeyed');`
		otherKey = `SELECT tailpost.emit('orders', '', key => '8', event_id => 'other');`
		lockOnly = `SELECT FROM orders FOR SHARE;`
	)
	paid := emitSQL("paid")
	cases := []struct {
		name string
		// The slow transaction runs before and after, and another overtakes it in between.
		before, after string
		// overtaker is what that one runs besides writing its event. By default it changes the row.
		overtaker string
		want      string
	}{
		{
			name:   "a plain INSERT",
			before: `INSERT INTO tailpost.outbox (event_id, stream, key, payload) VALUES ('paid', 'orders', '7', '')`,
			want:   "cancelled paid",
		},
		{name: "its later events move too", before: paid + unkeyed, after: otherKey, want: "cancelled paid unkeyed other"},
		{name: "its earlier events stay", before: unkeyed + otherKey + paid, want: "unkeyed other cancelled paid"},
		{name: "another key is not moved", before: otherKey, want: "other cancelled"},
		{name: "a released savepoint", before: `SAVEPOINT s;` + paid + `RELEASE s`, want: "cancelled paid"},
		{
			name:   "the first event is rolled back",
			before: `SAVEPOINT s;` + otherKey + `ROLLBACK TO s;` + paid,
			want:   "cancelled paid",
		},
		{
			name:   "an early check is rolled back",
			before: paid + `SAVEPOINT s; SET CONSTRAINTS ALL IMMEDIATE; ROLLBACK TO s`,
			want:   "cancelled paid",
		},
		{
			name:   "an event after an early check",
			before: otherKey + `SET CONSTRAINTS ALL IMMEDIATE; SET CONSTRAINTS ALL DEFERRED;` + paid,
			want:   "other cancelled paid",
		},
		{name: "its settings are reset", before: paid + `RESET ALL;` + otherKey, want: "cancelled paid other"},
		{
			name:   "it has turned the indexes off",
			before: `SET LOCAL enable_indexscan = off; SET LOCAL enable_nestloop = off;` + paid + otherKey,
			want:   "cancelled paid other",
		},
		{
			name:      "repeatable read",
			before:    `SET TRANSACTION ISOLATION LEVEL REPEATABLE READ;` + paid + unkeyed,
			overtaker: lockOnly,
			want:      "cancelled paid unkeyed",
		},
		{
			name:      "serializable",
			before:    `SET TRANSACTION ISOLATION LEVEL SERIALIZABLE;` + paid + unkeyed,
			after:     otherKey,
			overtaker: lockOnly,
			want:      "cancelled paid unkeyed other",
		},
	}
	e := bareEnv(t).withNewDatabase().withOrder()
	for _, c := range cases {
		e.emptyTable("outbox")
		slow := e.begin()
		e.execIn(slow, c.before)
		if c.overtaker == "" {
			e.overtake()
		} else {
			e.exec(c.overtaker + emitSQL("cancelled"))
		}
		e.execIn(slow, c.after)
		e.payAndCommit(slow)
		e.sequenceAll()
		e.Equal(c.want, strings.Join(e.logOrder(), " "), c.name)
	}
}

func TestPreparedTransactionKeepsCommitOrder(t *testing.T) {
	e := bareEnv(t).withNewDatabase().withOrder()
	slow := e.begin()
	e.execIn(slow, emitSQL("paid"))
	e.overtake()
	e.execIn(slow, changeSQL("paid")+`PREPARE TRANSACTION 'commit order'`)

	slower := e.begin()
	e.execIn(slower, emitSQL("shipped"))
	e.exec(`COMMIT PREPARED 'commit order'`)
	e.payAndCommit(slower)
	e.wantLogOrder("cancelled", "paid", "shipped")
}

func TestEventOfALaterDeferredTriggerKeepsCommitOrder(t *testing.T) {
	e := bareEnv(t).withNewDatabase().withOrder()
	e.exec(`
		CREATE TABLE payments ();
		CREATE FUNCTION pay() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
		    PERFORM tailpost.emit('orders', '', key => '7', event_id => 'paid');
		    UPDATE orders SET status = 'paid';
		    RETURN NULL;
		END $$;
		CREATE CONSTRAINT TRIGGER pay AFTER INSERT ON payments INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION pay()`)
	holder := e.begin()
	e.execIn(holder, changeSQL("cancelled"))
	slow := e.begin()
	e.execIn(slow, `SELECT tailpost.emit('payments', '', key => '1'); INSERT INTO payments DEFAULT VALUES`)

	committed := make(chan error, 1)
	go func() { committed <- slow.Commit(e.ctx) }()
	e.untilRows(`pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'`, 1)
	e.execIn(holder, emitSQL("cancelled"))
	e.NoError(holder.Commit(e.ctx))
	e.NoError(<-committed)
	e.wantLogOrder("cancelled", "paid")
}

func TestDelayedEventsOfOneInstantKeepCommitOrder(t *testing.T) {
	e := bareEnv(t).withNewDatabase().withOrder()
	remind := func(eventID string) string {
		return `SELECT tailpost.emit('orders', '', key => '7', deliver_at => '2999-01-01', event_id => '` + eventID + `');`
	}
	for _, isolation := range []string{"READ COMMITTED", "REPEATABLE READ", "SERIALIZABLE"} {
		e.emptyTable("outbox")
		slow := e.begin()
		e.execIn(slow, `SET TRANSACTION ISOLATION LEVEL `+isolation+`;`+remind("b")+remind("a"))
		e.exec(remind("c") + `SELECT FROM orders FOR UPDATE`)
		e.payAndCommit(slow)

		e.makeDueAndCommit("a", "b", "c")
		e.exec(`SELECT tailpost.promote('-infinity', 0)`)
		e.wantLogOrder("c", "b", "a")
	}
}

func TestHandlersEventsKeepCommitOrder(t *testing.T) {
	e := newEnv(t).withOrder()
	relay := e.startRelay()
	e.emit("payments", 1)
	written := make(chan struct{})
	overtaken := make(chan struct{})
	e.consume(consumerkit.Config{Stream: "payments"}, func(ctx context.Context, tx pgx.Tx, _ consumerkit.Message) error {
		if err := outbox.Write(ctx, tx, outbox.Event{Stream: "orders", Key: "7", Type: "paid"}); err != nil {
			return err
		}
		close(written)
		<-overtaken
		_, err := tx.Exec(ctx, changeSQL("paid"))
		return err
	})

	<-written
	relay.stop()
	e.overtake()
	close(overtaken)
	e.untilRows(`orders WHERE status = 'paid'`, 1)
	e.wantLogOrder("cancelled", value[string](e, `SELECT event_id FROM tailpost.outbox WHERE type = 'paid'`))
}

func TestCommitOrderNeedsNoGrantAndSeesThroughPolicies(t *testing.T) {
	e := bareEnv(t).withEmptyDatabase()
	owner, ownerRole := e.asNewRole()
	producer, producerRole := e.asNewRole()
	e.exec(`CREATE SCHEMA tailpost AUTHORIZATION ` + ownerRole + `; GRANT CREATE ON SCHEMA public TO ` + ownerRole)
	owner.exec(`ALTER DEFAULT PRIVILEGES REVOKE EXECUTE ON FUNCTIONS FROM PUBLIC`)
	owner.migrated().withOrder()
	e.exec(`GRANT USAGE ON SCHEMA tailpost TO ` + producerRole)
	e.exec(`GRANT INSERT ON tailpost.outbox TO ` + producerRole)
	e.exec(`GRANT EXECUTE ON FUNCTION tailpost.check_event, tailpost.uuidv7 TO ` + producerRole)

	for name, policy := range map[string]string{
		"no policy":            `DISABLE ROW LEVEL SECURITY`,
		"a policy":             `ENABLE ROW LEVEL SECURITY, NO FORCE ROW LEVEL SECURITY`,
		"one on the owner too": `ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY`,
	} {
		e.emptyTable("outbox")
		e.exec(`
			DROP POLICY IF EXISTS tenants ON tailpost.outbox;
			CREATE POLICY tenants ON tailpost.outbox USING (event_id = 'paid');
			ALTER TABLE tailpost.outbox ` + policy)
		slow := producer.begin()
		e.execIn(slow, `INSERT INTO tailpost.outbox (event_id, stream, key, payload) VALUES ('paid', 'orders', '7', '')`)
		e.overtake()
		e.execIn(slow, `SET LOCAL row_security = off`)
		e.payAndCommit(slow)
		e.sequenceAll()
		e.Equal([]string{"cancelled", "paid"}, e.logOrder(), name)
	}
}

func TestCommitOrderHoldsBetweenSpellingsOfAKey(t *testing.T) {
	e := bareEnv(t).withDatabaseEncodedAs("WIN1252").withOrder()
	const emit = `SELECT tailpost.emit('orders', '', key => convert_from($1, 'SQL_ASCII'), event_id => $2)`
	slow := e.begin()
	e.execIn(slow, emit, []byte("M\xfcller"), "paid")
	e.exec(emit, []byte("Müller"), "cancelled")
	e.payAndCommit(slow)
	e.wantLogOrder("cancelled", "paid")
}

func TestMovedEventKeepsTheModeFromBeforeItsOwnTransactionsChange(t *testing.T) {
	e := bareEnv(t).withNewDatabase().withOrder()
	slow := e.begin()
	e.execIn(slow, emitSQL("paid"))
	e.overtake()
	e.execIn(slow, `SELECT tailpost.set_stream('orders', mode => 'pubsub')`)
	e.payAndCommit(slow)

	e.wantLogOrder("cancelled", "paid")
	state, err := catalog.Load(e.ctx, e.db)
	e.NoError(err)
	id := value[int64](e, `SELECT id FROM tailpost.outbox WHERE event_id = 'paid'`)
	e.Equal(wire.Mode("both"), state.Settings.Of("orders").ModeOf(id))
}

func TestEventWithAReusedIDStaysAheadOfNewerOnes(t *testing.T) {
	e := bareEnv(t).withNewDatabase().withLoggedIDs(10)
	e.copyWithoutSequence()
	e.exec(emitSQL("older"))
	e.exec(`SELECT tailpost.sequence()`) // This step advances the sequence, and the next gives the event a new id.
	e.exec(emitSQL("newer"))
	e.sequenceAll()
	e.Equal([]string{"older", "newer"}, column[string](e, `SELECT event_id FROM tailpost.outbox ORDER BY id`))
}

func TestSerializableProducersDoNotFailEachOther(t *testing.T) {
	e := bareEnv(t).withNewDatabase()
	var transactions []pgx.Tx
	for range 3 {
		tx := e.begin()
		e.execIn(tx, `SET TRANSACTION ISOLATION LEVEL SERIALIZABLE`)
		transactions = append(transactions, tx)
	}
	for range 2 {
		for _, tx := range transactions {
			e.execIn(tx, `SELECT tailpost.emit('orders', '', key => '7')`)
		}
	}
	// This runs the triggers while all three are open, as commits that come at once would.
	for _, tx := range transactions {
		e.execIn(tx, `SET CONSTRAINTS ALL IMMEDIATE`)
	}
	e.Zero(e.count(`pg_locks WHERE mode = 'SIReadLock'
		AND database = (SELECT oid FROM pg_database WHERE datname = current_database())`))
	for _, tx := range transactions {
		e.NoError(tx.Commit(e.ctx))
	}
}

// rowsReadAtCommit commits the transaction, and returns how many rows its deferred triggers read from Tailpost's tables.
func (e *env) rowsReadAtCommit(tx pgx.Tx) int {
	const sql = `
		SELECT sum(pg_stat_get_xact_tuples_returned(oid)) FROM pg_class WHERE relnamespace = 'tailpost'::regnamespace`
	var before, after int
	e.NoError(tx.QueryRow(e.ctx, sql).Scan(&before))
	e.execIn(tx, `SET CONSTRAINTS ALL IMMEDIATE`)
	e.NoError(tx.QueryRow(e.ctx, sql).Scan(&after))
	e.NoError(tx.Commit(e.ctx))
	return after - before
}

func TestCommitReadsLittleHoweverMuchWasWrittenMeanwhile(t *testing.T) {
	e := bareEnv(t).withNewDatabase().withOrder()
	// One connection makes its plans while the statistics say that the outbox is empty, and keeps them.
	e.exec(`ALTER TABLE tailpost.outbox SET (autovacuum_enabled = off)`)
	e.exec(`VACUUM ANALYZE tailpost.outbox`)
	single := e.withDatabase(e.dbURL + "&pool_max_conns=1")
	rowsRead := func(meanwhile int) int {
		slow := single.begin()
		e.execIn(slow, `SELECT tailpost.emit('orders', '', key => '7', type => 'slow')`)
		e.exec(`INSERT INTO tailpost.outbox (stream, key, payload) SELECT 'orders', '7', '' FROM generate_series(1, $1::int)`,
			meanwhile)
		read := e.rowsReadAtCommit(slow)
		e.Equal("slow", value[string](e, `SELECT type FROM tailpost.outbox ORDER BY id DESC LIMIT 1`))
		return read
	}
	for range 8 {
		rowsRead(1)
	}
	e.Less(rowsRead(20_000), 20, "after a long transaction")
	e.Less(rowsRead(1), 20, "in a large outbox")
}

func TestLargeTransactionIsMovedInOrderAndQueuesOneTrigger(t *testing.T) {
	const events = 20_000
	e := bareEnv(t).withNewDatabase().withOrder()
	slow := e.begin()
	e.execIn(slow, `SET LOCAL work_mem = '64kB'`)
	e.execIn(slow, `
		INSERT INTO tailpost.outbox (event_id, stream, key, payload)
		SELECT n, 'orders', n, '' FROM generate_series(1, $1::int) n`, events)
	e.execIn(slow, `SELECT count(tailpost.emit('orders', '', deliver_at => $2)) FROM generate_series(1, $1::int)`,
		2000, time.Now().Add(time.Hour))
	var queueBytes int
	e.NoError(slow.QueryRow(e.ctx,
		`SELECT sum(used_bytes) FROM pg_backend_memory_contexts WHERE name = 'AfterTriggerEvents'`).Scan(&queueBytes))
	e.Less(queueBytes, 10_000)
	e.overtake()
	e.Less(e.rowsReadAtCommit(slow), 5*events)

	var want []string
	for n := 1; n <= events; n++ {
		if n == 7 {
			want = append(want, "cancelled")
		}
		want = append(want, fmt.Sprint(n))
	}
	e.wantLogOrder(want...)
}
