package handler

import (
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestReachOfStatements(t *testing.T) {
	known := judgeFunctions("", []function{
		{Name: "outer", Body: `BEGIN PERFORM app."Enter"(1); END`},
		{Name: "Enter", Body: `SELECT set_config('app.tenant', lower($1), true)`},
		{Name: "stay", Body: `BEGIN IF true THEN EXECUTE format('SET ROLE %I', r); END IF; END`},
		{Name: "touch", Body: `BEGIN UPDATE t SET role = 1; END`, RunsUnnamed: true},
	})
	for want, statements := range map[reach][]string{
		reachesNothing: {
			``, `SELECT 1;`, "-- name: Pay\nUPDATE t SET role = $1", `(SELECT 1)`, `SELECT touch()`,
			`SELECT 'a''; ROLLBACK'`, `SELECT E'\'; ROLLBACK'`, `SELECT $a$ $$; ROLLBACK $a$`, `SELECT 1 AS "; ROLLBACK"`,
			`SELECT /* /* */ ; ROLLBACK */ 1`, `SELECT CASE WHEN true THEN 1 END`, `SELECT 'set_config(1)'`,
		},
		reachesTransaction: {
			`set local role x`, `SET CONSTRAINTS ALL IMMEDIATE`, `SELECT pg_catalog.set_config($1, f($2), TRUE)`,
			`SAVEPOINT a`, `ROLLBACK TO a`, `ROLLBACK WORK TO SAVEPOINT a`, `SELECT outer()`, `a_prepared_name`,
			`CREATE TEMP TABLE a () ON COMMIT DROP`, `CREATE TABLE weather (temp int)`,
			`DO $$ BEGIN RAISE NOTICE 'set aside'; END $$`,
			`CREATE FUNCTION f() RETURNS int BEGIN ATOMIC SELECT 1; END`,
		},
		reachesSession: {
			`SET ROLE x`, `SELECT 1; RESET ALL`, `SELECT set_config('a.b', 'true', false)`, `SELECT set_config($1, $2, $3)`,
			`SELECT stay()`, `DO $$ BEGIN SET a.b = 1; END $$`,
			`CREATE LOCAL TEMP TABLE a (); CREATE TEMP TABLE b () ON COMMIT DROP`, `CREATE OR REPLACE TEMP VIEW v AS SELECT 1`,
			`SELECT 1 INTO TEMPORARY a`, `CREATE TABLE pg_temp.a ()`, `DO $$ BEGIN CREATE TEMP SEQUENCE s; END $$`,
		},
		endsTransaction: {
			`rollback`, `ABORT`, `END`, `COMMIT AND CHAIN`, `PREPARE TRANSACTION 'a'`, `;ROLLBACK`,
			`SELECT '\'; ROLLBACK`, `SELECT $1, a$b$; ROLLBACK`, "SELECT -- '\n; ROLLBACK; BEGIN",
			`CREATE FUNCTION f() RETURNS int BEGIN ATOMIC SELECT 1; END; END`,
		},
	} {
		for _, sql := range statements {
			assert.Equal(t, want, reachOf(sql, known), sql)
		}
	}
}

func TestRollbackIsFoundBeforeAnyText(t *testing.T) {
	pieces := strings.Fields(`' e' " $$ $a$ $1 /* */ -- ; ( ) \ do set set_config execute true é`)
	random := rand.New(rand.NewPCG(1, 2))
	for range 20_000 {
		sql := "ROLLBACK;"
		for range random.IntN(10) {
			sql += pieces[random.IntN(len(pieces))] + strings.Repeat(" ", random.IntN(2))
		}
		assert.Equal(t, endsTransaction, reachOf(sql, &functions{}), sql)
	}
}
