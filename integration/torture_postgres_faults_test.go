package integration

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/tailpost/tailpost/integration/internal/proxy"
	"github.com/tailpost/tailpost/relay"
)

// postgresFaults lose no commit that was durable. Those that do are in torture_goingback_test.go.
// The last two are here because Postgres must not crash under them.
func (w *torture) postgresFaults() []fault {
	faults := []fault{
		{"Postgres crashes", surely((*torture).crashPostgres)},
		{"Postgres crashes, and loses commits that it had not flushed", (*torture).loseUnflushedCommits},
		{"Postgres fails over to a synchronous standby", surely((*torture).failOverSynchronously)},
		{"a transaction stays open, and must delay nothing (P2)", surely((*torture).keepTransactionOpen)},
		{"a stream only publishes for a while", surely((*torture).onlyPublish)},
	}
	if w.setup.mayLoseEffects() {
		faults = append(faults, fault{"Postgres crashes, and loses effects that it had not flushed", (*torture).loseEffects})
	}
	return faults
}

func (w *torture) crashPostgres(random *rand.Rand) {
	w.postgres.Crash()
	linger(random, time.Second)
	w.NoError(w.postgres.Start(w.ctx))
	w.resetPools()
}

func (w *torture) resetPools() {
	for _, database := range w.databases() {
		database.db.Reset()
	}
}

// cutFromPostgres cuts the actors off until the returned function is called.
func cutFromPostgres(actors []*actor) (reconnect func()) {
	set := func(state proxy.State) {
		for _, a := range actors {
			a.toPostgres.Set(state)
		}
	}
	set(proxy.Cut)
	return func() { set(proxy.Working) }
}

func (w *torture) loseUnflushedCommits(random *rand.Rand) bool {
	// Tailpost's own commits would flush them.
	reconnect := cutFromPostgres(slices.Concat(w.relays, w.consumers))
	defer reconnect()
	linger(random, 500*time.Millisecond)
	w.exec(`DELETE FROM unflushed`)
	w.exec(`BEGIN; SET LOCAL synchronous_commit = off; INSERT INTO unflushed VALUES (1); COMMIT`)
	w.crashPostgres(random)
	return w.count("unflushed") == 0
}

// loseEffects reports whether the crash has taken back an effect that a handler had committed.
//
// A durable commit would flush it, and so would enough other writes. So the handlers are given work while their
// checkpoints have to wait, and the relays and producers are kept out.
func (w *torture) loseEffects(random *rand.Rand) bool {
	const newestSQL = `SELECT coalesce(max(applied_at), '2000-01-01') FROM effects`
	const stalledHandlers = `pg_locks WHERE relation = 'effects'::regclass AND NOT granted`
	w.untilBilling()
	writes := w.billing.stallEffects()
	if !soon(time.Second, func() bool { return w.billing.count(stalledHandlers) > 0 }) {
		w.NoError(writes.Rollback(w.ctx))
		return false
	}
	reconnect := cutFromPostgres(slices.Concat(w.relays, w.producers))
	defer reconnect()
	checkpoints := w.billing.stallCheckpoints()
	defer checkpoints.Rollback(w.ctx) //nolint:errcheck // the crash may have ended it
	flushed := value[time.Time](w.billing, newestSQL)
	w.NoError(writes.Rollback(w.ctx))
	var newest time.Time
	isAtRisk := soon(time.Second, func() bool {
		newest = value[time.Time](w.billing, newestSQL)
		return newest.After(flushed) && value[bool](w.billing, `SELECT pg_current_wal_lsn() < pg_current_wal_insert_lsn()`)
	})
	if !isAtRisk {
		return false
	}
	w.crashPostgres(random)
	return w.billing.count(`effects WHERE applied_at = $1`, newest) == 0
}

// stallEffects makes the handlers wait, until the returned transaction ends.
func (e *env) stallEffects() pgx.Tx {
	stall := e.begin()
	e.execIn(stall, `LOCK effects IN SHARE MODE`)
	return stall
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
	w.resetPools()
}

func (w *torture) keepTransactionOpen(*rand.Rand) {
	tx, err := w.db.Begin(w.ctx)
	w.NoError(err)
	defer tx.Rollback(context.Background()) //nolint:errcheck // it has ended
	w.NoError(enter(w.ctx, tx, "audit", "long", ""))
	w.untilFlowing()
	w.NoError(tx.Commit(w.ctx))
}

func (w *torture) onlyPublish(random *rand.Rand) {
	const lastIDSQL = `SELECT last_value FROM tailpost.outbox_id_seq`
	after := value[int64](w.env, lastIDSQL)
	w.set(sharedStream, relay.StreamSettings{Mode: relay.ModePubSub})
	linger(random, 3*time.Second)
	w.set(sharedStream, relay.StreamSettings{Mode: pick(random, relay.ModeStream, relay.ModeBoth)})
	w.published = append(w.published, fmt.Sprintf("(%d,%d]", after, value[int64](w.env, lastIDSQL)))
}
