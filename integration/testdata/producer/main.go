// This producer is built inside a checkout of each release, for the compatibility tests. It writes
// events until it is stopped, notes each in the table "produced", and exits at its first error.
package main

import (
	"context"
	"log"
	"os"
	"os/signal"
	"strconv"
	"syscall"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/tailpost/tailpost/outbox"
)

func main() {
	running, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	defer stop()
	ctx := context.Background()
	db, err := pgxpool.New(ctx, os.Getenv("TAILPOST_DATABASE_URL"))
	if err != nil {
		log.Fatal(err)
	}
	for n := 0; running.Err() == nil; n++ {
		event := outbox.Event{ID: "p" + strconv.Itoa(n), Stream: "orders", Key: strconv.Itoa(n % 16), Payload: []byte("{}")}
		err := pgx.BeginFunc(ctx, db, func(tx pgx.Tx) error {
			if _, err := tx.Exec(ctx, `INSERT INTO produced VALUES ($1, $2, $3)`, n, event.ID, event.Key); err != nil {
				return err
			}
			return outbox.Write(ctx, tx, event)
		})
		if err != nil {
			log.Fatal(err)
		}
		time.Sleep(5 * time.Millisecond)
	}
}
