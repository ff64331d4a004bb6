package outbox_test

import (
	"context"
	"database/sql"
	"fmt"
	"log"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/tailpost/tailpost/outbox"
)

// The examples assume that your service already has these.
var (
	ctx   = context.Background()
	db    *pgxpool.Pool
	tx    pgx.Tx
	sqlTx *sql.Tx
)

func ExampleWrite() {
	err := pgx.BeginFunc(ctx, db, func(tx pgx.Tx) error {
		if _, err := tx.Exec(ctx, `UPDATE orders SET paid = true WHERE id = 7`); err != nil {
			return err
		}
		return outbox.Write(ctx, tx, outbox.Event{Stream: "orders", Key: "7", Type: "order.paid", Payload: []byte(`{"id": 7}`)})
	})
	if err != nil {
		log.Fatal(err)
	}
}

func ExampleWriteSQL() {
	if err := outbox.WriteSQL(ctx, sqlTx, outbox.Event{Stream: "orders", Key: "7", Type: "order.paid"}); err != nil {
		log.Fatal(err)
	}
}

func ExampleWrite_delayed() {
	expiry := outbox.NewID() // store it with the order
	err := outbox.Write(ctx, tx, outbox.Event{ID: expiry, Stream: "orders", Key: "7", Type: "order.expired", DeliverAt: time.Now().Add(time.Hour)})
	if err != nil {
		log.Fatal(err)
	}
}

func ExampleCancel() {
	var expiry string // as stored with the order
	inTime, err := outbox.Cancel(ctx, tx, expiry)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println("the order is still open:", inTime)
}

func ExampleJSON() {
	type order struct {
		ID int `json:"id"`
	}
	event, err := outbox.JSON("orders", "7", "order.created", order{ID: 7})
	fmt.Println(string(event.Payload), err)
	// Output: {"id":7} <nil>
}

func ExampleEvent_Validate() {
	fmt.Println(outbox.Event{Stream: "orders", Key: "\xff"}.Validate())
	// Output: key "\xff" has a NUL or invalid UTF-8: encode it, say as hex
}
