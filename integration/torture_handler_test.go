package integration

import (
	"context"
	"encoding/json"
	"errors"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/tailpost/tailpost/consumerkit"
	"github.com/tailpost/tailpost/outbox"
)

// misbehave does what the event's type says, on its first attempt. A row in the table outage takes its service down,
// and one in the table invoicing has it write an event for a second service.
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
	if err := writeInvoice(ctx, tx, m); err != nil {
		return err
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

// An invoice is the payload of an event that billing writes for each order.
type invoice struct {
	Order     string
	OrderedAt time.Time
	// WrittenAt makes the payload of a rerun differ.
	WrittenAt time.Time
}

// writeInvoice gives its event no id, so only a derived one can keep a rerun from doubling it.
func writeInvoice(ctx context.Context, tx pgx.Tx, order consumerkit.Message) error {
	var isWanted bool
	err := tx.QueryRow(ctx, `SELECT EXISTS (SELECT FROM invoicing)`).Scan(&isWanted)
	if err != nil || !isWanted {
		return err
	}
	payload, err := json.Marshal(invoice{Order: order.ID, OrderedAt: order.CreatedAt, WrittenAt: time.Now()})
	if err != nil {
		return err
	}
	return outbox.Write(ctx, tx, outbox.Event{Stream: "invoices", Key: order.Key, Payload: payload})
}
