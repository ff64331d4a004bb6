// Billing is a consumer that invoices each order once, and announces the invoice. With
// PAYMENTS_URL set, it also charges the customer through that outside service.
package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/redis/go-redis/v9"

	"github.com/tailpost/tailpost/consumerkit"
	"github.com/tailpost/tailpost/migrations"
	"github.com/tailpost/tailpost/outbox"
)

const schema = `CREATE TABLE IF NOT EXISTS invoices (order_id bigint NOT NULL, cents int NOT NULL)`

type order struct {
	ID    int64 `json:"id"`
	Cents int32 `json:"cents"`
}

// bill runs in a transaction that also records the event's id, so its writes happen once.
func bill(ctx context.Context, tx pgx.Tx, m consumerkit.Message, o order) error {
	if m.Type != "order.created" {
		return nil
	}
	if _, err := tx.Exec(ctx, `INSERT INTO invoices VALUES ($1, $2)`, o.ID, o.Cents); err != nil {
		return err
	}
	if url := os.Getenv("PAYMENTS_URL"); url != "" {
		if err := charge(ctx, url, m); err != nil {
			return err
		}
	}
	return outbox.Write(ctx, tx, outbox.Event{Stream: "invoices", Key: m.Key, Type: "invoice.issued", Payload: m.Payload})
}

// charge is outside the transaction, so it may run twice. The event's id lets the service see that.
func charge(ctx context.Context, url string, m consumerkit.Message) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, url, bytes.NewReader(m.Payload))
	if err != nil {
		return err
	}
	request.Header.Set("Idempotency-Key", m.ID)
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()

	switch refusal := fmt.Errorf("charge: %s", response.Status); response.StatusCode {
	case http.StatusOK, http.StatusCreated:
		return nil
	case http.StatusPaymentRequired:
		return consumerkit.Permanent(refusal)
	case http.StatusTooManyRequests:
		return consumerkit.RetryAfter(time.Minute, refusal)
	default:
		return refusal
	}
}

func run() error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()

	db, err := pgxpool.New(ctx, os.Getenv("TAILPOST_DATABASE_URL"))
	if err != nil {
		return err
	}
	defer db.Close()
	options, err := redis.ParseURL(os.Getenv("TAILPOST_REDIS_URL"))
	if err != nil {
		return errors.New("set TAILPOST_REDIS_URL, like redis://localhost:6379") // err may show the password
	}
	rdb := redis.NewClient(options)
	defer rdb.Close()

	if err := migrations.Up(ctx, db); err != nil {
		return err
	}
	if _, err := db.Exec(ctx, schema); err != nil {
		return err
	}
	consumer, err := consumerkit.New(consumerkit.Config{DB: db, Redis: rdb, Stream: "orders", Group: "billing"}, consumerkit.JSON(bill))
	if err != nil {
		return err
	}
	return consumer.Run(ctx)
}

func main() {
	if err := run(); err != nil {
		slog.Error("billing stopped", "error", err)
		os.Exit(1)
	}
}
