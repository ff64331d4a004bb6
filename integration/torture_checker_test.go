package integration

import (
	"slices"
	"strings"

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
	w.Zero(w.count(waitingKeyRows) + w.count(parkedRows))
}

// unreadEvents are those of the stream $1 that are not among the ids $2, nor among the published outbox ids $3.
const unreadEvents = `(
	SELECT event_id FROM ledger WHERE stream = $1 AND NOT coalesce(outbox_id <@ $3::text::int8multirange, false)
	EXCEPT SELECT unnest($2::text[])) unread`

func (w *torture) checkAuditor(a *auditor) {
	published := "{" + strings.Join(w.published, ",") + "}"
	w.until("all of "+a.stream+" is read (P1, P5)", func() bool {
		return w.Failed() || w.count(unreadEvents, a.stream, a.ids(), published) == 0
	})
	w.never("P1", `SELECT unnest($2::text[]) EXCEPT SELECT event_id FROM ledger WHERE stream = $1`, a.stream, a.ids())
}

const (
	discardedIDsSQL = `SELECT tailpost.unpack_id(event_id) FROM ` + discardedRows

	// unfinishedOrdersSQL finds those that have been neither applied nor discarded.
	unfinishedOrdersSQL = `
		SELECT event_id FROM ledger WHERE stream = 'orders'
		EXCEPT SELECT event_id FROM effects
		EXCEPT ` + discardedIDsSQL

	disorderedEffectsSQL = `
		SELECT format('key %s: version %s after %s', key, version, previous)
		FROM (SELECT ledger.key, version, lag(version) OVER (PARTITION BY ledger.key ORDER BY n) AS previous
		      FROM effects JOIN ledger USING (event_id)) applied
		WHERE version < previous`

	doubledEffectsSQL = `SELECT event_id FROM effects GROUP BY event_id HAVING count(*) > 1`
)

// checkOrders is for the database of group billing, which must have the ledger.
func (e *env) checkOrders() {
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
	e.never("P1", `SELECT event_id FROM effects EXCEPT SELECT event_id FROM ledger WHERE type <> 'bad'`)
	e.never("P8", doubledEffectsSQL)
	e.never("P9", discardedIDsSQL+` EXCEPT SELECT event_id FROM ledger WHERE type = 'bad'`)
	e.never("P9", disorderedEffectsSQL)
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
		agreesWithPostgres := int(g.Parked) == w.count(parkedRows) &&
			int(g.DeadLetters) == w.count(letterRows) &&
			int(g.HeldKeys) == w.count(heldKeyRows)
		return g.Paused && len(g.Unknown) == 0 && agreesWithRedis && agreesWithPostgres
	})
	const sampleSQL = `SELECT event_id FROM tailpost.outbox WHERE stream = 'orders' ORDER BY random() LIMIT 20`
	for _, id := range column[string](w.env, sampleSQL) {
		w.checkTrace(id)
	}
}

func (w *torture) countBillingInRedis() (unread, pending int64) {
	shards, _ := w.redis.Get(w.ctx, "tailpost:{orders}:shards").Int() // zero stands for one
	for _, key := range wire.ShardKeys("orders", shards) {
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
	isApplied := func() bool { return w.count(`effects WHERE event_id = $1`, eventID) > 0 }
	wasApplied := isApplied()
	trace := ask[status.Trace](w.env, "trace", eventID)
	saysApplied := slices.ContainsFunc(trace.Groups, func(g status.GroupTrace) bool { return g.State == status.Applied })
	w.True(saysApplied == wasApplied || saysApplied == isApplied(), "P11 is broken: %+v", trace)
}
