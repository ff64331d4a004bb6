package integration

import (
	"context"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"golang.org/x/sync/errgroup"

	"github.com/tailpost/tailpost/consumerkit"
	"github.com/tailpost/tailpost/internal/support/localstack"
	"github.com/tailpost/tailpost/internal/support/pause"
	"github.com/tailpost/tailpost/outbox"
	"github.com/tailpost/tailpost/relay"
)

// withRowsToBackfill adds a table of n orders, and an empty copy for a consumer to fill.
func (e *env) withRowsToBackfill(n int) *env {
	e.exec(`CREATE TABLE orders (id int PRIMARY KEY, status text); CREATE TABLE copied (LIKE orders INCLUDING ALL)`)
	e.exec(`INSERT INTO orders SELECT n, 'old' FROM generate_series(1, $1::int) n`, n)
	return e
}

func backfillOrders(flags ...string) []string {
	return slices.Concat([]string{"backfill", "orders", "--table", "orders", "--key", "id", "--yes"}, flags)
}

func (e *env) startBackfill(flags ...string) *localstack.Process {
	return e.start(e.command(shared.binary, backfillOrders(flags...)...))
}

func (e *env) wantSuccess(p *localstack.Process) {
	e.Helper()
	select {
	case <-p.Exited():
		e.Zero(p.State().ExitCode())
	case <-time.After(patience):
		e.Fatal("the command has not ended")
	}
}

// wantOneEventForEachOrder also requires them to be in the order of the primary key.
func (e *env) wantOneEventForEachOrder() {
	e.Helper()
	e.wantSame(column[string](e, `SELECT orders.id::text FROM orders ORDER BY orders.id`),
		column[string](e, `SELECT key FROM tailpost.outbox ORDER BY id`), "the outbox")
}

// copyOrder keeps the table copied like the table orders.
func copyOrder(ctx context.Context, tx pgx.Tx, m consumerkit.Message) error {
	if m.Type == "deleted" {
		_, err := tx.Exec(ctx, `DELETE FROM copied WHERE id = $1::text::int`, m.Key)
		return err
	}
	var order struct{ Status string }
	if err := json.Unmarshal(m.Payload, &order); err != nil {
		return err
	}
	_, err := tx.Exec(ctx, `INSERT INTO copied VALUES ($1::text::int, $2) ON CONFLICT (id) DO UPDATE SET status = $2`,
		m.Key, order.Status)
	return err
}

const ordersThatDiffer = `orders FULL JOIN copied USING (id) WHERE orders.status IS DISTINCT FROM copied.status`

// changeOrders writes or deletes two orders, the higher first, with their events before or after and pauses between.
func changeOrders(ctx context.Context, tx pgx.Tx, random *rand.Rand, ids []int) error {
	var steps []func(context.Context, pgx.Tx) error
	for _, id := range ids {
		status := strconv.Itoa(random.Int())
		event := outbox.Event{Stream: "orders", Key: strconv.Itoa(id), Payload: fmt.Appendf(nil, `{"status": %q}`, status)}
		change := sqlStep(`INSERT INTO orders VALUES ($1, $2) ON CONFLICT (id) DO UPDATE SET status = $2`, id, status)
		if random.IntN(4) == 0 {
			event.Type = "deleted"
			change = sqlStep(`DELETE FROM orders WHERE id = $1`, id)
		}
		write := func(ctx context.Context, tx pgx.Tx) error { return outbox.Write(ctx, tx, event) }
		if random.IntN(2) == 0 {
			steps = append(steps, write, change)
		} else {
			steps = append(steps, change, write)
		}
	}
	for _, step := range steps {
		if err := step(ctx, tx); err != nil {
			return err
		}
		linger(random, 8*time.Millisecond)
	}
	return nil
}

func TestBackfillUnderLiveChangesLeavesAConsumerEqualToTheTable(t *testing.T) {
	const orders, writers, seed = 400, 4, 1
	e := newEnv(t).withRowsToBackfill(orders)
	e.tailpost("group", "create", "orders", "billing")

	// The writers aim just ahead of the backfill, and each has orders of its own. They lock against its direction.
	ctx, stopWriters := context.WithCancel(e.ctx)
	defer stopWriters()
	var writing errgroup.Group
	for writer := range writers {
		random := rand.New(rand.NewPCG(seed, uint64(writer)))
		writing.Go(func() error {
			for pause.For(ctx, 5*time.Millisecond) {
				err := pgx.BeginFunc(e.ctx, e.db, func(tx pgx.Tx) error {
					var done int
					const sql = `SELECT coalesce(max((done_key ->> 0)::int), 0) FROM tailpost.backfills`
					if err := tx.QueryRow(e.ctx, sql).Scan(&done); err != nil {
						return err
					}
					id := (done/writers+random.IntN(8))*writers + writer
					return changeOrders(e.ctx, tx, random, []int{id + writers, id})
				})
				if err != nil {
					return err
				}
			}
			return nil
		})
	}
	// The pause lies between the read of a row and the write of its event.
	const slowPayload = `(SELECT to_jsonb(orders.*) FROM pg_sleep(0.001 * (id % 5)))`
	e.tailpost(backfillOrders("--group", "billing", "--payload", slowPayload)...)
	stopWriters()
	e.NoError(writing.Wait())

	e.startRelay()
	e.consume(consumerkit.Config{EventsPerTx: 64}, copyOrder)
	events := e.count("tailpost.outbox")
	e.until("every event is applied", func() bool { return e.deliveries("applied") == events })
	e.Zero(e.count(ordersThatDiffer))
}

func TestBackfillWaitsForALockedRowAloneAndReadsItAfresh(t *testing.T) {
	e := newEnv(t).withRowsToBackfill(100)
	e.exec(`CREATE TABLE notes AS SELECT id AS order_id, 'old' AS note FROM orders`)
	writer := e.begin()
	e.execIn(writer, `UPDATE orders SET status = 'new' WHERE id = 50; UPDATE notes SET note = 'new' WHERE order_id = 50`)
	backfill := e.startBackfill("--payload", `status || (SELECT note FROM notes WHERE order_id = orders.id)`)

	e.until("the backfill says what it waits for", func() bool { return strings.Contains(e.log.String(), `row ["50"]`) })
	e.Equal(49, e.count("tailpost.outbox"))
	e.execIn(writer, `SELECT FROM orders FOR UPDATE NOWAIT`)
	// It would wait for the backfill, which waits for this transaction.
	e.execIn(writer, `LOCK TABLE orders IN EXCLUSIVE MODE`)
	e.NoError(writer.Commit(e.ctx))
	e.wantSuccess(backfill)
	e.wantOneEventForEachOrder()
	e.Equal("newnew", value[string](e, `SELECT encode(payload, 'escape') FROM tailpost.outbox WHERE key = '50'`))
}

// holdBackfillAt locks an order, starts a backfill, and waits until that has reached the order.
func (e *env) holdBackfillAt(id int) (pgx.Tx, *localstack.Process) {
	holder := e.begin()
	e.execIn(holder, `SELECT FROM orders WHERE id = $1 FOR UPDATE`, id)
	backfill := e.startBackfill()
	e.untilRows("tailpost.outbox", id-1)
	return holder, backfill
}

func TestKilledBackfillGoesOnWhereItStopped(t *testing.T) {
	e := newEnv(t).withRowsToBackfill(1000)
	holder, backfill := e.holdBackfillAt(400)
	backfill.End(syscall.SIGKILL)
	e.NoError(holder.Commit(e.ctx))

	e.Equal(1000, ask[struct{ Rows int }](e, backfillOrders("--dry-run", "--restart")...).Rows)
	e.Contains(e.try(backfillOrders("--dry-run")...).errors, "--restart")
	e.Equal(1000, ask[struct{ Events int }](e, backfillOrders()...).Events)
	e.wantOneEventForEachOrder()

	e.tailpost(backfillOrders()...)
	e.Equal(2000, e.count("tailpost.outbox"), "a finished backfill can be run again")
}

func TestTwoBackfillsAtOnceWriteEachRowOnce(t *testing.T) {
	e := newEnv(t).withRowsToBackfill(3000)
	holder, first := e.holdBackfillAt(10)
	second := e.startBackfill()
	e.untilRows(`pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'`, 2)
	e.NoError(holder.Commit(e.ctx))
	e.wantSuccess(first)
	e.wantSuccess(second)
	e.wantOneEventForEachOrder()
}

func TestBackfillWaitsForTheSlowestGroup(t *testing.T) {
	e := newEnv(t).withRowsToBackfill(250)
	e.set("orders", relay.StreamSettings{MaxLen: 200, OnFull: "trim"})
	e.startRelay()
	e.createGroup("orders", "slow")
	backfill := e.startBackfill()

	e.until("the backfill names the group", func() bool { return strings.Contains(e.log.String(), `group "slow" is`) })
	e.Equal(100, e.count("tailpost.outbox"))
	e.drain("orders", "slow", 250)
	e.wantSuccess(backfill)
}

func TestBackfillSuggestsAWaitForItsGroupAlone(t *testing.T) {
	e := newEnv(t).withRowsToBackfill(30)
	e.startRelay()
	e.tailpost("group", "create", "orders", "absent")
	e.tailpost("group", "create", "orders", "search")
	advice := e.tailpost("backfill", "orders", "--table", "orders", "--key", "id", "--group", "search")

	e.consume(consumerkit.Config{Group: "search"}, copyOrder)
	e.paste(advice, "wait", "")
	e.untilRows(ordersThatDiffer, 0)
}

func TestBackfillForOneGroupIsSkippedByTheOthers(t *testing.T) {
	e := newEnv(t).withRowsToBackfill(30)
	e.startRelay()
	e.declareGroup("orders", "plain")
	e.wantStream("orders")
	e.drain("orders", "plain", 1)
	var requests atomic.Int64
	receiver := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { requests.Add(1) }))
	defer receiver.Close()
	e.start(e.command(shared.binary, "push", "orders", "hooks", "--url", receiver.URL, "--listen", e.freeAddress()))
	e.consume(consumerkit.Config{}, apply)
	e.untilAcknowledged("hooks", "orders")
	e.untilAcknowledged("billing", "orders")
	e.tailpost("group", "create", "orders", "search")

	question, _ := e.askAtTerminal("backfill", "orders", "--table", "orders", "--key", "id")
	e.Contains(question, "billing, hooks, plain, search")
	e.Equal(1, e.count("tailpost.outbox"))

	e.read("orders", "plain", 1)
	result := e.try("backfill", "orders", "--table", "orders", "--key", "id", "--group", "search")
	e.Zero(result.code, result.errors)
	e.Regexp("Warning: .*plain", result.errors)
	e.consume(consumerkit.Config{Group: "search"}, func(ctx context.Context, tx pgx.Tx, m consumerkit.Message) error {
		if m.Type != "snapshot" {
			return nil
		}
		return copyOrder(ctx, tx, m)
	})
	e.untilRows(ordersThatDiffer, 0)
	e.untilAcknowledged("hooks", "orders")
	e.untilAcknowledged("billing", "orders")
	e.Len(e.effects(), 1)
	e.EqualValues(1, requests.Load())
}

func TestHandlerThatCopiesABackfillsHeadersReachesEveryGroup(t *testing.T) {
	e := newEnv(t).withRowsToBackfill(3)
	e.startRelay()
	e.tailpost("group", "create", "orders", "search")
	e.consume(consumerkit.Config{Group: "search"}, func(ctx context.Context, tx pgx.Tx, m consumerkit.Message) error {
		return outbox.Write(ctx, tx, outbox.Event{Stream: "indexed", Key: m.Key, Headers: m.Headers})
	})
	e.consume(consumerkit.Config{Stream: "indexed"}, apply)

	e.tailpost(backfillOrders("--group", "search")...)
	e.untilLength("indexed", 3)
	e.untilAcknowledged("billing", "indexed")
	e.Len(e.effects(), 3)
}

func TestBackfillGivesEachEventItsRowsTenant(t *testing.T) {
	e := newEnv(t)
	e.startRelay()
	e.exec(`CREATE TABLE notes (name text PRIMARY KEY, value int); INSERT INTO notes VALUES ('a', 7), ('b', NULL)`)
	e.tailpost("group", "create", "notes", "search")
	backfill := []string{"backfill", "notes", "--table", "notes", "--key", "name", "--yes"}
	const tenant = `--headers=jsonb_build_object('tenant', value) -- a number`

	e.Contains(e.try(append(backfill, "--headers=tenat")...).errors, `--headers is "tenat"`)
	e.Contains(e.tailpost(append(backfill, tenant, "--dry-run")...), "tenant: 7")
	e.Zero(e.count("tailpost.outbox"))

	e.tailpost(append(backfill, tenant)...)
	e.tailpost(append(backfill, tenant, "--group", "search")...)
	e.Equal([]string{
		`a {"tenant": "7"}`,
		`b`,
		`a {"tenant": "7", "tailpost_only_group": "search"}`,
		`b {"tailpost_only_group": "search"}`,
	}, column[string](e, `SELECT concat_ws(' ', key, headers) FROM tailpost.outbox ORDER BY id`))
}

func TestFinishedBackfillKeepsNoKeyThatAnErasureWouldMiss(t *testing.T) {
	e := newEnv(t)
	e.exec(`CREATE TABLE users (email text PRIMARY KEY); INSERT INTO users VALUES ('ann@example.com'), ('zoe@example.com')`)
	e.tailpost("backfill", "users", "--table", "users", "--key", "email", "--yes")
	e.Equal(2, e.count("tailpost.outbox"))
	e.NotContains(value[string](e, `SELECT backfills::text FROM tailpost.backfills`), "example.com")
}

func TestBackfillForAGroupThatStartsNowSeesARowWhoseEventItSkips(t *testing.T) {
	e := newEnv(t).withRowsToBackfill(3)
	writer := e.begin()
	e.execIn(writer, `INSERT INTO orders VALUES (4, 'new'); SELECT tailpost.emit('orders', '{}', key => '4')`)
	e.tailpost("group", "create", "orders", "search", "--from", "now", "--yes")
	backfill := e.startBackfill("--group", "search")

	waiting := fmt.Sprint("process ", writer.Conn().PgConn().PID())
	e.until("the backfill names the writer", func() bool { return strings.Contains(e.log.String(), waiting) })
	e.NoError(writer.Commit(e.ctx))
	e.wantSuccess(backfill)
	e.Equal(4, e.count(`tailpost.outbox WHERE type = 'snapshot'`))
}

func TestDroppingAGroupOrStreamForgetsItsUnfinishedBackfills(t *testing.T) {
	e := newEnv(t).withRowsToBackfill(100)
	e.exec(`UPDATE orders SET status = NULL WHERE id = 90`)
	e.tailpost("group", "create", "orders", "search")
	e.wantRefusal("after 89 event(s)", backfillOrders("--payload", "status", "--group", "search")...)
	e.wantRefusal("after 89 event(s)", backfillOrders("--payload", "status")...)

	e.tailpost("group", "drop", "orders", "search", "--yes")
	e.Equal([]string{""}, column[string](e, `SELECT group_name FROM tailpost.backfills`))
	e.tailpost("stream", "drop", "orders", "--yes")
	e.Zero(e.count("tailpost.backfills"))
}

func TestRecipeOfTheManualReplacesAProjection(t *testing.T) {
	e := newEnv(t).withRowsToBackfill(200)
	commands := regexp.MustCompile(`(?m)^tailpost (.*)$`).FindAllStringSubmatch(e.readFile("../docs/backfill.md"), -1)
	runNext := func() string {
		args := strings.Fields(commands[0][1])
		commands = commands[1:]
		return e.tailpost(args...)
	}
	change := func(status string) {
		e.exec(`
			WITH changed AS (UPDATE orders SET status = $1 WHERE id <= 5 RETURNING *)
			SELECT tailpost.emit('orders', to_jsonb(changed), key => id::text) FROM changed`, status)
	}
	e.startRelay()
	stopOld := e.consume(consumerkit.Config{Group: "search"}, apply)
	change("paid")
	e.untilEffects(5)

	runNext()
	e.Contains(runNext(), "200 event(s)")
	e.consume(consumerkit.Config{Group: "search-v2"}, copyOrder)
	runNext()
	change("shipped")
	runNext()
	e.Zero(e.count(ordersThatDiffer), "once wait has returned")

	e.untilAcknowledged("search", "orders")
	stopOld()
	e.Len(e.effects(), 10, "the old group has handled only the live events")
	runNext()
	e.Empty(commands)
	_, exists := e.group("orders", "search")
	e.False(exists)
	change("delivered")
	e.untilRows(ordersThatDiffer, 0)
}
