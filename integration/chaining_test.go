package integration

import (
	"context"
	"database/sql"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/tailpost/tailpost/consumerkit"
	"github.com/tailpost/tailpost/outbox"
)

// A chainCounter counts the round trips in which one transaction commits and the next begins.
type chainCounter struct{ atomic.Int64 }

func (c *chainCounter) TraceBatchStart(ctx context.Context, _ *pgx.Conn, data pgx.TraceBatchStartData) context.Context {
	for _, query := range data.Batch.QueuedQueries {
		if query.SQL == "COMMIT AND CHAIN" {
			c.Add(1)
		}
	}
	return ctx
}

func (*chainCounter) TraceBatchQuery(context.Context, *pgx.Conn, pgx.TraceBatchQueryData) {}
func (*chainCounter) TraceBatchEnd(context.Context, *pgx.Conn, pgx.TraceBatchEndData)     {}
func (*chainCounter) TraceQueryEnd(context.Context, *pgx.Conn, pgx.TraceQueryEndData)     {}
func (*chainCounter) TraceQueryStart(ctx context.Context, _ *pgx.Conn, _ pgx.TraceQueryStartData) context.Context {
	return ctx
}

// poolThatCountsChains returns a pool for a consumer. Unless edit is nil, it may change the pool's configuration.
func (e *env) poolThatCountsChains(edit func(*pgxpool.Config)) (*pgxpool.Pool, *chainCounter) {
	cfg, err := pgxpool.ParseConfig(e.dbURL)
	e.NoError(err)
	chains := &chainCounter{}
	cfg.ConnConfig.Tracer = chains
	cfg.MaxConns = 8
	if edit != nil {
		edit(cfg)
	}
	pool, err := pgxpool.NewWithConfig(e.ctx, cfg)
	e.NoError(err)
	e.Cleanup(pool.Close)
	return pool, chains
}

// writeRounds writes an event for each of so many keys, in each round. Its id is ROUND-KEY.
func (e *env) writeRounds(rounds, keys int) {
	var events []outbox.Event
	for round := range rounds {
		for key := range keys {
			events = append(events, outbox.Event{ID: fmt.Sprintf("%d-%d", round, key), Stream: "orders", Key: fmt.Sprint(key)})
		}
	}
	e.write(events...)
}

func TestCommitBeginsTheNextTransactionWhereThePoolAllows(t *testing.T) {
	t.Parallel()
	inMode := func(mode pgx.QueryExecMode) func(*pgxpool.Config) {
		return func(cfg *pgxpool.Config) { cfg.ConnConfig.DefaultQueryExecMode = mode }
	}
	withHook := func(cfg *pgxpool.Config) { cfg.AfterRelease = func(*pgx.Conn) bool { return true } }
	cases := []struct {
		name       string
		edit       func(*pgxpool.Config)
		wantChains bool
	}{
		{name: "default", wantChains: true},
		{name: "exec", edit: inMode(pgx.QueryExecModeExec), wantChains: true},
		{name: "simple protocol", edit: inMode(pgx.QueryExecModeSimpleProtocol)},
		{name: "hook", edit: withHook},
	}
	for _, c := range cases {
		t.Run(c.name, func(t *testing.T) {
			e := newEnv(t)
			e.writeRounds(5, 20)
			e.relayed()
			pool, chains := e.poolThatCountsChains(c.edit)
			handle := func(ctx context.Context, tx *sql.Tx, m consumerkit.Message) error {
				// The cause must be this event, and not the one whose commit has begun the transaction.
				_, err := tx.ExecContext(ctx, `SELECT tailpost.emit('mail', '{}'::bytea, key => $1)`, m.ID)
				if err != nil {
					return err
				}
				_, err = tx.ExecContext(ctx, insertEffect, m.ID, m.Key, m.Attempt, "")
				return err
			}
			e.run(consumerkit.NewSQL(e.config(consumerkit.Config{DB: pool, Concurrency: 2}), handle))
			e.wantApplied("orders")
			e.Equal(100, e.transactions())
			e.Equal(100, e.count(`tailpost.outbox WHERE stream = 'mail' AND headers ->> 'causation_id' = key`))
			e.Equal(c.wantChains, chains.Load() > 0)
		})
	}
}

func TestFailedCommitOfAChainCostsOnlyItsOwnEvent(t *testing.T) {
	e := newEnv(t)
	e.onCommit(`new.event_id LIKE '0-%5'`, `RAISE 'deferred'`)
	e.writeRounds(2, 60)
	e.relayed()
	pool, chains := e.poolThatCountsChains(nil)
	var overtakers atomic.Int64
	cfg := consumerkit.Config{DB: pool, Concurrency: 1, MaxAttempts: 1}
	e.consume(cfg, func(ctx context.Context, tx pgx.Tx, m consumerkit.Message) error {
		if strings.HasPrefix(m.ID, "1-") && strings.HasSuffix(m.ID, "5") {
			overtakers.Add(1)
		}
		return apply(ctx, tx, m)
	})
	e.untilEffects(108)
	e.untilLettersAmidSuccesses(6, func() { e.emit("orders", 1) })
	e.untilParked(6)
	e.ElementsMatch([]string{"0-5", "0-15", "0-25", "0-35", "0-45", "0-55"}, e.eventsIn(letterRows))
	e.Len(e.lettersThatSay("deferred"), 6)
	e.Zero(overtakers.Load())
	e.Positive(chains.Load())
}

func TestConnectionLostInTheCommitOfAChainLosesNoEvent(t *testing.T) {
	e := newEnv(t)
	e.exec(`CREATE SEQUENCE commits`)
	e.onCommit(`nextval('commits') % 20 = 0`, `PERFORM pg_terminate_backend(pg_backend_pid()), pg_sleep(10)`)
	e.writeRounds(5, 30)
	e.relayed()
	pool, chains := e.poolThatCountsChains(nil)
	e.consume(consumerkit.Config{DB: pool, Concurrency: 2}, apply)
	e.wantApplied("orders")
	e.Positive(chains.Load())
}

func TestConnectionLostJustAfterACommitIsNotTakenForAnUnderivableWrite(t *testing.T) {
	e := newEnv(t)
	e.exec(`CREATE SEQUENCE claims;
		CREATE FUNCTION end_session() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
		    PERFORM pg_terminate_backend(pg_backend_pid()), pg_sleep(10) WHERE nextval('public.claims') % 20 = 0;
		    RETURN NEW;
		END $$;
		CREATE TRIGGER end_session BEFORE INSERT ON tailpost.inbox FOR EACH ROW EXECUTE FUNCTION end_session()`)
	e.writeRounds(1, 100)
	e.relayed()
	pool, chains := e.poolThatCountsChains(nil)
	e.consume(consumerkit.Config{DB: pool, Concurrency: 1}, apply)
	e.wantApplied("orders")
	e.untilAcknowledged("billing", "orders")
	e.Positive(chains.Load())
	e.Zero(e.count(`tailpost.progress WHERE underived > 0`))
}

func TestCommitThatHangsInAChainDelaysNoOtherKey(t *testing.T) {
	e := newEnv(t)
	hanging := []string{"0-30", "0-60", "0-90"}
	e.onCommit(`new.event_id IN ('0-30', '0-60', '0-90')`, `PERFORM pg_advisory_xact_lock_shared(1)`)
	blocker := e.begin()
	e.execIn(blocker, `SELECT pg_advisory_xact_lock(1)`)
	e.writeRounds(1, 120)
	e.relayed()
	pool, chains := e.poolThatCountsChains(nil)
	e.consume(consumerkit.Config{DB: pool, Concurrency: 4, MaxAttempts: 1}, apply)
	e.untilEffects(117)
	e.False(slices.ContainsFunc(e.effects(), func(id string) bool { return slices.Contains(hanging, id) }))

	e.NoError(blocker.Rollback(e.ctx))
	e.wantApplied("orders")
	e.Positive(chains.Load())
}

func TestClaimThatFailsInAChainCostsNoEventAnAttempt(t *testing.T) {
	e := newEnv(t)
	e.emit("orders", 1)
	e.startRelay()
	pool, chains := e.poolThatCountsChains(nil)
	e.consume(consumerkit.Config{DB: pool, Concurrency: 2, MaxAttempts: 1}, apply)
	e.untilEffects(1)

	rival := e.begin()
	e.execIn(rival, `
		INSERT INTO tailpost.inbox (subscription, event_id)
		SELECT s.id, tailpost.pack_id(taken) FROM tailpost.subscriptions s, unnest('{0-20,0-40}'::text[]) taken`)
	e.writeRounds(1, 60)
	e.untilEffects(59)
	e.untilOutcome("contended")
	e.NoError(rival.Rollback(e.ctx))
	e.wantApplied("orders")
	e.Equal(61, e.deliveriesOnceAcknowledged("applied"))
	e.Positive(chains.Load())
	e.Zero(e.count(`tailpost.progress WHERE underived > 0`), "a failed claim must not hide that nothing was written")
}

func TestEventWithItsOwnIDIsNoticedInAChain(t *testing.T) {
	e := newEnv(t)
	e.writeRounds(1, 60)
	e.relayed()
	pool, chains := e.poolThatCountsChains(nil)
	e.consume(consumerkit.Config{DB: pool, Concurrency: 1}, func(ctx context.Context, tx pgx.Tx, m consumerkit.Message) error {
		if m.ID == "0-30" {
			if err := outbox.Write(ctx, tx, outbox.Event{ID: "drawn by the handler", Stream: "mail"}); err != nil {
				return err
			}
		}
		return apply(ctx, tx, m)
	})
	e.wantApplied("orders")
	e.untilAcknowledged("billing", "orders")
	e.Positive(chains.Load())
	e.Equal(1, e.count(`tailpost.progress WHERE underived > 0`))
}

func (e *env) deliveriesOnceAcknowledged(outcome string) int {
	e.untilAcknowledged("billing", "orders")
	return e.deliveries(outcome)
}

func TestShutdownEndsAChainAtOnce(t *testing.T) {
	e := newEnv(t)
	e.writeRounds(1, 100)
	e.relayed()
	pool, chains := e.poolThatCountsChains(nil)
	ctx, stop := context.WithCancel(e.ctx)
	defer stop()
	var calls atomic.Int64
	cfg := e.config(consumerkit.Config{DB: pool, Concurrency: 1})
	consumer, err := consumerkit.New(cfg, func(ctx context.Context, tx pgx.Tx, m consumerkit.Message) error {
		if calls.Add(1) == 50 {
			stop()
		}
		return apply(ctx, tx, m)
	})
	e.NoError(err)
	e.NoError(consumer.Run(ctx))
	e.EqualValues(50, calls.Load())
	// One worker takes the keys in turn, whatever has become of a handover.
	e.Equal(e.sent.ids("orders")[:50], e.effects())
	e.Equal(50, e.count(`tailpost.inbox`))
	e.Positive(chains.Load())
}
