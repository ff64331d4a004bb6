package integration

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tailpost/tailpost/internal/ops/status"
	"github.com/tailpost/tailpost/internal/wire"
)

// The checker uses no code of the product: only a plain Redis client, and SQL on its own tables.

// An auditor is a group in any language. It checks what it reads, and what the stream holds.
type auditor struct {
	*env
	stream string

	mu sync.Mutex
	// seen has the id of each event that was read, and versions the last version of each key.
	seen     map[string]bool
	versions map[string]int
	latest   time.Time
}

type audited struct {
	id, key string
	version int
	written time.Time
}

func parseEntry(entry redis.XMessage) (a audited) {
	field := func(name string) string { return fmt.Sprint(entry.Values[name]) }
	a.id, a.key = field("event_id"), field("key")
	_, _ = fmt.Sscanf(field("payload"), "%q %d", new(string), &a.version)
	a.written, _ = time.Parse(time.RFC3339, field("created_at"))
	return a
}

func (w *torture) audit(stream string) *auditor {
	a := &auditor{env: w.env, stream: stream, seen: map[string]bool{}, versions: map[string]int{}}
	w.background(func(ctx context.Context) error {
		for tick := time.Tick(200 * time.Millisecond); ctx.Err() == nil && !w.Failed(); <-tick {
			if stream != sharedStream {
				a.checkStream(ctx)
			}
			a.consume(ctx)
		}
		return nil
	})
	return a
}

// checkStream holds at every moment: whatever Redis loses, what is left never repeats or goes back.
func (a *auditor) checkStream(ctx context.Context) {
	last := map[string]int{}
	for _, entry := range a.redis.XRange(ctx, a.stream, "-", "+").Val() {
		event := parseEntry(entry)
		if event.version <= last[event.key] {
			a.T.Errorf("P4 is broken: entry %s of %s has version %d of key %s, after version %d", entry.ID, a.stream, event.version, event.key, last[event.key])
			return
		}
		last[event.key] = event.version
	}
}

// consume acknowledges one tick late, so that there is always something pending to be lost or
// trimmed. Its client retries nothing that it cannot see: what is pending is read first.
func (a *auditor) consume(ctx context.Context) {
	for _, from := range []string{"0", ">"} {
		read, err := a.redis.XReadGroup(ctx, &redis.XReadGroupArgs{Group: "auditor", Consumer: "plain", Streams: []string{a.stream, from}, Block: -1}).Result()
		if err != nil || from == ">" {
			return
		}
		for _, entry := range read[0].Messages {
			if len(entry.Values) == 0 && a.stream != sharedStream {
				a.T.Errorf("P6 is broken: entry %s of %s was trimmed while it was pending", entry.ID, a.stream)
				return
			}
			if len(entry.Values) > 0 {
				a.take(parseEntry(entry))
			}
			a.redis.XAck(ctx, a.stream, "auditor", entry.ID)
		}
	}
}

func (a *auditor) take(event audited) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.seen[event.id] {
		return // a refill
	}
	if last := a.versions[event.key]; event.version != last+1 && a.stream != sharedStream && !a.Failed() {
		a.T.Errorf("P3, P5 or P6 is broken: %s gave version %d of key %s after version %d", a.stream, event.version, event.key, last)
	}
	a.seen[event.id], a.versions[event.key] = true, event.version
	if event.written.After(a.latest) {
		a.latest = event.written
	}
}

func (a *auditor) newest() time.Time {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.latest
}

func (a *auditor) ids() []string {
	a.mu.Lock()
	defer a.mu.Unlock()
	return slices.Collect(maps.Keys(a.seen))
}

// check waits for everything to arrive, and holds the outcome against the ledger.
func (w *torture) check() {
	never := func(promise, sql string, args ...any) {
		w.Empty(column[string](w.env, sql+" LIMIT 10", args...), promise+" is broken")
	}
	w.until("the producers' transactions have ended", func() bool {
		return w.count(`pg_locks WHERE relation = 'ledger'::regclass`) == 0
	})
	for _, a := range w.auditors {
		w.until("all of "+a.stream+" is read (P1, P5)", func() bool {
			return w.Failed() || w.count(`(SELECT event_id FROM ledger WHERE stream = $1 AND NOT coalesce(outbox_id <@ $3::text::int8multirange, false)
				EXCEPT SELECT unnest($2::text[])) missing`, a.stream, a.ids(), "{"+strings.Join(w.published, ",")+"}") == 0
		})
		never("P1", `SELECT unnest($2::text[]) EXCEPT SELECT event_id FROM ledger WHERE stream = $1`, a.stream, a.ids())
	}
	w.until("every order is applied or given up (P1, P5, P9)", func() bool {
		w.Empty(w.lettersOfOtherTypes("bad", "mendable"), "P9 or P10 is broken")
		return w.Failed() || w.count(`(SELECT event_id FROM ledger WHERE stream = 'orders'
			EXCEPT SELECT event_id FROM effects EXCEPT SELECT event_id FROM `+discardedRows+`) missing`) == 0
	})
	never("P1", `SELECT event_id FROM effects EXCEPT SELECT event_id FROM ledger WHERE type <> 'bad'`)
	never("P8", `SELECT event_id FROM effects GROUP BY 1 HAVING count(*) > 1`)
	never("P9", `SELECT event_id FROM `+discardedRows+` EXCEPT SELECT event_id FROM ledger WHERE type = 'bad'`)
	never("P9", `
		SELECT format('key %s: version %s after %s', key, version, previous)
		FROM (SELECT l.key, version, lag(version) OVER (PARTITION BY l.key ORDER BY n) AS previous FROM effects JOIN ledger l USING (event_id)) applied
		WHERE version < previous`)

	// With all done, status must say so, and know it (P11).
	w.untilGroup("status agrees that nothing is left", func(g *status.Group) bool {
		return g.Lag+g.Pending+g.DeadLetters+g.Parked+g.HeldKeys == 0 && len(g.Unknown) == 0 && g.Outage.Since.IsZero()
	})
	w.Zero(w.count(waitingKeyRows) + w.count(parkedRows))
}

// checkReports holds status and trace against what can be counted while the group is paused (P11).
func (w *torture) checkReports() {
	w.untilGroup("status agrees with the servers", func(g *status.Group) bool {
		var unread, pending int64
		shards, _ := w.redis.Get(w.ctx, "tailpost:{orders}:shards").Int()
		for _, key := range wire.ShardKeys("orders", shards) {
			for _, group := range w.redis.XInfoGroups(w.ctx, key).Val() {
				if group.Name == "billing" {
					unread, pending = unread+int64(len(w.redis.XRange(w.ctx, key, "("+group.LastDeliveredID, "+").Val())), pending+group.Pending
				}
			}
		}
		return g.Paused && len(g.Unknown) == 0 && g.Lag == unread && g.Pending == pending && int(g.Parked) == w.count(parkedRows) &&
			int(g.DeadLetters) == w.count(letterRows) && int(g.HeldKeys) == w.count(heldKeyRows)
	})
	for _, id := range column[string](w.env, `SELECT event_id FROM tailpost.outbox WHERE stream = 'orders' ORDER BY random() LIMIT 20`) {
		applied := func() bool { return w.count(`effects WHERE event_id = $1`, id) > 0 }
		before, trace := applied(), ask[status.Trace](w.env, "trace", id)
		said := slices.ContainsFunc(trace.Groups, func(g status.GroupTrace) bool { return g.State == status.Applied })
		w.True(said == before || said == applied(), "P11 is broken: %+v", trace)
	}
}
