package integration

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/tailpost/tailpost/consumerkit"
	"github.com/tailpost/tailpost/outbox"
)

// A script is a handler that can run under every constructor.
type script func(m consumerkit.Message, exec func(sql string, args ...any) error) error

func (s script) withPgx(ctx context.Context, tx pgx.Tx, m consumerkit.Message) error {
	return s(m, func(sql string, args ...any) error {
		_, err := tx.Exec(ctx, sql, args...)
		return err
	})
}

func (s script) withSQL(ctx context.Context, tx *sql.Tx, m consumerkit.Message) error {
	return s(m, func(sql string, args ...any) error {
		_, err := tx.ExecContext(ctx, sql, args...)
		return err
	})
}

func secondStep[Tx any](handle func(context.Context, Tx, consumerkit.Message) error) consumerkit.TwoStepHandler[Tx] {
	return func(_ context.Context, m consumerkit.Message) (func(context.Context, Tx) error, error) {
		return func(ctx context.Context, tx Tx) error { return handle(ctx, tx, m) }, nil
	}
}

// runScript starts a consumer of the named kind.
func (e *env) runScript(kind string, cfg consumerkit.Config, s script) {
	kind, isShared := strings.CutPrefix(kind, "shared ")
	if isShared {
		cfg.EventsPerTx = 64
	}
	cfg = e.config(cfg)
	switch kind {
	case "pgx":
		e.run(consumerkit.New(cfg, s.withPgx))
	case "SQL":
		e.run(consumerkit.NewSQL(cfg, s.withSQL))
	case "two-step pgx":
		e.run(consumerkit.NewTwoStep(cfg, secondStep(s.withPgx)))
	case "two-step SQL":
		e.run(consumerkit.NewTwoStepSQL(cfg, secondStep(s.withSQL)))
	case "Conn":
		e.run(consumerkit.New(cfg, func(ctx context.Context, tx pgx.Tx, m consumerkit.Message) error {
			conn := tx.Conn()
			return s(m, func(sql string, args ...any) error {
				_, err := conn.Exec(ctx, sql, args...)
				return err
			})
		}))
	case "batch":
		e.run(consumerkit.NewBatch(cfg, func(ctx context.Context, tx pgx.Tx, batch []consumerkit.Message) (err error) {
			for _, m := range batch {
				err = errors.Join(err, s.withPgx(ctx, tx, m))
			}
			return err
		}))
	default:
		e.Fatalf("no kind of handler is called %q", kind)
	}
}

func TestNothingIsWrittenAfterAHandlersRollback(t *testing.T) {
	t.Parallel()
	const write = `INSERT INTO effects (event_id) VALUES ('stray')`
	misdeeds := map[string][]string{
		"rollback":         {`ROLLBACK`, write},
		"in one string":    {`SELECT 1; /* ; */ abort; ` + write},
		"begins again":     {`ROLLBACK; BEGIN`, write, `COMMIT`},
		"chains":           {`ROLLBACK AND CHAIN`, write, `END`},
		"commit":           {`COMMIT`, write},
		"after an error":   {`SELECT 1 / 0`, `COMMIT; ` + write},
		"closes the guard": {write, `CLOSE ALL`, `COMMIT`},
	}
	for _, kind := range []string{"pgx", "SQL", "shared pgx", "two-step pgx", "two-step SQL", "batch", "Conn"} {
		t.Run(kind, func(t *testing.T) {
			e := newEnv(t)
			for id := range misdeeds {
				e.inject(id, id)
				e.inject("beside "+id, "healthy")
			}
			e.runScript(kind, consumerkit.Config{MaxAttempts: 1}, func(m consumerkit.Message, exec func(string, ...any) error) error {
				err := exec(insertEffect, m.ID, m.Key, m.Attempt, "")
				for _, statement := range misdeeds[m.ID] {
					_ = exec(statement)
				}
				return err
			})
			e.untilLettersAmidSuccesses(len(misdeeds), e.injectHealthy)
			e.untilAcknowledged("billing", "orders")
			e.Zero(e.count(`effects WHERE key IS DISTINCT FROM 'healthy'`))
			e.Equal(len(misdeeds), e.count(`effects WHERE event_id LIKE 'beside %'`))
			e.Len(e.lettersThatSay("ended its transaction"), len(misdeeds))
		})
	}
}

func TestRollbackIsHarmlessOnlyAsAHandlersLastAct(t *testing.T) {
	e := newEnv(t)
	e.inject("goes on", "a")
	e.inject("defers", "b")
	e.consume(consumerkit.Config{MaxAttempts: 1}, func(ctx context.Context, tx pgx.Tx, m consumerkit.Message) error {
		defer tx.Rollback(ctx) //nolint:errcheck // as users write it
		err := apply(ctx, tx, m)
		if m.ID == "goes on" {
			_ = tx.Rollback(ctx)
			_ = apply(ctx, tx, m)
		}
		return err
	})
	e.untilAcknowledged("billing", "orders")
	e.Equal([]string{"defers"}, e.effects())
	e.Contains(e.untilLetters(1)[0].Error, "ended its transaction")
}

// insertState is insertEffect that notes the call's role and settings in the column worker.
const insertState = `INSERT INTO effects (event_id, key, attempt, worker) VALUES ($1, $2, $3, concat_ws('|',
	current_user, coalesce(current_setting('app.tenant', true), ''), coalesce(current_setting('app.region', true), ''),
	current_setting('TimeZone'), current_setting('search_path'), current_setting('transaction_read_only')))`

// changing is a script that notes the state in which it was called, and then may change it.
func changing(change func(consumerkit.Message) string) script {
	return func(m consumerkit.Message, exec func(string, ...any) error) error {
		if err := exec(insertState, m.ID, m.Key, m.Attempt); err != nil {
			return err
		}
		return exec(change(m))
	}
}

func (e *env) states() []string { return column[string](e, `SELECT DISTINCT worker FROM effects`) }

// freshState is the state of a transaction on the pool, before any handler has run.
func (e *env) freshState(db *pgxpool.Pool) []string {
	var state string
	e.NoError(db.QueryRow(e.ctx, insertState+` RETURNING worker`, "", "", 0).Scan(&state))
	e.exec(`TRUNCATE effects`)
	return []string{state}
}

func TestEachCallStartsAsInATransactionOfItsOwn(t *testing.T) {
	t.Parallel()
	const schema = `
		CREATE FUNCTION inner_enter(t text) RETURNS text LANGUAGE sql RETURN set_config('app.tenant', t, true);
		CREATE FUNCTION enter(t text) RETURNS void LANGUAGE plpgsql AS $$ BEGIN PERFORM inner_enter(t); END $$;
		CREATE FUNCTION stay() RETURNS void LANGUAGE plpgsql AS $$ BEGIN SET app.tenant = 'stays'; END $$`
	changes := []string{
		`SET LOCAL app.tenant = 'a'`,
		`SELECT set_config('app.region', 'elsewhere', true)`,
		`SET LOCAL ROLE pg_monitor`,
		`SET TRANSACTION READ ONLY`,
		`SELECT enter('b')`,
		`DO $$ BEGIN EXECUTE 'SET LOCAL search_path = pg_catalog'; END $$`,
		`CREATE TEMP TABLE scratch () ON COMMIT DROP`,
		`SET app.tenant = 'c'`,
		`SET ROLE pg_monitor`,
		`SET SESSION AUTHORIZATION pg_monitor`,
		`SET TIME ZONE 'Asia/Tokyo'`,
		`SELECT stay()`,
		`RESET ALL`,
	}
	for _, kind := range []string{"pgx", "shared pgx", "shared SQL", "two-step SQL", "shared Conn"} {
		for _, hook := range []string{"", `SET app.region = 'eu'; SET ROLE pg_database_owner`} {
			t.Run(fmt.Sprintf("%s, AfterConnect %t", kind, hook != ""), func(t *testing.T) {
				e := newEnv(t)
				e.exec(schema + `; GRANT ALL ON SCHEMA tailpost, public TO pg_database_owner;
					GRANT ALL ON ALL TABLES IN SCHEMA tailpost, public TO pg_database_owner`)
				cfg := e.db.Config()
				cfg.MaxConns = 2
				if hook != "" {
					cfg.AfterConnect = func(ctx context.Context, conn *pgx.Conn) error {
						_, err := conn.Exec(ctx, hook)
						return err
					}
				}
				db, err := pgxpool.NewWithConfig(e.ctx, cfg)
				e.NoError(err)
				t.Cleanup(db.Close)
				want := e.freshState(db)

				for _, change := range changes {
					for _, statement := range []string{`SELECT`, change, change, `SELECT`} {
						e.write(outbox.Event{Stream: "orders", Key: "k", Payload: []byte(statement)})
					}
				}
				e.relayed()
				e.runScript(kind, consumerkit.Config{DB: db, MaxAttempts: 1}, changing(func(m consumerkit.Message) string {
					return string(m.Payload)
				}))
				e.wantApplied("orders")
				e.Equal(want, e.states())
			})
		}
	}
}

func TestSharingNoticesWhatFunctionsAndTriggersSet(t *testing.T) {
	t.Parallel()
	for name, schema := range map[string]string{
		"function": `CREATE OR REPLACE FUNCTION work() RETURNS text LANGUAGE sql RETURN set_config('app.tenant', 'a', true)`,
		"trigger": `
			CREATE FUNCTION enter() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN SET LOCAL app.tenant = 'a'; RETURN NULL; END $$;
			CREATE TRIGGER enter AFTER INSERT ON effects FOR EACH ROW EXECUTE FUNCTION enter()`,
	} {
		t.Run(name, func(t *testing.T) {
			e := newEnv(t)
			want := e.freshState(e.db)
			e.exec(`CREATE FUNCTION work() RETURNS text LANGUAGE sql RETURN ''`)
			e.emit("orders", 100)
			e.relayed()
			e.runScript("shared pgx", consumerkit.Config{}, changing(func(consumerkit.Message) string { return `SELECT work()` }))
			e.wantApplied("orders")
			e.Less(e.transactions(), 100, "a function that sets nothing does not stop the sharing")

			e.exec(schema)
			e.emit("orders", 100)
			e.wantApplied("orders")
			e.Equal(want, e.states())
		})
	}
}

func TestDeferredWorkOfASharedCallSeesOnlyItsOwnSettings(t *testing.T) {
	e := newEnv(t)
	e.exec(`CREATE TABLE parents (id text PRIMARY KEY); CREATE TABLE children (parent text REFERENCES parents INITIALLY DEFERRED)`)
	e.emit("orders", 30)
	e.relayed()
	e.runScript("shared pgx", consumerkit.Config{MaxAttempts: 1}, func(m consumerkit.Message, exec func(string, ...any) error) error {
		return errors.Join(
			exec(`INSERT INTO children VALUES ($1)`, m.ID),
			exec(`INSERT INTO parents VALUES ($1)`, m.ID),
			exec(`SET CONSTRAINTS ALL IMMEDIATE`),
			exec(insertEffect, m.ID, m.Key, m.Attempt, ""),
		)
	})
	e.wantApplied("orders")
}

func TestHandlersRoleDoesNotStopParkedEventsOrRetriedLetters(t *testing.T) {
	e := newEnv(t)
	want := e.freshState(e.db)
	e.account("parked", "p1", "p2", "p3", "p4")
	e.account("dead", "d1", "d2", "d3")
	e.relayed()
	var d defect
	asMonitor := changing(func(consumerkit.Message) string { return `SET LOCAL ROLE pg_monitor` })
	e.runScript("shared pgx", consumerkit.Config{Backoff: backoff(time.Hour)}, func(m consumerkit.Message, exec func(string, ...any) error) error {
		switch {
		case d.mended.Load():
			return asMonitor(m, exec)
		case m.Key == "dead":
			return consumerkit.Permanent(errors.New("never"))
		}
		return errors.New("not yet")
	})
	e.untilLetters(1)
	e.untilParked(6)
	d.mended.Store(true)
	e.tailpost("parked", "retry", "p1")
	e.tailpost("dlq", "retry", "d1")
	e.untilEffects(7)
	e.wantApplied("orders")
	e.Equal(want, e.states())
	e.wantNeverLogged("permission denied")
}

func TestLocalHandlersSettingsDoNotStayInPgBouncer(t *testing.T) {
	e := bareEnv(t).withNewRedis()
	server := e.startPostgres()
	pooler, err := server.StartPgBouncer(e.ctx, "default_pool_size = 2\nserver_round_robin = 1")
	e.NoError(err)
	t.Cleanup(pooler.Remove)
	e = e.withDatabase(server.URL("postgres")).migrated()
	db := e.pool(pooler.URL("postgres") + "&default_query_exec_mode=exec&timezone=Europe/Oslo")
	want := e.freshState(db)
	changes := []string{`SET app.tenant = 'a'`, `SET LOCAL ROLE pg_monitor`, `SET ROLE pg_monitor`, `SET TIME ZONE 'Asia/Tokyo'`}
	for i := range 40 {
		e.write(outbox.Event{Stream: "orders", Payload: []byte(changes[i%len(changes)])})
	}
	e.write(outbox.Event{ID: "bad", Stream: "orders", Payload: []byte(`ROLLBACK; INSERT INTO effects (event_id) VALUES ('bad')`)})
	e.relayed()
	e.runScript("shared pgx", consumerkit.Config{DB: db, MaxAttempts: 1}, changing(func(m consumerkit.Message) string {
		return string(m.Payload)
	}))
	e.wantAppliedBut([]string{"bad"}, "orders")
	e.Equal(want, e.states())
}

func TestHandlerCannotMakeItsCommitLessDurable(t *testing.T) {
	e := newEnv(t)
	e.onCommit(`true`, `UPDATE effects SET worker = current_setting('synchronous_commit')`)
	e.inject("a", "k")
	e.runScript("pgx", consumerkit.Config{}, changing(func(consumerkit.Message) string { return `SET LOCAL synchronous_commit = off` }))
	e.untilEffects(1)
	e.Equal([]string{"on"}, e.states())
}

func TestWhatAHandlerKeepsCannotReachALaterEvent(t *testing.T) {
	e := newEnv(t)
	const write = `INSERT INTO effects (event_id) VALUES ('stray')`
	e.inject("keeps", "k")
	e.inject("uses", "k")
	var kept, nested pgx.Tx
	var conn *pgx.Conn
	var objects pgx.LargeObjects
	failures := make(chan map[string]error, 1)
	cfg := consumerkit.Config{DB: e.pool(e.dbURL + "&pool_max_conns=1"), MaxAttempts: 1}
	e.consume(cfg, func(ctx context.Context, tx pgx.Tx, m consumerkit.Message) (err error) {
		if m.ID == "keeps" {
			kept, conn, objects = tx, tx.Conn(), tx.LargeObjects()
			if _, err := objects.Create(ctx, 0); err != nil {
				return err
			}
			nested, err = tx.Begin(ctx)
			return errors.Join(err, apply(ctx, tx, m))
		}
		got := map[string]error{}
		_, got["Tx"] = kept.Exec(ctx, write)
		got["QueryRow"] = kept.QueryRow(ctx, write+` RETURNING 1`).Scan(new(int))
		_, got["nested Tx"] = nested.Exec(ctx, write)
		_, got["Conn"] = conn.Exec(ctx, write)
		_, got["Conn of the Tx"] = kept.Conn().Exec(ctx, write)
		_, got["LargeObjects"] = objects.Create(ctx, 0)
		got["Commit"] = kept.Commit(ctx)
		failures <- got
		return apply(ctx, tx, m)
	})
	e.untilAcknowledged("billing", "orders")
	e.Equal([]string{"keeps", "uses"}, e.effects())
	e.Equal(1, e.count(`pg_largeobject_metadata`))
	for what, err := range <-failures {
		e.Error(err, what)
	}
}

func TestLocalSavepointsLeaveFewEntriesInPgStatStatements(t *testing.T) {
	e := bareEnv(t).withNewRedis()
	server := e.startPostgres("shared_preload_libraries=pg_stat_statements")
	e = e.withDatabase(server.URL("postgres")).migrated()
	e.exec(`CREATE EXTENSION pg_stat_statements`)
	e.emit("orders", 200)
	e.relayed()
	e.consume(consumerkit.Config{EventsPerTx: 16, MaxAttempts: 1}, func(ctx context.Context, tx pgx.Tx, m consumerkit.Message) error {
		_ = pgx.BeginFunc(ctx, tx, func(undone pgx.Tx) error {
			return errors.Join(apply(ctx, undone, m), errors.New("undo"))
		})
		return pgx.BeginFunc(ctx, tx, func(outer pgx.Tx) error {
			return pgx.BeginFunc(ctx, outer, func(inner pgx.Tx) error { return apply(ctx, inner, m) })
		})
	})
	e.wantApplied("orders")
	savepoints := e.count(`pg_stat_statements WHERE query ILIKE 'savepoint%'`)
	e.Positive(savepoints)
	e.LessOrEqual(savepoints, 2)
}

func TestSettingMadeByACachedStatementOnTheConnDoesNotLeak(t *testing.T) {
	const setTenant = `SELECT set_config('app.tenant', $1, false)`
	for _, cachedBy := range []string{"a failed attempt", "a shared transaction", "the application"} {
		t.Run(cachedBy, func(t *testing.T) {
			e := newEnv(t)
			db := e.pool(e.dbURL + "&pool_max_conns=1")
			want := e.freshState(db)
			kind := "Conn"
			switch cachedBy {
			case "a shared transaction":
				kind = "shared Conn"
			case "the application":
				_, err := db.Exec(e.ctx, setTenant, "")
				e.NoError(err)
			}
			for i := range 20 {
				e.inject(fmt.Sprint("e", i), "k")
			}
			cfg := consumerkit.Config{DB: db, Backoff: backoff(time.Millisecond)}
			e.runScript(kind, cfg, func(m consumerkit.Message, exec func(string, ...any) error) error {
				err := errors.Join(exec(insertState, m.ID, m.Key, m.Attempt), exec(setTenant, m.ID))
				if cachedBy == "a failed attempt" && m.ID == "e0" && m.Attempt == 1 {
					return errors.New("not yet")
				}
				return err
			})
			e.untilEffects(20)
			e.Equal(want, e.states())
		})
	}
}

func TestHarmlessStatementsOnTheConnCostNoConnection(t *testing.T) {
	e := newEnv(t)
	cfg := e.db.Config()
	cfg.MaxConns = 1
	cfg.AfterConnect = func(context.Context, *pgx.Conn) error { return nil }
	db, err := pgxpool.NewWithConfig(e.ctx, cfg)
	e.NoError(err)
	t.Cleanup(db.Close)
	for i := range 5 {
		e.inject(fmt.Sprint("e", i), "k")
	}
	e.runScript("Conn", consumerkit.Config{DB: db}, func(m consumerkit.Message, exec func(string, ...any) error) error {
		return exec(`INSERT INTO effects (event_id, worker) VALUES ($1, pg_backend_pid()::text)`, m.ID)
	})
	e.untilEffects(5)
	e.Len(e.states(), 1)
}

func TestSQLHandlerMayDeferRollback(t *testing.T) {
	for _, eventsPerTx := range []int{1, 64} {
		t.Run(fmt.Sprint("EventsPerTx ", eventsPerTx), func(t *testing.T) {
			e := newEnv(t)
			for _, id := range []string{"defers", "goes on", "commits", "defers too"} {
				e.inject(id, id)
			}
			cfg := e.config(consumerkit.Config{MaxAttempts: 1, EventsPerTx: eventsPerTx})
			e.run(consumerkit.NewSQL(cfg, func(ctx context.Context, tx *sql.Tx, m consumerkit.Message) error {
				defer tx.Rollback() //nolint:errcheck // as users write it
				_, err := tx.ExecContext(ctx, insertEffect, m.ID, m.Key, m.Attempt, "")
				switch m.ID {
				case "goes on":
					_ = tx.Rollback()
					_, err = tx.ExecContext(ctx, insertEffect, m.ID, m.Key, m.Attempt, "")
				case "commits":
					_ = tx.Commit()
				}
				return err
			}))
			e.untilAcknowledged("billing", "orders")
			e.ElementsMatch([]string{"defers", "defers too"}, e.effects())
			e.Equal(2, e.count(`tailpost.dead_letters`))
		})
	}
}

func TestTemporaryObjectsEndWithTheirEvent(t *testing.T) {
	statements := []string{
		`CREATE TEMP TABLE scratch (id int)`,
		`SELECT 1 INTO TEMP scratch`,
		`CREATE TABLE pg_temp.scratch ()`,
		`DO $$ BEGIN CREATE TEMPORARY VIEW scratch AS SELECT 1; END $$`,
	}
	for _, kind := range []string{"pgx", "shared SQL"} {
		t.Run(kind, func(t *testing.T) {
			e := newEnv(t)
			for _, statement := range statements {
				e.write(outbox.Event{Stream: "orders", Payload: []byte(statement)})
				e.write(outbox.Event{Stream: "orders", Payload: []byte(statement)})
			}
			e.relayed()
			cfg := consumerkit.Config{DB: e.pool(e.dbURL + "&pool_max_conns=1"), MaxAttempts: 1}
			e.runScript(kind, cfg, changing(func(m consumerkit.Message) string { return string(m.Payload) }))
			e.untilAcknowledged("billing", "orders")
			e.Empty(e.letters())
			e.Equal(2*len(statements), e.count(`effects`))
			e.Zero(e.count(`pg_class WHERE relname = 'scratch'`))
		})
	}
}
