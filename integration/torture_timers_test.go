package integration

import (
	"context"
	"math/rand/v2"
	"time"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"

	"github.com/tailpost/tailpost/outbox"
)

// resetTimer sets the key's timer anew. If the former one has not fired, it never may, and so leaves the ledger.
func resetTimer(ctx context.Context, tx pgx.Tx, random *rand.Rand, key string) error {
	due := time.Now().Add(time.Duration(random.Int64N(int64(2 * time.Second))))
	event := outbox.Event{ID: uuid.NewString(), Stream: "orders", Key: key, Type: "timer", Timer: key, DeliverAt: due}
	version, err := revise(ctx, tx, event)
	if err != nil {
		return err
	}

	withdraw := pick(random, outbox.CancelTimer, lockTimer)
	wasPending, err := withdraw(ctx, tx, event.Stream, event.Timer)
	if err != nil {
		return err
	}
	const sql = `
		WITH withdrawn AS (DELETE FROM ledger WHERE stream = 'orders' AND key = $1 AND version = $2 - 1 AND $3)
		UPDATE ledger SET due = $4 WHERE event_id = $5`
	if _, err := tx.Exec(ctx, sql, key, version, wasPending, due, event.ID); err != nil {
		return err
	}
	return writeVersion(ctx, tx, event, version)
}

// lockTimer keeps a pending timer from firing, so that the transaction is sure to replace it.
func lockTimer(ctx context.Context, tx pgx.Tx, stream, name string) (isPending bool, err error) {
	tag, err := tx.Exec(ctx, `SELECT FROM `+delayedRows+` WHERE stream = $1 AND timer = $2 FOR UPDATE`, stream, name)
	return tag.RowsAffected() > 0, err
}
