package integration

import (
	"errors"
	"strings"
	"testing"

	"github.com/jackc/pgerrcode"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
)

func TestOutboxKeepsItsLimitsForEveryStatement(t *testing.T) {
	const insert = `INSERT INTO tailpost.outbox (stream, key, event_id, payload) VALUES `
	const refused, missing = pgerrcode.CheckViolation, pgerrcode.NotNullViolation
	e := bareEnv(t).withNewDatabase()
	e.exec(insert + `('orders', '7', 'first', '')`)
	wantRefusal := func(err error, code, problem string) {
		e.Helper()
		refusal, isRefusal := errors.AsType[*pgconn.PgError](err)
		e.True(isRefusal, "%s: %v", problem, err)
		e.Equal(code, refusal.Code, problem)
		e.Contains(refusal.Message, problem)
	}

	for _, c := range []struct{ sql, code, problem string }{
		{insert + `('', '', 'id', '')`, refused, "the stream name is 0 bytes"},
		{insert + `('s', '', '', '')`, refused, "the event id is 0 bytes"},
		{insert + `('s', '', 'id', ''), ('s:dlq', '', 'next', '')`, refused, "is reserved"},
		{insert + `('tailpost:s', '', 'first', '') ON CONFLICT DO NOTHING`, refused, "is reserved"},
		{`SET LOCAL session_replication_role = replica;` + insert + `('s:dlq', '', 'id', '')`, refused, "is reserved"},
		{`UPDATE tailpost.outbox SET key = repeat('k', 1025)`, refused, "the key is 1025 bytes"},
		{insert + `(NULL, '', 'id', '')`, missing, `"stream"`},
		{insert + `('s', NULL, 'id', '')`, missing, `"key"`},
		{insert + `('s', '', NULL, '')`, missing, `"event_id"`},
		{insert + `('s', '', 'id', NULL)`, missing, `"payload"`},
	} {
		_, err := e.db.Exec(e.ctx, c.sql)
		wantRefusal(err, c.code, c.problem)
	}

	rows := pgx.CopyFromRows([][]any{{"s", strings.Repeat("t", 256), []byte{}}})
	_, err := e.db.CopyFrom(e.ctx, pgx.Identifier{"tailpost", "outbox"}, []string{"stream", "type", "payload"}, rows)
	wantRefusal(err, refused, "the type is 256 bytes")
	e.Equal(1, e.count(`tailpost.outbox`))
}

// To make a plan costs more than all the rest of a write.
func TestOvertakenWritesKeepTheirPlansInALargeOutbox(t *testing.T) {
	const insert = `INSERT INTO tailpost.outbox (stream, key, payload) VALUES ('orders', $1, '')`
	e := bareEnv(t).withNewDatabase()
	e.exec(`ALTER TABLE tailpost.outbox SET (autovacuum_enabled = off)`)
	e.exec(`
		INSERT INTO tailpost.outbox (stream, key, payload)
		SELECT 'orders', n, repeat('x', 256)::bytea FROM generate_series(1, 20000) n`)
	e.exec(`ANALYZE tailpost.outbox`)

	plans := 0
	config, err := pgx.ParseConfig(e.dbURL)
	e.NoError(err)
	config.OnNotice = func(*pgconn.PgConn, *pgconn.Notice) { plans++ }
	producer, err := pgx.ConnectConfig(e.ctx, config)
	e.NoError(err)
	defer producer.Close(e.ctx)
	_, err = producer.Exec(e.ctx, `SET log_min_messages = fatal; SET client_min_messages = log; SET debug_print_plan = on`)
	e.NoError(err)

	// plansMade writes an event of key 7, while another transaction commits one of the other key.
	plansMade := func(otherKey string) int {
		plans = 0
		e.NoError(pgx.BeginFunc(e.ctx, producer, func(tx pgx.Tx) error {
			_, err := tx.Exec(e.ctx, insert, "7")
			e.exec(insert, otherKey)
			return err
		}))
		return plans
	}
	e.Positive(plansMade("7"), "the first write")

	// Postgres tries five plans for a statement before it keeps one, and drops them when some catalogs change.
	for _, otherKey := range []string{"8", "7"} {
		fewest := plansMade(otherKey)
		for range 20 {
			fewest = min(fewest, plansMade(otherKey))
		}
		e.Zero(fewest, "beside an event of key %s", otherKey)
	}
}
