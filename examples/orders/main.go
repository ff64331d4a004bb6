// Orders is a service that takes orders over HTTP, and announces each in the transaction that
// stores it. It embeds the relay, so there is nothing else to deploy.
//
//	curl -d '{"customer": "ada", "cents": 1200}' localhost:8080/orders
package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"log/slog"
	"net/http"
	"os"
	"os/signal"
	"strconv"
	"syscall"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/redis/go-redis/v9"
	"golang.org/x/sync/errgroup"

	"github.com/tailpost/tailpost/migrations"
	"github.com/tailpost/tailpost/outbox"
	"github.com/tailpost/tailpost/relay"
)

const schema = `CREATE TABLE IF NOT EXISTS orders (id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY, customer text NOT NULL, cents int NOT NULL)`

type order struct {
	ID       int64  `json:"id"`
	Customer string `json:"customer"`
	Cents    int32  `json:"cents"`
}

// place stores the order and its event: both, or neither.
func place(ctx context.Context, db *pgxpool.Pool, o *order) error {
	return pgx.BeginFunc(ctx, db, func(tx pgx.Tx) error {
		err := tx.QueryRow(ctx, `INSERT INTO orders (customer, cents) VALUES ($1, $2) RETURNING id`, o.Customer, o.Cents).Scan(&o.ID)
		if err != nil {
			return err
		}
		event, err := outbox.JSON("orders", strconv.FormatInt(o.ID, 10), "order.created", o)
		if err != nil {
			return err
		}
		return outbox.Write(ctx, tx, event)
	})
}

func routes(db *pgxpool.Pool) http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("POST /orders", func(w http.ResponseWriter, r *http.Request) {
		var o order
		if json.NewDecoder(http.MaxBytesReader(w, r.Body, 1<<20)).Decode(&o) != nil || o.Customer == "" || o.Cents <= 0 {
			http.Error(w, `send an order like {"customer": "ada", "cents": 1200}`, http.StatusBadRequest)
			return
		}
		if err := place(r.Context(), db, &o); err != nil {
			slog.Error("place an order", "error", err)
			http.Error(w, "the order was not confirmed", http.StatusInternalServerError)
			return
		}
		w.WriteHeader(http.StatusCreated)
		_ = json.NewEncoder(w).Encode(o) // the order stands, whether or not the client hears of it
	})
	return mux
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
	r, err := relay.New(relay.Config{DB: db, Redis: rdb})
	if err != nil {
		return err
	}

	server := &http.Server{Addr: cmp.Or(os.Getenv("LISTEN"), "127.0.0.1:8080"), Handler: routes(db), ReadHeaderTimeout: 5 * time.Second}
	g, ctx := errgroup.WithContext(ctx)
	g.Go(func() error { return r.Run(ctx) })
	g.Go(server.ListenAndServe)
	g.Go(func() error {
		<-ctx.Done()
		return server.Shutdown(context.WithoutCancel(ctx))
	})
	return g.Wait()
}

func main() {
	if err := run(); !errors.Is(err, http.ErrServerClosed) {
		slog.Error("orders stopped", "error", err)
		os.Exit(1)
	}
}
