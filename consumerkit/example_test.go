package consumerkit_test

import (
	"context"
	"database/sql"
	"encoding/json"
	"fmt"
	"log"
	"sync"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/redis/go-redis/v9"

	"github.com/tailpost/tailpost/consumerkit"
)

// The examples assume that your service already has these.
var (
	ctx      = context.Background()
	db       *pgxpool.Pool
	rdb      redis.UniversalClient
	cfg      = consumerkit.Config{DB: db, Redis: rdb, Stream: "orders", Group: "billing"}
	sendMail func(ctx context.Context, idempotencyKey string, body []byte) error
)

func run(consumer *consumerkit.Consumer, err error) {
	if err == nil {
		err = consumer.Run(ctx)
	}
	if err != nil {
		log.Fatal(err)
	}
}

func Example() {
	consumer, err := consumerkit.New(consumerkit.Config{DB: db, Redis: rdb, Stream: "orders", Group: "billing"},
		func(ctx context.Context, tx pgx.Tx, m consumerkit.Message) error {
			_, err := tx.Exec(ctx, `INSERT INTO invoices (order_id) VALUES ($1)`, m.Key)
			return err
		})
	if err != nil {
		log.Fatal(err)
	}
	err = consumer.Run(ctx)
	if err != nil {
		log.Fatal(err)
	}
}

func ExampleNewBatch() {
	consumer, err := consumerkit.NewBatch(cfg, func(ctx context.Context, tx pgx.Tx, batch []consumerkit.Message) error {
		keys := make([]string, len(batch))
		for i, m := range batch {
			keys[i] = m.Key
		}
		_, err := tx.Exec(ctx, `INSERT INTO seen (order_id) SELECT unnest($1::text[])`, keys)
		return err
	})
	run(consumer, err)
}

func ExampleNewSQL() {
	consumer, err := consumerkit.NewSQL(cfg, func(ctx context.Context, tx *sql.Tx, m consumerkit.Message) error {
		_, err := tx.ExecContext(ctx, `INSERT INTO invoices (order_id) VALUES ($1)`, m.Key)
		return err
	})
	run(consumer, err)
}

func ExampleNewRedisOnly() {
	consumer, err := consumerkit.NewRedisOnly(consumerkit.Config{Redis: rdb, Stream: "orders", Group: "mail", SkipDeadLetters: true},
		func(ctx context.Context, m consumerkit.Message) error { return sendMail(ctx, m.ID, m.Payload) })
	run(consumer, err)
}

func ExampleJSON() {
	type order struct{ Cents int }
	handle := consumerkit.JSON(func(_ context.Context, _ pgx.Tx, _ consumerkit.Message, o order) error {
		fmt.Println("bill", o.Cents)
		return nil
	})
	// A handler is a plain function, so a test can call it.
	fmt.Println(handle(ctx, nil, consumerkit.Message{Payload: []byte(`{"cents": 1200}`)}))
	// Output:
	// bill 1200
	// <nil>
}

// This reads entries that have flat fields and no event id. Each entry's Redis id becomes its event id.
func ExampleConfig_flatFields() {
	cfg.Decode = func(fields map[string]string) (consumerkit.Message, error) {
		return consumerkit.Message{Key: fields["order"], Type: fields["status"]}, nil
	}
}

// This reads entries that hold one JSON document, in the field v.
func ExampleConfig_oneDocument() {
	cfg.Decode = func(fields map[string]string) (consumerkit.Message, error) {
		var v struct {
			EventID string `json:"event_id"`
		}
		err := json.Unmarshal([]byte(fields["v"]), &v)
		return consumerkit.Message{ID: v.EventID, Payload: []byte(fields["v"])}, err
	}
}

func ExampleSubscribe() {
	var cache sync.Map
	err := consumerkit.Subscribe(ctx,
		consumerkit.Subscription{Redis: rdb, Channels: []string{"prices"}, OnGap: func(context.Context) { cache.Clear() }},
		func(_ context.Context, _ string, payload []byte) { cache.Delete(string(payload)) })
	if err != nil {
		log.Fatal(err)
	}
}
