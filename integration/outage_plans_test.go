package integration

import (
	"testing"

	"github.com/jackc/pgx/v5"
)

func TestLoadsInAnOutageReadLittleWhateverTheStatistics(t *testing.T) {
	const (
		keys      = 20_000
		blocksSQL = `
			SELECT sum(pg_stat_get_xact_blocks_fetched(oid)) FROM pg_class WHERE relnamespace = 'tailpost'::regnamespace`
		takeSQL = `
			SELECT count(*) FROM tailpost.take_due($1, '-infinity', 1, '{0}', '{}', 64, 1000, 1000000,
			    outage_types => $2, stopped_types => $2, may_release => true, probe_type => $3, probe_newest => $4)`
	)
	e := newEnv(t)
	e.exec(`ALTER TABLE tailpost.waiting_keys SET (autovacuum_enabled = off)`)
	e.storeParked(keys)
	e.exec(`
		UPDATE tailpost.waiting_keys
		SET route = abs(hashtext(id::text)::bigint) * 2, trouble_type = 'mail',
		    trouble = CASE WHEN get_byte(id, 0) < 128 THEN 'untried' ELSE 'tried' END`)
	subscription := value[int32](e, `SELECT `+subscriptionOf("billing"))

	mail := []string{"mail"}
	calls := []struct {
		name string
		sql  string
		args []any
		rows int
	}{
		{"no probe", takeSQL, []any{subscription, mail, nil, false}, 0},
		{"the newest probe", takeSQL, []any{subscription, mail, "mail", true}, 1},
		{"a random probe", takeSQL, []any{subscription, mail, "mail", false}, 1},
		{"the release", takeSQL, []any{subscription, []string{}, nil, false}, 64},
		{"the failing keys", `SELECT count(*) FROM tailpost.failing_keys($1)`, []any{subscription}, 3},
	}
	for _, prepare := range []string{`SELECT`, `ANALYZE tailpost.waiting_keys, tailpost.parked`} {
		e.exec(prepare)
		for _, call := range calls {
			tx, err := e.db.BeginTx(e.ctx, pgx.TxOptions{})
			e.NoError(err)
			var before, after, rows int
			e.NoError(tx.QueryRow(e.ctx, blocksSQL).Scan(&before))
			e.NoError(tx.QueryRow(e.ctx, call.sql, call.args...).Scan(&rows))
			e.NoError(tx.QueryRow(e.ctx, blocksSQL).Scan(&after))
			e.NoError(tx.Rollback(e.ctx))

			e.Logf("%s: %d blocks", call.name, after-before)
			e.Equal(call.rows, rows, call.name)
			e.Less(after-before, 150+60*call.rows, call.name)
		}
	}
}
