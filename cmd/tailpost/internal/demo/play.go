package demo

import (
	"context"
	"encoding/json"
	"math"
	"syscall"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/tailpost/tailpost/consumerkit"
	"github.com/tailpost/tailpost/internal/pause"
)

// A Tally is counted from Postgres and Redis, never from what the demo believes it did.
type Tally struct {
	Committed int `json:"committed"`
	Published int `json:"published"`
	Billed    int `json:"billed"`
	// Lost counts committed orders without an entry or an invoice.
	Lost int `json:"lost"`
	// Duplicated counts entries and invoices beyond the one that each committed order should have.
	Duplicated int `json:"duplicated"`
}

// Agrees reports whether every committed order, and no other, was published and billed once.
func (t Tally) Agrees() bool {
	return t.Committed > 0 && t.Published == t.Committed && t.Billed == t.Committed && t.Lost == 0 && t.Duplicated == 0
}

// Play places orders through a killed relay and a flushed Redis, and counts the outcome.
func (d *Demo) Play(ctx context.Context) (Tally, error) {
	if err := d.consume(ctx, "orders", "billing", consumerkit.JSON(bill)); err != nil {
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
		{"Flushing Redis: the stream and its consumer group are gone.", func() error { return d.client.FlushAll(ctx).Err() }, 2 * time.Second},
	}
	for _, act := range acts {
		d.say("%s", act.line)
		if err := act.do(); err != nil {
			return Tally{}, err
		}
		for until := time.Now().Add(act.lasts); time.Now().Before(until); pause.For(ctx, 2*time.Millisecond) {
			if err := d.placeOrder(ctx); err != nil {
				return Tally{}, err
			}
		}
	}

	d.say("Waiting for billing to catch up, then counting.")
	for deadline := time.Now().Add(20 * time.Second); ; pause.For(ctx, 100*time.Millisecond) {
		if tally, err := d.count(ctx); err != nil || tally.Lost == 0 && d.idle(ctx) || time.Now().After(deadline) {
			return tally, err
		}
	}
}

// idle reports whether billing has acknowledged everything, so that a duplicate would have shown.
func (d *Demo) idle(ctx context.Context) bool {
	stream, err := d.client.XInfoStream(ctx, "orders").Result()
	for _, g := range d.client.XInfoGroups(ctx, "orders").Val() {
		if err == nil && g.Name == "billing" {
			return g.Pending == 0 && g.LastDeliveredID == stream.LastGeneratedID
		}
	}
	return false
}

func (d *Demo) count(ctx context.Context) (Tally, error) {
	ids := func(sql string) ([]int64, error) {
		rows, _ := d.db.Query(ctx, sql)
		return pgx.CollectRows(rows, pgx.RowTo[int64])
	}
	committed, err := ids(`SELECT id FROM orders`)
	if err != nil {
		return Tally{}, err
	}
	billed, err := ids(`SELECT order_id FROM invoices`)
	if err != nil {
		return Tally{}, err
	}
	entries, err := d.client.XRange(ctx, "orders", "-", "+").Result()
	if err != nil {
		return Tally{}, err
	}

	invoices, copies := map[int64]int{}, map[int64]int{}
	for _, id := range billed {
		invoices[id]++
	}
	for _, entry := range entries {
		var o order
		payload, _ := entry.Values["payload"].(string)
		if err := json.Unmarshal([]byte(payload), &o); err != nil {
			return Tally{}, err
		}
		copies[o.ID]++
	}
	tally := Tally{Committed: len(committed), Published: len(entries), Billed: len(billed), Duplicated: len(entries) + len(billed)}
	for _, id := range committed {
		tally.Duplicated -= min(copies[id], 1) + min(invoices[id], 1)
		if copies[id] == 0 || invoices[id] == 0 {
			tally.Lost++
		}
	}
	return tally, nil
}

// Linger keeps the shop busy until ctx ends.
func (d *Demo) Linger(ctx context.Context) error {
	if err := d.consume(ctx, "invoices", "mailer", mail); err != nil {
		return err
	}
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
