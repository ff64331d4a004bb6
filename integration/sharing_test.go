package integration

import (
	"context"
	"database/sql"
	"errors"
	"slices"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/tailpost/tailpost/consumerkit"
	"github.com/tailpost/tailpost/outbox"
)

func (e *env) transactions() int {
	return value[int](e, `SELECT count(DISTINCT xmin::text) FROM effects`)
}

// relayed waits until all that was sent to orders is in its stream, so that a consumer finds a backlog.
func (e *env) relayed() {
	e.startRelay()
	e.untilLength("orders", len(e.sent.ids("orders")))
}

func TestSharedTransactionCostsOnlyTheEventAtFault(t *testing.T) {
	t.Parallel()
	misdeeds := map[string]string{"hides an error": `SELECT 1 / 0`, "rolls back": `ROLLBACK`, "commits": `COMMIT`, "begins again": `ROLLBACK; BEGIN`}
	for _, kind := range []string{"pgx", "SQL"} {
		t.Run(kind, func(t *testing.T) {
			e := newEnv(t)
			e.onCommit(`new.event_id = 'fails at commit'`, `RAISE 'deferred'`)
			dead := []string{"returns an error", "panics", "fails at commit", "hides an error", "rolls back", "commits", "begins again"}
			for i, id := range dead {
				e.emit("orders", 100)
				e.write(outbox.Event{ID: id, Stream: "orders", Key: "k" + strconv.Itoa(i)})
			}
			e.emit("orders", 20)
			e.relayed()
			handle := func(m consumerkit.Message, exec func(sql string, args ...any) error) error {
				switch err := exec(insertEffect, m.ID, m.Key, m.Attempt, ""); {
				case err != nil:
					return err
				case m.ID == "returns an error":
					return errors.New("no")
				case m.ID == "panics":
					panic("no")
				case misdeeds[m.ID] != "":
					_ = exec(misdeeds[m.ID])
				}
				return nil
			}
			cfg := e.config(consumerkit.Config{EventsPerTx: 64, MaxAttempts: 2, SkipDeadLetters: true})
			if kind == "pgx" {
				e.run(consumerkit.New(cfg, func(ctx context.Context, tx pgx.Tx, m consumerkit.Message) error {
					return handle(m, func(sql string, args ...any) error { _, err := tx.Exec(ctx, sql, args...); return err })
				}))
			} else {
				e.run(consumerkit.NewSQL(cfg, func(ctx context.Context, tx *sql.Tx, m consumerkit.Message) error {
					return handle(m, func(sql string, args ...any) error { _, err := tx.ExecContext(ctx, sql, args...); return err })
				}))
			}
			e.untilLettersAmidSuccesses(len(dead), func() { e.emit("orders", 1) })
			e.wantAppliedBut(dead, "orders")
			e.Equal([]int{1}, column[int](e, `SELECT DISTINCT attempt FROM effects`))
			e.Less(e.transactions(), 500)
		})
	}
}

func TestSharedTransactionEndsEarlyAndGivesItsClaimsBack(t *testing.T) {
	e := newEnv(t)
	e.account("parked", "p1", "p2", "p3", "p4")
	e.emit("orders", 6)
	e.relayed()
	var d defect
	e.consume(consumerkit.Config{EventsPerTx: 64, Concurrency: 1, Backoff: backoff(time.Hour)}, func(ctx context.Context, tx pgx.Tx, m consumerkit.Message) error {
		_, err := tx.Exec(ctx, `SELECT pg_sleep(0.11)`)
		return errors.Join(err, d.handle(ctx, tx, m))
	})
	e.untilParked(4)
	d.mended.Store(true)
	e.tailpost("parked", "retry", "p1")
	e.wantApplied("orders")
	e.Equal(10, e.transactions())
}

func TestParkedEventsShareTransactions(t *testing.T) {
	e := newEnv(t)
	e.account("k", "first")
	e.write(slices.Repeat([]outbox.Event{{Stream: "orders", Key: "k"}}, 200)...)
	e.relayed()
	var d defect
	e.consume(consumerkit.Config{EventsPerTx: 64, Backoff: backoff(time.Hour)}, d.handle)
	e.untilParked(201)
	d.mended.Store(true)
	e.tailpost("parked", "retry", "first")
	e.wantApplied("orders")
	e.Less(e.transactions(), 150)
}

func TestSharedTransactionsThatDeadlockShrinkAndUseNoAttempt(t *testing.T) {
	e := newEnv(t)
	e.exec(`CREATE TABLE totals AS SELECT n AS id, 0 AS total FROM generate_series(0, 6) n`)
	e.emit("orders", 1000)
	e.relayed()
	var calls atomic.Int64
	e.consume(consumerkit.Config{DB: e.pool(e.dbURL + "&deadlock_timeout=20ms"), EventsPerTx: 64, MaxAttempts: 1}, func(ctx context.Context, tx pgx.Tx, m consumerkit.Message) error {
		calls.Add(1)
		serial, _ := strconv.Atoi(m.ID[1:])
		if _, err := tx.Exec(ctx, `UPDATE totals SET total = total + 1 WHERE id = $1`, serial%7); err != nil {
			return err
		}
		return apply(ctx, tx, m)
	})
	e.wantApplied("orders")
	e.Equal(1000, value[int](e, `SELECT sum(total) FROM totals`))
	e.Less(calls.Load(), int64(1500))
}
