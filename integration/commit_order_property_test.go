package integration

import (
	"context"
	"fmt"
	"math/rand/v2"
	"strconv"
	"testing"
	"time"

	"github.com/jackc/pgerrcode"
	"github.com/jackc/pgx/v5"
	"golang.org/x/sync/errgroup"

	"github.com/tailpost/tailpost/internal/pg"
	"github.com/tailpost/tailpost/outbox"
)

const (
	contendedRows         = 4
	contendingWriters     = 6
	transactionsPerWriter = 40
)

// A revision is a transaction that adds its name to the history of some rows, and writes an event for each.
type revision struct {
	name      string
	isolation pgx.TxIsoLevel
	steps     []func(context.Context, pgx.Tx) error
	rollsBack bool
}

func sqlStep(sql string, args ...any) func(context.Context, pgx.Tx) error {
	return func(ctx context.Context, tx pgx.Tx) error {
		_, err := tx.Exec(ctx, sql, args...)
		return err
	}
}

// newRevision puts its statements in a random order. One of them locks all its rows, in the order of their ids, so any
// deadlock is Tailpost's doing.
func newRevision(name string, random *rand.Rand) revision {
	r := revision{
		name:      name,
		isolation: pick(random, pgx.ReadCommitted, pgx.ReadCommitted, pgx.ReadCommitted, pgx.RepeatableRead, pgx.Serializable),
		rollsBack: random.IntN(10) == 0,
	}
	rows := random.Perm(contendedRows)[:1+random.IntN(2)]
	r.steps = append(r.steps, sqlStep(`
		UPDATE orders SET history = history || $1::text
		WHERE id = ANY (ARRAY(SELECT id FROM orders WHERE id = ANY ($2::int[]) ORDER BY id FOR UPDATE))`, name, rows))
	for _, row := range rows {
		r.steps = append(r.steps, writeInSomeWay(random, strconv.Itoa(row), name))
	}

	wait := time.Duration(random.IntN(3)) * time.Millisecond
	r.steps = append(r.steps,
		sqlStep(`SELECT pg_sleep($1)`, wait.Seconds()),
		sqlStep(`SELECT tailpost.emit('noise', '', key => $1)`, pick(random, "", "0")),
		sqlStep(`SAVEPOINT s; SELECT tailpost.emit('orders', 'undone', key => '0'); ROLLBACK TO s`))
	random.Shuffle(len(r.steps), func(i, j int) { r.steps[i], r.steps[j] = r.steps[j], r.steps[i] })
	return r
}

func writeInSomeWay(random *rand.Rand, key, payload string) func(context.Context, pgx.Tx) error {
	write := func(ctx context.Context, tx pgx.Tx) error {
		return outbox.Write(ctx, tx, outbox.Event{Stream: "orders", Key: key, Payload: []byte(payload)})
	}
	writeInSavepoint := func(ctx context.Context, tx pgx.Tx) error {
		return pgx.BeginFunc(ctx, tx, func(savepoint pgx.Tx) error { return write(ctx, savepoint) })
	}
	return pick(random, write, writeInSavepoint,
		sqlStep(`SELECT tailpost.emit('orders', $2::text, key => $1)`, key, payload),
		sqlStep(`INSERT INTO tailpost.outbox (stream, key, payload) VALUES ('orders', $1, $2)`, key, []byte(payload)))
}

func (r revision) run(e *env) error {
	tx, err := e.db.BeginTx(e.ctx, pgx.TxOptions{IsoLevel: r.isolation})
	if err != nil {
		return err
	}
	defer tx.Rollback(e.ctx) //nolint:errcheck // it has usually been committed
	for _, step := range r.steps {
		if err := step(e.ctx, tx); err != nil {
			return err
		}
	}
	if r.rollsBack {
		return nil
	}
	return tx.Commit(e.ctx)
}

// contend runs the writers to their end. The seed fixes their transactions, though not how those interleave.
func (e *env) contend(seed uint64) {
	e.Logf("seed %d", seed)
	var writers errgroup.Group
	for writer := range uint64(contendingWriters) {
		random := rand.New(rand.NewPCG(seed, writer))
		writers.Go(func() error {
			for n := range transactionsPerWriter {
				r := newRevision(fmt.Sprintf("%d/%d/%d", seed, writer, n), random)
				err := r.run(e)
				lostTheRace := r.isolation != pgx.ReadCommitted && pg.SQLState(err) == pgerrcode.SerializationFailure
				if err != nil && !lostTheRace {
					return fmt.Errorf("%s: %w", r.name, err)
				}
			}
			return nil
		})
	}
	e.NoError(writers.Wait())
}

// wantStreamToTellEachRowsHistory requires more than that each key's last event is its row: all are in its order.
func (e *env) wantStreamToTellEachRowsHistory() {
	events := value[int](e, `SELECT sum(cardinality(history)) FROM orders`)
	e.Greater(events, contendingWriters*transactionsPerWriter/2)
	e.untilLength("orders", events)
	told := map[string][]string{}
	for _, entry := range e.entries("orders") {
		key := fmt.Sprint(entry.Values["key"])
		told[key] = append(told[key], fmt.Sprint(entry.Values["payload"]))
	}
	for row := range contendedRows {
		history := value[[]string](e, `SELECT history FROM orders WHERE id = $1`, row)
		e.wantSame(history, told[strconv.Itoa(row)], fmt.Sprint("key ", row))
	}
}

func (e *env) withContendedRows() *env {
	e.exec(`CREATE TABLE orders (id int PRIMARY KEY, history text[] DEFAULT '{}')`)
	e.exec(`INSERT INTO orders SELECT generate_series(0, $1::int - 1)`, contendedRows)
	return e
}

func TestEachKeysEventsFollowItsRowWhicheverStatementCameFirst(t *testing.T) {
	e := newEnv(t).withContendedRows()
	e.contend(1) // One poll finds all of these.
	e.startRelay()
	e.contend(2)
	e.wantStreamToTellEachRowsHistory()
	e.do("flushall")
	e.wantStreamToTellEachRowsHistory()
}

func TestLocalCommitOrderHoldsThroughPgBouncer(t *testing.T) {
	e := bareEnv(t).withNewRedis()
	server := e.startPostgres()
	e = e.withDatabase(server.URL("postgres")).migrated().withContendedRows()
	pooler, err := server.StartPgBouncer(e.ctx, "default_pool_size = 4\nserver_round_robin = 1")
	e.NoError(err)
	t.Cleanup(pooler.Remove)

	e.withDatabase(pooler.URL("postgres") + "&default_query_exec_mode=cache_describe").contend(3)
	e.startRelay()
	e.wantStreamToTellEachRowsHistory()
}
