// App is the user's side of a comparison between two versions of Tailpost. It uses only the public API, so that
// scripts/bench-against can build it with either. It prints the rate that it has reached.
package main

import (
	"context"
	"flag"
	"fmt"
	"log"
	"log/slog"
	"os"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/redis/go-redis/v9"

	"github.com/tailpost/tailpost/consumerkit"
	"github.com/tailpost/tailpost/migrations"
	"github.com/tailpost/tailpost/outbox"
)

const (
	insertOne = `INSERT INTO orders (customer, cents) VALUES ($1, 100)`
	insertAll = `INSERT INTO orders (customer, cents) SELECT unnest($1::text[]), 100`
)

var (
	events      = flag.Int64("events", 0, "how many events to write or consume")
	eventsPerTx = flag.Int("events-per-tx", 0, "the consumer's EventsPerTx")
	keys        = flag.Int64("keys", 1, "how many keys the written events have")
)

func main() {
	flag.Parse()
	ctx := context.Background()
	db, err := pgxpool.New(ctx, os.Getenv("TAILPOST_DATABASE_URL")+"&pool_max_conns=20")
	check(err)

	switch flag.Arg(0) {
	case "migrate":
		check(migrations.Up(ctx, db))
	case "write":
		printRate(write(ctx, db))
	case "consume":
		printRate(consume(ctx, db, false))
	case "consume-batches":
		printRate(consume(ctx, db, true))
	default:
		log.Fatalf("there is no job %q: use migrate, write, consume or consume-batches", flag.Arg(0))
	}
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func printRate(took time.Duration) { fmt.Print(float64(*events) / took.Seconds()) }

// write has 16 writers commit an order and an event in each transaction.
func write(ctx context.Context, db *pgxpool.Pool) time.Duration {
	payload := []byte(strings.Repeat("x", 256))
	var begun atomic.Int64
	var writers sync.WaitGroup
	began := time.Now()
	for range 16 {
		writers.Go(func() {
			for n := begun.Add(1); n <= *events; n = begun.Add(1) {
				event := outbox.Event{Stream: "s0", Key: strconv.FormatInt(n%*keys, 10), Type: "order.created", Payload: payload}
				check(pgx.BeginFunc(ctx, db, func(tx pgx.Tx) error {
					if _, err := tx.Exec(ctx, insertOne, "ada"); err != nil {
						return err
					}
					return outbox.Write(ctx, tx, event)
				}))
			}
		})
	}
	writers.Wait()
	return time.Since(began)
}

// consume returns how long it took until the handler had inserted a row for each event.
func consume(ctx context.Context, db *pgxpool.Pool, inBatches bool) (took time.Duration) {
	options, err := redis.ParseURL(os.Getenv("TAILPOST_REDIS_URL"))
	check(err)
	cfg := consumerkit.Config{
		DB: db, Redis: redis.NewClient(options), Stream: "s0", Group: "billing",
		EventsPerTx: *eventsPerTx, Logger: slog.New(slog.DiscardHandler),
	}
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	var handled atomic.Int64
	began := time.Now()
	count := func(n int) {
		if handled.Add(int64(n)) == *events {
			took = time.Since(began)
			stop()
		}
	}

	var consumer *consumerkit.Consumer
	if inBatches {
		cfg.Concurrency = 2
		consumer, err = consumerkit.NewBatch(cfg, func(ctx context.Context, tx pgx.Tx, batch []consumerkit.Message) error {
			defer count(len(batch))
			ids := make([]string, len(batch))
			for i, m := range batch {
				ids[i] = m.ID
			}
			_, err := tx.Exec(ctx, insertAll, ids)
			return err
		})
	} else {
		consumer, err = consumerkit.New(cfg, func(ctx context.Context, tx pgx.Tx, m consumerkit.Message) error {
			defer count(1)
			_, err := tx.Exec(ctx, insertOne, m.ID)
			return err
		})
	}
	check(err)
	check(consumer.Run(ctx))
	return took
}
