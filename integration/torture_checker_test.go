package integration

import (
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/tailpost/tailpost/internal/ops/status"
	"github.com/tailpost/tailpost/internal/wire"
)

// The checker uses no code of the product: only a plain Redis client, and SQL on its own tables.

// never requires a query to find nothing, since each row would break the promise.
func (e *env) never(promise, sql string, args ...any) {
	e.Helper()
	e.Empty(column[string](e, sql+" LIMIT 10", args...), promise+" is broken")
}

// check waits for everything to arrive, and holds the outcome against the ledger.
func (w *torture) check() {
	for _, a := range w.auditors {
		w.checkAuditor(a)
	}
	w.checkOrders()
	w.untilStatusSaysDone()
	w.tailpost(w.withAllDatabases("wait", "--stream", "orders")...)
	w.Zero(w.billing.count(waitingKeyRows) + w.billing.count(parkedRows))
	for _, key := range reply(w.env, w.redis.Keys(w.ctx, "*")) {
		w.True(strings.HasPrefix(key, w.key("")), "key %s is outside the namespace", key)
	}
}

// unreadEvents are those of the stream $1 that are not among the ids $2, nor among the published outbox ids $3.
const unreadEvents = `(
	SELECT event_id FROM ledger WHERE stream = $1 AND NOT coalesce(outbox_id <@ $3::text::int8multirange, false)
	EXCEPT SELECT unnest($2::text[])) unread`

func (w *torture) checkAuditor(a *auditor) {
	published := "{" + strings.Join(w.published, ",") + "}"
	var unread []string
	defer func() {
		if len(unread) > 0 {
			w.Logf("%d events are unread, such as %s", len(unread), unread[0])
		}
	}()
	w.until("all of "+a.stream+" is read (P1, P5)", func() bool {
		unread = column[string](w.env, `SELECT event_id FROM `+unreadEvents, a.stream, a.ids(), published)
		return w.Failed() || len(unread) == 0
	})
	w.never("P1", `SELECT unnest($2::text[]) EXCEPT SELECT event_id FROM ledger WHERE stream = $1`, a.stream, a.ids())
}

const (
	discardedIDsSQL = `SELECT tailpost.unpack_id(event_id) FROM ` + discardedRows

	// unfinishedOrdersSQL finds those that have been neither applied, discarded nor erased.
	unfinishedOrdersSQL = `
		SELECT event_id FROM ledger WHERE stream = 'orders' AND key NOT LIKE '` + erasedPrefix + `%'
		EXCEPT SELECT event_id FROM effects
		EXCEPT ` + discardedIDsSQL

	// disorderedEffectsSQL puts a snapshot half a version after the event whose version it has.
	disorderedEffectsSQL = `
		SELECT format('key %s: version %s after %s, by event %s', key, place, previous, event_id)
		FROM (SELECT event_id, ledger.key, place, lag(place) OVER (PARTITION BY ledger.key ORDER BY n) AS previous
		      FROM effects JOIN ledger USING (event_id),
		           LATERAL (SELECT version + CASE type WHEN 'snapshot' THEN 0.5 ELSE 0 END AS place) placed) applied
		WHERE place < previous`

	unwantedEffectsSQL = `
		SELECT event_id FROM effects
		EXCEPT SELECT event_id FROM ledger WHERE type <> 'bad'`

	wronglyDiscardedSQL = discardedIDsSQL + `
		EXCEPT SELECT event_id FROM ledger WHERE type = 'bad' OR key LIKE '` + erasedPrefix + `%'`

	doubledEffectsSQL = `SELECT event_id FROM effects GROUP BY event_id HAVING count(*) > 1`
)

// copyLedgerTo gives another database the orders of this one's ledger, so that its effects can be held against them.
func (e *env) copyLedgerTo(other *env) {
	columns := []string{"event_id", "stream", "key", "version", "type", "due"}
	rows, err := e.db.Query(e.ctx, `SELECT `+strings.Join(columns, ", ")+` FROM ledger WHERE stream = 'orders'`)
	e.NoError(err)
	defer rows.Close()
	_, err = other.db.CopyFrom(e.ctx, pgx.Identifier{"ledger"}, columns, rows)
	e.NoError(err)
}

func (w *torture) checkOrders() {
	e := w.billing
	for _, source := range w.sources {
		if source != e {
			source.copyLedgerTo(e)
		}
	}
	w.orders = e.count(`ledger WHERE stream = 'orders'`)
	var unfinished []string
	defer func() {
		if len(unfinished) > 0 {
			e.Logf("%d orders are unfinished, such as %s", len(unfinished), unfinished[0])
		}
	}()
	e.until("every order is applied or given up (P1, P5, P9, P12)", func() bool {
		e.Empty(e.lettersOfOtherTypes("bad", "mendable"), "P9 or P10 is broken")
		unfinished = column[string](e, unfinishedOrdersSQL)
		return e.Failed() || len(unfinished) == 0
	})
	e.never("P1", unwantedEffectsSQL)
	e.never("P8", doubledEffectsSQL)
	e.never("P9", wronglyDiscardedSQL)
	e.never("P9", disorderedEffectsSQL)
	e.never("a timer's time", `SELECT event_id FROM effects JOIN ledger USING (event_id) WHERE applied_at < due`)
}

// untilStatusSaysDone waits until status says that nothing is left, and knows it (P11).
func (w *torture) untilStatusSaysDone() {
	w.untilGroup("status agrees that nothing is left", func(g *status.Group) bool {
		left := g.Lag + g.Pending + g.DeadLetters + g.Parked + g.HeldKeys
		return left == 0 && len(g.Unknown) == 0 && g.Outage.Since.IsZero()
	})
}

// checkReports holds status and trace against what can be counted while the group is paused (P11).
func (w *torture) checkReports() {
	w.untilGroup("status agrees with the servers", func(g *status.Group) bool {
		unread, pending := w.countBillingInRedis()
		agreesWithRedis := g.Lag == unread && g.Pending == pending
		agreesWithPostgres := int(g.Parked) == w.billing.count(parkedRows) &&
			int(g.DeadLetters) == w.billing.count(letterRows) &&
			int(g.HeldKeys) == w.billing.count(heldKeyRows)
		return g.Paused && len(g.Unknown) == 0 && agreesWithRedis && agreesWithPostgres
	})
	const sampleSQL = `SELECT event_id FROM tailpost.outbox WHERE stream = 'orders' ORDER BY random() LIMIT 10`
	for _, id := range column[string](w.env, sampleSQL) {
		w.checkTrace(id)
	}
}

func (w *torture) countBillingInRedis() (unread, pending int64) {
	shards, _ := w.redis.Get(w.ctx, w.key("tailpost:{orders}:shards")).Int() // zero stands for one
	for _, shard := range wire.ShardKeys("orders", shards) {
		key := w.key(shard)
		for _, group := range w.redis.XInfoGroups(w.ctx, key).Val() {
			if group.Name == "billing" {
				unread += int64(len(w.redis.XRange(w.ctx, key, "("+group.LastDeliveredID, "+").Val()))
				pending += group.Pending
			}
		}
	}
	return unread, pending
}

// checkTrace allows for a handler that was running when the pause came, and commits meanwhile.
func (w *torture) checkTrace(eventID string) {
	isApplied := func() bool { return w.billing.count(`effects WHERE event_id = $1`, eventID) > 0 }
	wasApplied := isApplied()
	trace := ask[status.Trace](w.env, w.withAllDatabases("trace", eventID)...)
	saysApplied := slices.ContainsFunc(trace.Groups, func(g status.GroupTrace) bool { return g.State == status.Applied })
	isUnrecorded := w.setup.handler == pushHandler && !saysApplied // An endpoint has the effect before push knows.
	w.True(saysApplied == wasApplied || saysApplied == isApplied() || isUnrecorded, "P11 is broken: %+v", trace)
}
