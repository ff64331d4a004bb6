package consumertest_test

import (
	"context"
	"errors"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/stretchr/testify/require"

	"github.com/tailpost/tailpost/consumerkit/consumertest"
	"github.com/tailpost/tailpost/outbox"
)

const tables = `
	CREATE TABLE parents (id int PRIMARY KEY);
	CREATE TABLE children (deferred int REFERENCES parents INITIALLY DEFERRED, immediate int REFERENCES parents DEFERRABLE);
	CREATE FUNCTION enter() RETURNS text LANGUAGE sql RETURN set_config('app.hidden', 'a', true);
	CREATE TABLE announced ();
	CREATE FUNCTION announce() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN PERFORM tailpost.emit('out', ''); RETURN NULL; END $$;
	CREATE CONSTRAINT TRIGGER announce AFTER INSERT ON announced INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION announce()`

const stateSQL = `SELECT concat(current_user, current_setting('app.tenant', true), current_setting('app.hidden', true),
	current_setting('search_path'), current_setting('transaction_read_only'))`

// running is a handler that runs the statements, and ignores their errors.
func running(statements ...string) func(context.Context, pgx.Tx, message) error {
	return func(ctx context.Context, tx pgx.Tx, _ message) error {
		for _, statement := range statements {
			_, _ = tx.Exec(ctx, statement)
		}
		return nil
	}
}

func TestOutcomeIsThatOfProductionOnAPoolAndInATransaction(t *testing.T) {
	t.Parallel()
	type executor interface {
		database
		Exec(context.Context, string, ...any) (pgconn.CommandTag, error)
	}
	// In order: each must start as if none had come before it.
	cases := []struct {
		statements []string
		failure    string
		events     int
	}{
		{statements: []string{`INSERT INTO children VALUES (1)`}, failure: "violates foreign key"},
		{statements: []string{`INSERT INTO children VALUES (1)`, `INSERT INTO parents VALUES (1)`, `SET CONSTRAINTS ALL IMMEDIATE`}},
		{statements: []string{`INSERT INTO children VALUES (2)`, `INSERT INTO parents VALUES (2)`, `SET CONSTRAINTS ALL DEFERRED`}},
		{statements: []string{`INSERT INTO children VALUES (NULL, 3)`, `INSERT INTO parents VALUES (3)`}, failure: "had failed"},
		{statements: []string{`ROLLBACK`, `INSERT INTO parents VALUES (4)`}, failure: "ended its transaction"},
		{statements: []string{`INSERT INTO parents VALUES (5)`, `COMMIT`}, failure: "ended its transaction"},
		{statements: []string{`ROLLBACK; BEGIN`}, failure: "ended its transaction"},
		{statements: []string{`INSERT INTO announced DEFAULT VALUES`}, events: 1},
		{statements: []string{`SELECT tailpost.emit('out', '')`, `SET LOCAL ROLE pg_monitor`}, events: 1},
		{statements: []string{`SET LOCAL app.tenant = 'a'`, `SET LOCAL app.tenant = 'b'`, `SELECT enter()`}},
		{statements: []string{`SET app.tenant = 'a'`, `SET search_path = ''`, `SET SESSION AUTHORIZATION pg_monitor`}},
		{statements: []string{`SET TRANSACTION READ ONLY`}},
		{statements: []string{`CREATE TEMP TABLE scratch () ON COMMIT DROP`}},
		{statements: []string{`CREATE TEMP TABLE scratch () ON COMMIT DROP`}},
		{statements: []string{`CREATE TEMP TABLE scratch (id int GENERATED ALWAYS AS IDENTITY)`}},
		{statements: []string{`CREATE TEMP VIEW scratch AS SELECT 1`}},
		{statements: []string{`CREATE TEMP SEQUENCE scratch`}},
		{statements: []string{`CREATE TEMP TABLE scratch ()`}},
	}
	for name, db := range map[string]executor{"pool": consumertest.DB(t), "transaction": consumertest.Tx(t)} {
		t.Run(name, func(t *testing.T) {
			_, err := db.Exec(t.Context(), tables)
			require.NoError(t, err)
			var fresh, state string
			require.NoError(t, db.QueryRow(t.Context(), stateSQL).Scan(&fresh))
			for _, c := range cases {
				result := consumertest.Deliver(t, db, running(c.statements...), message{})
				if c.failure == "" {
					require.Equal(t, consumertest.Applied, result.Outcome, "%v: %v", c.statements, result.Err)
				} else {
					require.Equal(t, consumertest.Retry, result.Outcome, c.statements)
					require.ErrorContains(t, result.Err, c.failure, c.statements)
				}
				require.Len(t, result.Events, c.events, c.statements)
				require.NoError(t, db.QueryRow(t.Context(), stateSQL).Scan(&state))
				require.Equal(t, fresh, state, c.statements)
			}
			var parents []int
			require.NoError(t, db.QueryRow(t.Context(), `SELECT array_agg(id ORDER BY id) FROM parents`).Scan(&parents))
			require.Equal(t, []int{1, 2}, parents)
		})
	}
}

func TestContextOfTheFirstStepHasEndedInTheSecond(t *testing.T) {
	t.Parallel()
	first := func(firstCtx context.Context, _ message) (func(context.Context, pgx.Tx) error, error) {
		return func(_ context.Context, tx pgx.Tx) error {
			return errors.Join(firstCtx.Err(), outbox.Write(t.Context(), tx, outbox.Event{Stream: "out"}))
		}, nil
	}
	require.ErrorIs(t, consumertest.Deliver(t, consumertest.Tx(t), first, message{}).Err, context.Canceled)
}
