// This consumer is built inside a checkout of the release, for the compatibility tests. It fails
// events of type "flaky" for an hour, and makes dead letters of those of type "bad".
package main

import (
	"context"
	"errors"
	"flag"
	"log"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/tailpost/tailpost/consumerkit"
	"github.com/tailpost/tailpost/internal/connect"
)

var (
	group     = flag.String("group", "billing", "")
	namespace = flag.String("namespace", "", "")
	holdKey   = flag.Bool("hold-key", false, "")
	worker    = flag.String("worker", "released", "what its effects have as their worker")
)

func main() {
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	defer stop()
	db, err := pgxpool.New(ctx, os.Getenv("TAILPOST_DATABASE_URL"))
	check(err)
	client, err := connect.Redis(os.Getenv("TAILPOST_REDIS_URL"), connect.Files{})
	check(err)
	consumer, err := consumerkit.New(consumerkit.Config{
		DB: db, Redis: client, Stream: "orders", Group: *group, Name: "released", Namespace: *namespace, HoldKey: *holdKey,
	}, handle)
	check(err)
	check(consumer.Run(ctx))
}

func handle(ctx context.Context, tx pgx.Tx, m consumerkit.Message) error {
	switch m.Type {
	case "flaky":
		return consumerkit.RetryAfter(time.Hour, errors.New("not yet"))
	case "bad":
		return consumerkit.Permanent(errors.New("no such customer"))
	}
	_, err := tx.Exec(ctx, `INSERT INTO effects (event_id, key, attempt, worker) VALUES ($1, $2, $3, $4)`, m.ID, m.Key, m.Attempt, *worker)
	return err
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
