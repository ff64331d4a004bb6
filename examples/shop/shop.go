// Package shop is three small services that share a database: orders, payments through a bank that
// is sometimes down, and a ledger that never skips an event. cmd/shop runs them in one process.
package shop

import (
	"context"
	"errors"
	"log/slog"

	"github.com/jackc/pgx/v5"

	"github.com/tailpost/tailpost/consumerkit"
	"github.com/tailpost/tailpost/outbox"
)

// Schema makes no payment or ledger entry unique: the kit does that.
const Schema = `
	CREATE TABLE IF NOT EXISTS orders (
	    id text PRIMARY KEY, customer text NOT NULL, cents int NOT NULL, status text NOT NULL DEFAULT 'placed');
	CREATE TABLE IF NOT EXISTS payments (order_id text NOT NULL, accepted boolean NOT NULL);
	CREATE TABLE IF NOT EXISTS ledger (
	    n bigint GENERATED ALWAYS AS IDENTITY,
	    customer text NOT NULL, order_id text NOT NULL, what text NOT NULL, cents int NOT NULL)`

// An Order is also the payload of every event.
type Order struct {
	ID       string `json:"id"`
	Customer string `json:"customer"`
	Cents    int32  `json:"cents"`
}

// Consumers returns the shop's three, given a Config with its DB and Redis.
func Consumers(base consumerkit.Config, bank Bank) ([]*consumerkit.Consumer, error) {
	payments, orders, ledger := base, base, base
	payments.Stream, payments.Group = "orders", "payments"
	orders.Stream, orders.Group = "payments", "orders"
	ledger.Streams, ledger.Group = []string{"orders", "payments"}, "ledger"

	all, errs := make([]*consumerkit.Consumer, 3), make([]error, 3)
	all[0], errs[0] = consumerkit.NewTwoStep(payments, bank.Pay)
	all[1], errs[1] = consumerkit.New(orders, logged(ordersMux().Dispatch))
	all[2], errs[2] = consumerkit.New(ledger, logged(ledgerMux().Dispatch))
	return all, errors.Join(errs...)
}

// logged is middleware: a function from handler to handler.
func logged(next consumerkit.Handler) consumerkit.Handler {
	return func(ctx context.Context, tx pgx.Tx, m consumerkit.Message) error {
		err := next(ctx, tx, m)
		slog.DebugContext(ctx, "handled", "type", m.Type, "correlation_id", m.Headers["correlation_id"], "error", err)
		return err
	}
}

// announce keys each event by its customer, whose events therefore stay in order.
func announce(ctx context.Context, tx pgx.Tx, stream, eventType string, o Order) error {
	event, err := outbox.JSON(stream, o.Customer, eventType, o)
	if err != nil {
		return err
	}
	if eventType == "order.placed" {
		event.ID = o.ID // and so the correlation id of all that follows
	}
	return outbox.Write(ctx, tx, event)
}
