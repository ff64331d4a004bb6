package integration

import (
	"context"
	"database/sql"
	"fmt"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/tailpost/tailpost/consumerkit"
	"github.com/tailpost/tailpost/internal/consumer/handler"
	"github.com/tailpost/tailpost/internal/support/lineage"
	"github.com/tailpost/tailpost/internal/wire"
	"github.com/tailpost/tailpost/outbox"
)

// invoicesSQL makes a table whose trigger writes an event, in a function with settings of its own.
const invoicesSQL = `
	CREATE TABLE invoices (cause text);
	CREATE FUNCTION announce() RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog AS $$
	BEGIN
	    PERFORM tailpost.emit('invoices', random()::text, key => NEW.cause, type => 'trigger');
	    RETURN NULL;
	END $$;`

// writeInEveryWay writes eight events, each with the id of its cause as its key.
func writeInEveryWay(ctx context.Context, tx pgx.Tx, m consumerkit.Message) error {
	event := func(eventType string) outbox.Event {
		return outbox.Event{Stream: "invoices", Key: m.ID, Type: eventType, Payload: []byte(outbox.NewID())}
	}
	delayed := event("delayed")
	delayed.DeliverAt = time.Now().Add(time.Hour)
	timer := event("timer")
	timer.DeliverAt = delayed.DeliverAt
	timer.Timer = m.ID

	if err := outbox.Write(ctx, tx, event("one")); err != nil {
		return err
	}
	if err := outbox.Write(context.Background(), tx, event("no context"), delayed, timer); err != nil {
		return err
	}
	for _, statement := range []string{
		`SELECT tailpost.emit('invoices', '', key => $1, type => 'emit')`,
		`SELECT tailpost.emit('mails', '', key => $1, type => 'other stream')`,
		`INSERT INTO invoices VALUES ($1)`,
		`INSERT INTO tailpost.outbox (stream, key, type, payload) VALUES ('invoices', $1, 'insert', '')`,
	} {
		if _, err := tx.Exec(ctx, statement, m.ID); err != nil {
			return err
		}
	}
	return apply(ctx, tx, m)
}

// writtenByHandlers is the set of events that do not belong to the stream that the tests consume.
const writtenByHandlers = `(
	SELECT event_id, key, type, headers FROM tailpost.outbox WHERE stream <> 'orders'
	UNION ALL SELECT event_id, key, type, headers FROM tailpost.delayed) written`

func (e *env) idsWrittenByHandlers() []string {
	return column[string](e, `SELECT event_id FROM `+writtenByHandlers+` ORDER BY key, type`)
}

// wantEachHasItsCause checks events that were written with the id of their cause as their key.
func (e *env) wantEachHasItsCause() {
	e.Helper()
	e.Zero(e.count(writtenByHandlers+` WHERE headers ->> 'causation_id' IS DISTINCT FROM key`), "wrong causes")
	for _, id := range e.idsWrittenByHandlers() {
		e.True(wire.IsDerivedID(id), id)
	}
}

// withOrders returns new servers that hold the same orders each time, as a database that went back would.
func (e *env) withOrders(n int) *env {
	fresh := e.withNewDatabase().withNewRedis()
	fresh.exec(invoicesSQL + `CREATE TRIGGER announce AFTER INSERT ON invoices FOR EACH ROW EXECUTE FUNCTION announce()`)
	fresh.exec(`
		SELECT tailpost.emit('orders', '{}', key => (n % 4)::text, event_id => 'order-' || n,
		    headers => jsonb_build_object('tenant', 'Müller ' || n, 'private', 'yes'))
		FROM generate_series(1, $1::int) n`, n)
	fresh.startRelay()
	fresh.untilLength("orders", n)
	return fresh
}

func TestRerunWritesTheSameIDs(t *testing.T) {
	const orders = 12
	first := newEnv(t).withOrders(orders)
	first.consume(consumerkit.Config{Propagate: []string{"tenant", "absent"}}, writeInEveryWay)
	first.untilEffects(orders)
	want := first.idsWrittenByHandlers()
	first.Len(want, 8*orders)
	first.wantEachHasItsCause()
	first.Zero(first.count(writtenByHandlers + ` WHERE headers <> jsonb_build_object(
		'causation_id', key, 'correlation_id', key, 'tenant', replace(key, 'order-', 'Müller '))`))

	// This run shares its transactions, takes an event back, and finds some of its events still there.
	rerun := first.withOrders(orders)
	const keptSQL = `SELECT event_id FROM ` + writtenByHandlers + ` WHERE key = 'order-1' AND type = $1`
	for _, eventType := range []string{"one", "insert", "delayed", "timer"} {
		rerun.exec(`SELECT tailpost.emit('invoices', 'kept', key => 'order-1', type => $1, event_id => $2,
			headers => '{"causation_id": "order-1"}')`, eventType, value[string](first, keptSQL, eventType))
	}
	rerun.consume(consumerkit.Config{EventsPerTx: 8}, func(ctx context.Context, tx pgx.Tx, m consumerkit.Message) error {
		_ = pgx.BeginFunc(ctx, tx, func(savepoint pgx.Tx) error {
			rerun.NoError(outbox.Write(ctx, savepoint, outbox.Event{Stream: "invoices"}))
			return context.Canceled
		})
		return writeInEveryWay(ctx, tx, m)
	})
	rerun.untilEffects(orders)
	rerun.Equal(want, rerun.idsWrittenByHandlers())
	rerun.wantEachHasItsCause()
	rerun.Equal(4, rerun.count(`tailpost.outbox WHERE payload = 'kept'`))
	rerun.Less(value[int](rerun, `SELECT count(DISTINCT txid) FROM tailpost.delayed`), orders, "calls shared transactions")

	// Another group's events are its own.
	rerun.run(consumerkit.NewTwoStepSQL(rerun.config(consumerkit.Config{Group: "audit"}),
		func(_ context.Context, m consumerkit.Message) (func(context.Context, *sql.Tx) error, error) {
			return func(_ context.Context, tx *sql.Tx) error {
				return outbox.WriteSQL(context.Background(), tx, outbox.Event{Stream: "invoices", Key: m.ID})
			}, nil
		}))
	rerun.untilRows(writtenByHandlers, 9*orders)
	rerun.wantEachHasItsCause()
}

func TestDeferredTriggerOfASharedCallWritesUnderItsOwnCause(t *testing.T) {
	const orders = 12
	e := newEnv(t).withOrders(orders)
	e.exec(`DROP TRIGGER announce ON invoices;
		CREATE CONSTRAINT TRIGGER announce AFTER INSERT ON invoices INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION announce()`)
	e.consume(consumerkit.Config{EventsPerTx: 8, MaxAttempts: 1}, func(ctx context.Context, tx pgx.Tx, m consumerkit.Message) error {
		_, err := tx.Exec(ctx, `INSERT INTO invoices VALUES ($1)`, m.ID)
		return err
	})
	e.untilRows(writtenByHandlers, orders)
	e.wantEachHasItsCause()
}

// The kit stops naming each call's cause for a handler that has long written nothing.
func TestSharedHandlerThatWritesItsFirstEventLateWritesUnderItsOwnCause(t *testing.T) {
	const orders = 1600
	e := newEnv(t).withOrders(orders)
	var calls atomic.Int64
	cfg := consumerkit.Config{EventsPerTx: 50, MaxAttempts: 1, Concurrency: 1}
	e.consume(cfg, func(_ context.Context, tx pgx.Tx, m consumerkit.Message) error {
		if calls.Add(1) <= orders-20 {
			return nil
		}
		return outbox.Write(context.Background(), tx, outbox.Event{Stream: "invoices", Key: m.ID})
	})
	e.untilAcknowledged("billing", "orders")
	e.Greater(calls.Load(), int64(orders), "one transaction was run again")
	e.GreaterOrEqual(e.count(writtenByHandlers), 20)
	e.wantEachHasItsCause()
	e.Empty(e.letters())
}

// lendAndCommit runs one call in a transaction of the kit's.
func (e *env) lendAndCommit(cause *lineage.Cause, call func(context.Context, pgx.Tx) error) {
	e.Helper()
	tx, err := handler.NewPool(e.db, nil).Begin(e.ctx, handler.OneCall, cause, handler.Opening{SQL: `SELECT ''`})
	e.NoError(err)
	defer tx.Release()
	result, err := tx.Lend(e.ctx, cause, func(lent handler.Tx) handler.Result {
		return handler.Judge(call(lineage.With(e.ctx, cause), lent.Pgx))
	})
	e.NoError(err)
	e.Empty(result.Error)
	e.NoError(tx.Commit(e.ctx))
}

func TestConsumerLearnsOfEventsThatARerunWouldDouble(t *testing.T) {
	e := newEnv(t)
	e.exec(invoicesSQL + `
		CREATE CONSTRAINT TRIGGER announce AFTER INSERT ON invoices INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION announce()`)
	type call = func(context.Context, pgx.Tx) error
	run := func(statement string) call {
		return func(ctx context.Context, tx pgx.Tx) error {
			_, err := tx.Exec(ctx, statement)
			return err
		}
	}
	write := func(ctx context.Context, tx pgx.Tx) error {
		return outbox.Write(ctx, tx, outbox.Event{Stream: "invoices"})
	}
	writeOutside := func(ctx context.Context, _ pgx.Tx) error {
		return pgx.BeginFunc(ctx, e.db, func(other pgx.Tx) error { return write(ctx, other) })
	}

	for name, c := range map[string]struct {
		call    call
		isBatch bool
		want    int64
	}{
		"nothing":                 {call: run(`SELECT`)},
		"a default id":            {call: write},
		"a given id":              {call: run(`SELECT tailpost.emit('a', '', event_id => 'given'), tailpost.emit('a', '')`), want: 1},
		"a given id, delayed":     {call: run(`SELECT tailpost.emit('a', '', event_id => 'later', deliver_at => '2999-01-01')`), want: 1},
		"a given id, taken back":  {call: run(`SAVEPOINT s; SELECT tailpost.emit('a', '', event_id => 'undone'); ROLLBACK TO s`)},
		"another transaction":     {call: writeOutside, want: 1},
		"settings reset":          {call: run(`RESET ALL; SELECT tailpost.emit('a', '')`), want: 1},
		"a batch without events":  {call: run(`SELECT`), isBatch: true},
		"a batch":                 {call: write, isBatch: true, want: 1},
		"a batch, at the commit":  {call: run(`INSERT INTO invoices VALUES ('1')`), isBatch: true, want: 1},
		"an event, at the commit": {call: run(`INSERT INTO invoices VALUES ('2')`)},
	} {
		subscription := lineage.Subscription{Tally: &lineage.Tally{}}
		cause := subscription.CauseOf(wire.Event{ID: name})
		if c.isBatch {
			cause = subscription.CauseOfBatch()
		}
		e.lendAndCommit(cause, c.call)
		e.Equal(c.want, subscription.Tally.Underivable(), name)
	}
	e.False(wire.IsDerivedID(value[string](e, `SELECT tailpost.emit('a', '')`)), "no cause stays on a connection")
}

// A rerun may follow an upgrade, so these ids must never change.
func TestDerivedIDsAreStableAndDifferByEveryPart(t *testing.T) {
	e := newEnv(t)
	idOf := func(s lineage.Subscription, cause wire.Event) (id string) {
		s.Tally = &lineage.Tally{}
		e.lendAndCommit(s.CauseOf(cause), func(ctx context.Context, tx pgx.Tx) error {
			return tx.QueryRow(ctx, `SELECT tailpost.emit('invoices', '')`).Scan(&id)
		})
		return id
	}
	billing := lineage.Subscription{Stream: "orders", Group: "billing"}
	order := wire.Event{ID: "019b6c1e-52f0-7000-8000-000000000001", Key: "7", Payload: []byte("{}")}
	id := idOf(billing, order)
	e.Equal("019b6c1e-522b-8d1d-a0e1-2b1311ea7fc9", id)

	e.NotEqual(id, idOf(lineage.Subscription{Namespace: "staging", Stream: "orders", Group: "billing"}, order))
	e.NotEqual(id, idOf(lineage.Subscription{Stream: "ordersb", Group: "illing"}, order))
	e.NotEqual(id, idOf(billing, wire.Event{ID: order.ID, Key: "7"}), "another event that reuses the id")
	e.Equal(idOf(billing, wire.Event{ID: id}), idOf(billing, wire.Event{ID: id, Payload: []byte("of a rerun")}))
}

func TestSerializableHandlersDoNotConflictOverTheirIDs(t *testing.T) {
	e := newEnv(t)
	subscription := lineage.Subscription{Tally: &lineage.Tally{}}
	for run := range 2 {
		var open []pgx.Tx
		for n := range 3 {
			tx := e.begin()
			e.execIn(tx, `SET TRANSACTION ISOLATION LEVEL SERIALIZABLE`)
			cause := subscription.CauseOf(wire.Event{ID: strconv.Itoa(n)})
			e.execIn(tx, `SELECT set_config('tailpost.cause', $1, true)`, cause.Setting())
			open = append(open, tx)
		}
		for _, tx := range append(open, open...) {
			e.execIn(tx, `SELECT tailpost.emit('invoices', '')`)
		}
		for _, tx := range open {
			e.NoError(tx.Commit(e.ctx))
		}
		e.Equal(6, e.count(writtenByHandlers), fmt.Sprint("run ", run))
	}
}

func TestPropagateReachesAnotherDatabaseAndIsRefusedForBatches(t *testing.T) {
	e := newEnv(t)
	other := e.withNewDatabase()
	e.startRelay()
	cfg := consumerkit.Config{Propagate: []string{"tenant"}}
	e.consume(cfg, func(ctx context.Context, _ pgx.Tx, _ consumerkit.Message) error {
		return pgx.BeginFunc(ctx, other.db, func(tx pgx.Tx) error {
			own := outbox.Event{Stream: "mails", Headers: map[string]string{"tenant": "own"}}
			return outbox.Write(ctx, tx, outbox.Event{Stream: "mails"}, own)
		})
	})
	e.write(outbox.Event{Stream: "orders", Headers: map[string]string{"tenant": "acme"}})
	other.untilRows("tailpost.outbox", 2)
	e.Equal([]string{"acme", "own"}, column[string](other, `SELECT headers ->> 'tenant' FROM tailpost.outbox ORDER BY id`))

	_, err := consumerkit.NewBatch(e.config(cfg), func(context.Context, pgx.Tx, []consumerkit.Message) error { return nil })
	e.ErrorContains(err, "Propagate")
}
