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

// Schema has no unique constraint on payments or on the ledger, because consumerkit applies each event once.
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

// Consumers returns the shop's three consumers. The Config needs only its DB and Redis.
func Consumers(cfg consumerkit.Config, bank Bank) ([]*consumerkit.Consumer, error) {
	payments, paymentsErr := PaymentsConsumer(cfg, bank)
	orders, ordersErr := OrdersConsumer(cfg)
	ledger, ledgerErr := LedgerConsumer(cfg)
	return []*consumerkit.Consumer{payments, orders, ledger}, errors.Join(paymentsErr, ordersErr, ledgerErr)
}

// PaymentsConsumer charges each order at the bank.
func PaymentsConsumer(cfg consumerkit.Config, bank Bank) (*consumerkit.Consumer, error) {
	cfg.Stream = "orders"
	cfg.Group = "payments"
	return consumerkit.NewTwoStep(cfg, bank.Pay)
}

// OrdersConsumer marks each order as paid or declined.
func OrdersConsumer(cfg consumerkit.Config) (*consumerkit.Consumer, error) {
	cfg.Stream = "payments"
	cfg.Group = "orders"
	return consumerkit.New(cfg, logged(ordersMux().Dispatch))
}

// LedgerConsumer books orders and payments. It uses no other service's table, so it can have a database of its own.
func LedgerConsumer(cfg consumerkit.Config) (*consumerkit.Consumer, error) {
	cfg.Streams = []string{"orders", "payments"}
	cfg.Group = "ledger"
	return consumerkit.New(cfg, logged(ledgerMux().Dispatch))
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
