package demo

import (
	"context"
	"strings"
	"time"

	"github.com/tailpost/tailpost/internal/support/pause"
	"github.com/tailpost/tailpost/internal/wire"
)

// A Tally is counted from Postgres and Redis, never from what the demo believes it did.
//
// Each committed order should have four effects: a stream entry, a payment and two lines in the ledger.
type Tally struct {
	Committed int `json:"committed"`
	Published int `json:"published"`
	Billed    int `json:"billed"`
	// Lost counts the committed orders that lack one of their effects.
	Lost int `json:"lost"`
	// Duplicated counts the effects that are repeated, or belong to no committed order.
	Duplicated int `json:"duplicated"`
	Dead       int `json:"dead"`
	// LostInRestore counts the lines that the ledger lost when its backup was restored.
	LostInRestore int `json:"lost_in_restore"`
	// AppliedAgain counts how many of those lines came back before the next fault.
	AppliedAgain int `json:"applied_again"`
}

// Agrees reports whether every committed order, and no other, was published and billed once, and whether the
// ledger has got back all that it lost.
func (t Tally) Agrees() bool {
	perfect := Tally{
		Committed:     t.Committed,
		Published:     t.Committed,
		Billed:        t.Committed,
		LostInRestore: t.LostInRestore,
		AppliedAgain:  t.LostInRestore,
	}
	return t.Committed > 0 && t.LostInRestore > 0 && t == perfect
}

// countWhenCaughtUp counts until the shop has caught up, for at most a minute.
func (d *Demo) countWhenCaughtUp(ctx context.Context) (Tally, error) {
	deadline := time.Now().Add(time.Minute)
	for {
		tally, err := d.count(ctx)
		if err != nil {
			return Tally{}, err
		}
		// Until every entry is acknowledged, a duplicate may yet show.
		caughtUp := tally.Lost == 0 && d.isAcknowledged(ctx, "orders") && d.isAcknowledged(ctx, "payments")
		if caughtUp || time.Now().After(deadline) {
			return tally, nil
		}
		pause.For(ctx, 100*time.Millisecond)
	}
}

// isAcknowledged reports whether every group has acknowledged all of the stream. It is false if Redis does not say.
func (d *Demo) isAcknowledged(ctx context.Context, key string) bool {
	stream, err := d.client.XInfoStream(ctx, key).Result()
	if err != nil {
		return false
	}
	groups, err := d.client.XInfoGroups(ctx, key).Result()
	if err != nil {
		return false
	}
	for _, group := range groups {
		if strings.HasPrefix(group.Name, wire.Reserved) {
			continue // This is the relay's own group.
		}
		if group.Pending > 0 || group.LastDeliveredID != stream.LastGeneratedID {
			return false
		}
	}
	return true
}

// tallySQL takes the event ids of the stream's entries, and then the two columns of the ledger's lines.
// An order's event has the order's id.
const tallySQL = `
	WITH effect (id, what) AS (
	    SELECT unnest($1::text[]), 'entry'
	    UNION ALL SELECT order_id, 'payment' FROM payments
	    UNION ALL SELECT * FROM unnest($2::text[], $3::text[])
	), per_order AS (
	    SELECT id, count(DISTINCT what) AS effects
	    FROM orders LEFT JOIN effect USING (id)
	    GROUP BY id
	)
	SELECT count(*) AS committed,
	       cardinality($1) AS published,
	       (SELECT count(*) FROM payments) AS billed,
	       count(*) FILTER (WHERE effects < 4) AS lost,
	       (SELECT count(*) FROM effect) - coalesce(sum(least(effects, 4)), 0) AS duplicated,
	       (SELECT count(*) FROM tailpost.dead_letters) AS dead
	FROM per_order`

func (d *Demo) count(ctx context.Context) (Tally, error) {
	entries, err := d.client.XRange(ctx, "orders", "-", "+").Result()
	if err != nil {
		return Tally{}, err
	}
	eventIDs := make([]string, len(entries))
	for i, entry := range entries {
		eventIDs[i], _ = entry.Values["event_id"].(string)
	}

	lines, err := readLedger(ctx, d.ledgerDB)
	if err != nil {
		return Tally{}, err
	}
	var orderIDs, eventTypes []string
	for _, line := range lines {
		orderIDs = append(orderIDs, line.OrderID)
		eventTypes = append(eventTypes, line.EventType)
	}

	t := Tally{LostInRestore: d.lostInRestore, AppliedAgain: d.appliedAgain}
	row := d.db.QueryRow(ctx, tallySQL, eventIDs, orderIDs, eventTypes)
	err = row.Scan(&t.Committed, &t.Published, &t.Billed, &t.Lost, &t.Duplicated, &t.Dead)
	if err != nil {
		return Tally{}, err
	}
	var deadInLedger int
	err = d.ledgerDB.QueryRow(ctx, `SELECT count(*) FROM tailpost.dead_letters`).Scan(&deadInLedger)
	t.Dead += deadInLedger
	return t, err
}
