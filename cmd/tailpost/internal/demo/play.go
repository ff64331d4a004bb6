package demo

import (
	"context"
	"errors"
	"math"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/redis/go-redis/v9"

	"github.com/tailpost/tailpost/examples/shop"
	"github.com/tailpost/tailpost/internal/support/pause"
	"github.com/tailpost/tailpost/internal/wire"
)

// A Tally is counted from Postgres and Redis, never from what the demo believes it did.
type Tally struct {
	Committed int `json:"committed"`
	Published int `json:"published"`
	Billed    int `json:"billed"`
	// Lost counts committed orders without an entry, a payment or their two lines in the ledger.
	Lost int `json:"lost"`
	// Duplicated counts whatever of those there is beyond what each committed order should have.
	Duplicated int `json:"duplicated"`
	Dead       int `json:"dead"`
}

// Agrees reports whether every committed order, and no other, was published and billed once.
func (t Tally) Agrees() bool {
	return t.Committed > 0 && t.Published == t.Committed && t.Billed == t.Committed && t.Lost == 0 && t.Duplicated == 0 && t.Dead == 0
}

// Play places orders through each fault in turn, and counts the outcome.
func (d *Demo) Play(ctx context.Context) (Tally, error) {
	if err := d.openShop(ctx); err != nil {
		return Tally{}, err
	}
	acts := []struct {
		line  string
		do    func() error
		lasts time.Duration
	}{
		{"Placing orders. One in ten is rolled back after its event has been written.", func() error { return nil }, 2 * time.Second},
		{"Killing the relay with SIGKILL. Another takes over when its lease has run out.", func() error {
			d.relay.End(syscall.SIGKILL)
			return d.startRelay()
		}, 4 * time.Second},
		{"Flushing Redis: the streams and their consumer groups are gone.", func() error { return d.client.FlushAll(ctx).Err() }, 2 * time.Second},
		{"Taking the bank down. Payments wait, and use no attempt.", func() error { d.bank.Down.Store(true); return nil }, 2500 * time.Millisecond},
	}
	for _, act := range acts {
		d.say("%s", act.line)
		if err := act.do(); err != nil {
			return Tally{}, err
		}
		for until := time.Now().Add(act.lasts); time.Now().Before(until); pause.For(ctx, 5*time.Millisecond) {
			if err := d.placeOrder(ctx); err != nil {
				return Tally{}, err
			}
		}
	}

	d.say("The bank is back. Waiting for the shop to catch up, then counting.")
	d.bank.Down.Store(false)
	for deadline := time.Now().Add(time.Minute); ; pause.For(ctx, 100*time.Millisecond) {
		if tally, err := d.count(ctx); err != nil || tally.Lost == 0 && d.idle(ctx) || time.Now().After(deadline) {
			return tally, err
		}
	}
}

var errAbandoned = errors.New("the customer went away")

// placeOrder writes an order and its event, and one time in ten then rolls both back.
func (d *Demo) placeOrder(ctx context.Context) error {
	d.placed++
	err := pgx.BeginFunc(ctx, d.db, func(tx pgx.Tx) error {
		_, err := shop.Place(ctx, tx, "customer-"+strconv.Itoa(rand.IntN(500)), 1+rand.Int32N(1000_00))
		if err == nil && d.placed%10 == 0 {
			return errAbandoned
		}
		return err
	})
	if errors.Is(err, errAbandoned) {
		return nil
	}
	return err
}

// idle reports whether every group has acknowledged everything, so that a duplicate would have shown.
func (d *Demo) idle(ctx context.Context) bool {
	for _, key := range []string{"orders", "payments"} {
		stream, err := d.client.XInfoStream(ctx, key).Result()
		if err != nil || slices.ContainsFunc(d.client.XInfoGroups(ctx, key).Val(), func(g redis.XInfoGroup) bool {
			return !strings.HasPrefix(g.Name, wire.Reserved) && (g.Pending > 0 || g.LastDeliveredID != stream.LastGeneratedID)
		}) {
			return false
		}
	}
	return true
}

func (d *Demo) count(ctx context.Context) (t Tally, err error) {
	entries, err := d.client.XRange(ctx, "orders", "-", "+").Result()
	if err != nil {
		return t, err
	}
	published := make([]string, len(entries))
	for i, entry := range entries {
		published[i], _ = entry.Values["event_id"].(string)
	}
	err = d.db.QueryRow(ctx, `
		WITH effect (id, what) AS (
		    SELECT unnest($1::text[]), 'entry' UNION ALL SELECT order_id, 'payment' FROM payments UNION ALL SELECT order_id, what FROM ledger
		), due AS (SELECT id, count(DISTINCT what) AS effects FROM orders LEFT JOIN effect USING (id) GROUP BY id)
		SELECT count(*), cardinality($1), (SELECT count(*) FROM payments), count(*) FILTER (WHERE effects < 4),
		       (SELECT count(*) FROM effect) - coalesce(sum(least(effects, 4)), 0), (SELECT count(*) FROM tailpost.dead_letters)
		FROM due`, published).Scan(&t.Committed, &t.Published, &t.Billed, &t.Lost, &t.Duplicated, &t.Dead)
	return t, err
}

// Linger keeps the shop busy until ctx ends.
func (d *Demo) Linger(ctx context.Context) error {
	d.say("\nStill running, with live traffic. Ctrl-C removes everything.\n\n  Dashboard: http://%s\n", d.listen)
	d.say("  export TAILPOST_DATABASE_URL='%s'\n  export TAILPOST_REDIS_URL='%s'", d.postgres.URL("postgres"), d.redis.URL())
	for began := time.Now(); ctx.Err() == nil; {
		perSecond := 60 + 40*math.Sin(time.Since(began).Seconds()/6)
		if err := d.placeOrder(ctx); pause.For(ctx, time.Duration(float64(time.Second)/perSecond)) && err != nil {
			return err
		}
	}
	return nil
}
