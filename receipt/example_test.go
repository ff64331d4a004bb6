package receipt_test

import (
	"context"
	"errors"
	"log"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/redis/go-redis/v9"

	"github.com/tailpost/tailpost/outbox"
	"github.com/tailpost/tailpost/receipt"
)

var (
	db  *pgxpool.Pool
	rdb *redis.Client
)

func ExampleClient_Wait() {
	ctx := context.Background()
	receipts, err := receipt.New(receipt.Config{DB: db, Redis: rdb})
	if err != nil {
		log.Fatal(err)
	}

	event := outbox.Event{ID: outbox.NewID(), Stream: "orders", Key: "ada", Type: "order.placed"}
	err = pgx.BeginFunc(ctx, db, func(tx pgx.Tx) error { return outbox.Write(ctx, tx, event) })
	if err != nil {
		log.Fatal(err)
	}

	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	err = receipts.Wait(ctx, event.ID, "billing")
	switch {
	case err == nil:
		log.Print("billing has committed its work")
	case errors.Is(err, context.DeadlineExceeded):
		log.Print("it is still on its way: ", err)
	default:
		log.Print("it needs an operator: ", err)
	}
}
