// Shop runs the services of package shop, a relay and a fake bank. It needs TAILPOST_DATABASE_URL
// and TAILPOST_REDIS_URL.
//
//	curl -d '{"customer": "ada", "cents": 1200}' localhost:8080/orders
package main

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"net/http"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/redis/go-redis/v9"
	"golang.org/x/sync/errgroup"

	"github.com/tailpost/tailpost/consumerkit"
	"github.com/tailpost/tailpost/examples/shop"
	"github.com/tailpost/tailpost/migrations"
	"github.com/tailpost/tailpost/receipt"
	"github.com/tailpost/tailpost/relay"
)

func routes(checkout shop.Checkout, consumers []*consumerkit.Consumer) http.Handler {
	mux := http.NewServeMux()
	mux.Handle("POST /bank", &shop.FakeBank{})
	mux.HandleFunc("GET /readyz", func(w http.ResponseWriter, _ *http.Request) {
		for _, c := range consumers {
			if err := c.Ready(); err != nil {
				http.Error(w, err.Error(), http.StatusServiceUnavailable)
				return
			}
		}
	})
	mux.Handle("POST /orders", checkout)
	return mux
}

func run(ctx context.Context) error {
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
	if _, err := db.Exec(ctx, shop.Schema); err != nil {
		return err
	}
	r, err := relay.New(relay.Config{DB: db, Redis: rdb})
	if err != nil {
		return err
	}
	listen := cmp.Or(os.Getenv("LISTEN"), "127.0.0.1:8080")
	consumers, err := shop.Consumers(consumerkit.Config{DB: db, Redis: rdb}, shop.Bank("http://"+listen+"/bank"))
	if err != nil {
		return err
	}

	receipts, err := receipt.New(receipt.Config{DB: db, Redis: rdb})
	if err != nil {
		return err
	}
	checkout := shop.Checkout{DB: db, Receipts: receipts}

	server := &http.Server{Addr: listen, Handler: routes(checkout, consumers), ReadHeaderTimeout: 5 * time.Second}
	g, ctx := errgroup.WithContext(ctx)
	g.Go(func() error { return r.Run(ctx) })
	for _, c := range consumers {
		g.Go(func() error { return c.Run(ctx) })
	}
	g.Go(server.ListenAndServe)
	g.Go(func() error {
		<-ctx.Done()
		return server.Shutdown(context.WithoutCancel(ctx))
	})
	return g.Wait()
}

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx)
	if stop(); !errors.Is(err, http.ErrServerClosed) {
		slog.Error("the shop stopped", "error", err)
		os.Exit(1)
	}
}
