package shop

import (
	"context"
	"fmt"

	"github.com/jackc/pgx/v5"

	"github.com/tailpost/tailpost/consumerkit"
)

// ledgerMux books what each customer owes. An event that it cannot book, such as one of a type that
// it does not know, is a dead letter, and that customer's later events wait behind it.
func ledgerMux() *consumerkit.Mux[pgx.Tx] {
	var mux consumerkit.Mux[pgx.Tx]
	consumerkit.On(&mux, "order.placed", book(+1))
	consumerkit.On(&mux, "payment.accepted", book(-1))
	consumerkit.On(&mux, "payment.declined", book(-1))
	return &mux
}

func book(sign int32) func(context.Context, pgx.Tx, consumerkit.Message, Order) error {
	return func(ctx context.Context, tx pgx.Tx, m consumerkit.Message, o Order) error {
		if o.Cents <= 0 {
			return consumerkit.Permanent(fmt.Errorf("order %s is for %d cents", o.ID, o.Cents))
		}
		_, err := tx.Exec(ctx, `INSERT INTO ledger (customer, order_id, what, cents) VALUES ($1, $2, $3, $4)`,
			o.Customer, o.ID, m.Type, sign*o.Cents)
		return err
	}
}
