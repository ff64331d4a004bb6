package relay_test

import (
	"context"
	"fmt"
	"log"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/redis/go-redis/v9"

	"github.com/tailpost/tailpost/relay"
)

// The examples assume that your service already has these.
var (
	ctx = context.Background()
	db  *pgxpool.Pool
	rdb redis.UniversalClient
)

func Example() {
	r, err := relay.New(relay.Config{DB: db, Redis: rdb})
	if err != nil {
		log.Fatal(err)
	}
	if err := r.Run(ctx); err != nil {
		log.Fatal(err)
	}
}

func ExampleNew_incomplete() {
	_, err := relay.New(relay.Config{})
	fmt.Println(err)
	// Output: relay: Config.DB is nil: pass a pool for the outbox's database
}

func ExampleSetStream() {
	err := relay.SetStream(ctx, db, "orders", relay.StreamSettings{Shards: 8, Keep: 10 * time.Minute})
	if err != nil {
		log.Fatal(err)
	}
}
