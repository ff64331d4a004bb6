package demo

import (
	"context"
	"errors"
	"math"
	"math/rand/v2"
	"strconv"
	"syscall"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/tailpost/tailpost/examples/shop"
	"github.com/tailpost/tailpost/internal/support/pause"
)

// Play places orders through each fault in turn, and counts the outcome.
func (d *Demo) Play(ctx context.Context) (Tally, error) {
	if err := d.openShop(ctx); err != nil {
		return Tally{}, err
	}
	if err := d.playFaults(ctx); err != nil {
		return Tally{}, err
	}
	d.say("The bank is back. Waiting for the shop to catch up, then counting.")
	d.bank.Down.Store(false)
	return d.countWhenCaughtUp(ctx)
}

// playFaults leaves the bank down.
func (d *Demo) playFaults(ctx context.Context) error {
	d.say("Placing orders. One in ten is rolled back after its event has been written.")
	if err := d.placeOrdersFor(ctx, 2*time.Second); err != nil {
		return err
	}

	d.say("Backing up the ledger, which is a consumer with a database of its own.")
	if err := d.backUpLedger(ctx); err != nil {
		return err
	}

	d.say("Killing the relay with SIGKILL. Another relay takes over when the first one's lease runs out.")
	d.relay.End(syscall.SIGKILL)
	if err := d.startRelay(); err != nil {
		return err
	}
	if err := d.placeOrdersFor(ctx, 4*time.Second); err != nil {
		return err
	}

	if err := d.playRestore(ctx); err != nil {
		return err
	}

	d.say("Flushing Redis: the streams and their consumer groups are gone.")
	if err := d.client.FlushAll(ctx).Err(); err != nil {
		return err
	}
	if err := d.placeOrdersFor(ctx, 2*time.Second); err != nil {
		return err
	}

	d.say("Taking the bank down. Payments wait, and do not use up their attempts.")
	d.bank.Down.Store(true)
	return d.placeOrdersFor(ctx, 2500*time.Millisecond)
}

func (d *Demo) placeOrdersFor(ctx context.Context, duration time.Duration) error {
	end := time.Now().Add(duration)
	for time.Now().Before(end) {
		if err := d.placeOrder(ctx); err != nil {
			return err
		}
		pause.For(ctx, 5*time.Millisecond)
	}
	return nil
}

var errAbandoned = errors.New("the customer went away")

// placeOrder writes an order and its event, and one time in ten then rolls both back.
func (d *Demo) placeOrder(ctx context.Context) error {
	d.placed++
	customer := "customer-" + strconv.Itoa(rand.IntN(500))
	cents := 1 + rand.Int32N(1000_00)
	err := pgx.BeginFunc(ctx, d.db, func(tx pgx.Tx) error {
		if _, err := shop.Place(ctx, tx, customer, cents); err != nil {
			return err
		}
		if d.placed%10 == 0 {
			return errAbandoned
		}
		return nil
	})
	if errors.Is(err, errAbandoned) {
		return nil
	}
	return err
}

// Linger keeps the shop busy until ctx ends.
func (d *Demo) Linger(ctx context.Context) error {
	d.say("\nStill running, with live traffic. Ctrl-C removes everything.\n")
	d.say("  Dashboard: http://%s\n", d.listen)
	d.say("  export TAILPOST_DATABASE_URL='%s'", d.postgres.URL("postgres"))
	d.say("  export TAILPOST_CONSUMER_DATABASE_URL='%s'", d.postgres.URL(ledgerDatabase))
	d.say("  export TAILPOST_REDIS_URL='%s'", d.redis.URL())

	began := time.Now()
	for ctx.Err() == nil {
		// The rate rises and falls, so that the dashboard's charts have something to show.
		perSecond := 60 + 40*math.Sin(time.Since(began).Seconds()/6)
		err := d.placeOrder(ctx)
		pause.For(ctx, time.Duration(float64(time.Second)/perSecond))
		// Ctrl-C can make the last order fail, which is no error.
		if err != nil && ctx.Err() == nil {
			return err
		}
	}
	return nil
}
