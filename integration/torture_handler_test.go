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
	var isDown, isNamed bool
	const outageSQL = `SELECT count(*) > 0, count(*) FILTER (WHERE is_named) > 0 FROM outage`
	if err := tx.QueryRow(ctx, outageSQL).Scan(&isDown, &isNamed); err != nil {
		return err
	}
	if isNamed {
		return consumerkit.Unavailable(errDown)
	}
	if isDown {
		return errDown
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
