package integration

import (
	"context"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/tailpost/tailpost/integration/internal/proxy"
)

// postgresFaults lose no commit that was durable. Those that do are in torture_goingback_test.go.
var postgresFaults = []fault{
	{"Postgres crashes", surely((*torture).crashPostgres)},
	{"Postgres crashes, and loses commits that it had not flushed", (*torture).loseUnflushedCommits},
	{"Postgres fails over to a synchronous standby", surely((*torture).failOverSynchronously)},
	{"a transaction stays open, and must delay nothing (P2)", surely((*torture).keepTransactionOpen)},
}

func (w *torture) crashPostgres(random *rand.Rand) {
	w.postgres.Crash()
	linger(random, 2*time.Second)
	w.NoError(w.postgres.Start(w.ctx))
	w.db.Reset()
}

func (w *torture) loseUnflushedCommits(random *rand.Rand) bool {
	// Tailpost's own commits would flush them.
	for _, a := range slices.Concat(w.relays, w.consumers) {
		a.toPostgres.Set(proxy.Cut)
		defer a.toPostgres.Set(proxy.Working)
	}
	linger(random, 500*time.Millisecond)
	w.exec(`DELETE FROM unflushed`)
	w.exec(`BEGIN; SET LOCAL synchronous_commit = off; INSERT INTO unflushed VALUES (1); COMMIT`)
	w.crashPostgres(random)
	return w.count("unflushed") == 0
}

func (w *torture) failOverSynchronously(*rand.Rand) {
	standby, err := w.postgres.StartStandby(w.ctx, append(tortureSettings, "fsync=off")...)
	w.NoError(err)
	w.Cleanup(standby.Remove)
	w.exec(`ALTER SYSTEM SET synchronous_standby_names = '*'`)
	w.exec(`SELECT pg_reload_conf()`)
	w.untilRows(`pg_stat_replication WHERE sync_state = 'sync'`, 1)
	w.untilFlowing()

	w.postgres.Remove()
	w.execOn(standby, `SELECT pg_promote()`)
	w.postgres = standby
	w.front.Redirect(standby.Addr())
	w.db.Reset()
}

func (w *torture) keepTransactionOpen(*rand.Rand) {
	tx, err := w.db.Begin(w.ctx)
	w.NoError(err)
	defer tx.Rollback(context.Background()) //nolint:errcheck // it has ended
	w.NoError(enter(w.ctx, tx, "audit", "long", ""))
	w.untilFlowing()
	w.NoError(tx.Commit(w.ctx))
}
