package integration

import (
	"context"
	"errors"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/tailpost/tailpost/consumerkit"
)

// misbehave does what the event's type says, on its first attempt.
func misbehave(ctx context.Context, tx pgx.Tx, m consumerkit.Message) error {
	var down bool
	if err := tx.QueryRow(ctx, `SELECT EXISTS (SELECT FROM outage)`).Scan(&down); err != nil {
		return err
	}
	if down {
		return consumerkit.Unavailable(errDown)
	}
	if m.Attempt > 1 {
		return nil
	}
	switch m.Type {
	case "mendable":
		return consumerkit.Permanent(errors.New("until it is retried"))
	case "panic":
		panic("boom")
	case "later":
		return consumerkit.RetryAfter(4*time.Second, errors.New("long enough to be parked"))
	case "hang":
		time.Sleep(6 * time.Second)
	case "slow commit":
		_, err := tx.Exec(ctx, `SET LOCAL torture.slow = on`)
		return err
	}
	return nil
}
