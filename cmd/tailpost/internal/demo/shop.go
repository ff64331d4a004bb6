package demo

import (
	"context"
	"errors"
	"math/rand/v2"
	"strconv"

	"github.com/jackc/pgx/v5"

	"github.com/tailpost/tailpost/consumerkit"
	"github.com/tailpost/tailpost/outbox"
)

// Nothing makes an invoice unique, so an event applied twice would show.
const shopSchema = `
	CREATE TABLE orders (id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY, cents int NOT NULL);
	CREATE TABLE invoices (order_id bigint NOT NULL, cents int NOT NULL)`

type order struct {
	ID    int64 `json:"id"`
	Cents int   `json:"cents"`
}

var errDeclined = errors.New("card declined")

// placeOrder writes an order and its event, and one time in ten then rolls both back.
func (d *Demo) placeOrder(ctx context.Context) error {
	err := pgx.BeginFunc(ctx, d.db, func(tx pgx.Tx) error {
		o := order{Cents: 100 + rand.IntN(9900)}
		if err := tx.QueryRow(ctx, `INSERT INTO orders (cents) VALUES ($1) RETURNING id`, o.Cents).Scan(&o.ID); err != nil {
			return err
		}
		event, err := outbox.JSON("orders", strconv.FormatInt(o.ID, 10), "order.created", o)
		if err == nil {
			err = outbox.Write(ctx, tx, event)
		}
		if err == nil && o.ID%10 == 0 {
			return errDeclined
		}
		return err
	})
	if errors.Is(err, errDeclined) {
		return nil
	}
	return err
}

// bill invoices an order, and announces that in the same transaction.
func bill(ctx context.Context, tx pgx.Tx, m consumerkit.Message, o order) error {
	if _, err := tx.Exec(ctx, `INSERT INTO invoices VALUES ($1, $2)`, o.ID, o.Cents); err != nil {
		return err
	}
	return outbox.Write(ctx, tx, outbox.Event{Stream: "invoices", Key: m.Key, Type: "invoice.issued", Payload: m.Payload})
}

// mail fails now and then, which gives the dashboard something to show.
func mail(_ context.Context, _ pgx.Tx, m consumerkit.Message) error {
	if m.Attempt < 3 && rand.IntN(40) == 0 {
		return errors.New("the mail server is busy")
	}
	return nil
}
