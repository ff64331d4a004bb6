package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/redis/go-redis/v9"

	"github.com/tailpost/tailpost/internal/ops/action"
	"github.com/tailpost/tailpost/internal/ops/status"
	"github.com/tailpost/tailpost/internal/pg/schema"
	"github.com/tailpost/tailpost/internal/redisrun"
	"github.com/tailpost/tailpost/internal/support/connect"
)

func (c *call) database(ctx context.Context) (*pgxpool.Pool, error) {
	if c.String("database-url") == "" {
		return nil, errors.New("no database given: set TAILPOST_DATABASE_URL or --database-url, like postgres://user:password@localhost/shop")
	}
	return c.open(ctx, "TAILPOST_DATABASE_URL or --database-url", c.String("database-url"), c.String("database-password-file"))
}

func (c *call) open(ctx context.Context, flag, url, passwordFile string) (*pgxpool.Pool, error) {
	db, err := connect.Postgres(ctx, url, passwordFile)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", flag, err)
	}
	c.closers = append(c.closers, func() {
		// Saying goodbye to a server that has gone silent would hold up the exit.
		closed := make(chan struct{})
		go func() { db.Close(); close(closed) }()
		select {
		case <-closed:
		case <-time.After(time.Second):
		}
	})
	return db, nil
}

func (c *call) admin(ctx context.Context) (action.Admin, error) {
	db, err := c.database(ctx)
	if err != nil {
		return action.Admin{}, err
	}
	sourceURLs := c.otherURLs("source-database-url")
	sources, err := c.openAll(ctx, "TAILPOST_SOURCE_DATABASE_URL or --source-database-url", sourceURLs)
	if err != nil {
		return action.Admin{}, err
	}
	consumerURLs := slices.DeleteFunc(c.consumerURLs(), func(url string) bool { return slices.Contains(sourceURLs, url) })
	consumers, err := c.openAll(ctx, "TAILPOST_CONSUMER_DATABASE_URL or --consumer-database-url", consumerURLs)
	if err != nil {
		return action.Admin{}, err
	}
	client, err := c.redis()
	return action.Admin{Servers: status.Servers{DB: db, Redis: redisrun.New(client), Consumers: consumers, Sources: sources}}, err
}

func (c *call) openAll(ctx context.Context, flag string, urls []string) ([]*pgxpool.Pool, error) {
	var all []*pgxpool.Pool
	for _, url := range urls {
		db, err := c.open(ctx, flag, url, "")
		if err != nil {
			return nil, err
		}
		all = append(all, db)
	}
	return all, nil
}

// consumerURLs are those of the databases other than the outbox's.
func (c *call) consumerURLs() []string { return c.otherURLs("consumer-database-url") }

// otherURLs returns the URLs in a flag, but for the outbox's own.
func (c *call) otherURLs(flag string) []string {
	var all []string
	for _, value := range c.StringSlice(flag) {
		if strings.Contains(value, "://") {
			all = append(all, strings.Fields(value)...)
		} else if strings.TrimSpace(value) != "" {
			all = append(all, value) // host=… dbname=…
		}
	}
	return slices.DeleteFunc(all, func(url string) bool { return url == c.String("database-url") })
}

func (c *call) redis() (redis.UniversalClient, error) {
	if c.String("redis-url") == "" {
		return nil, errors.New("no Redis given: set TAILPOST_REDIS_URL or --redis-url, like redis://localhost:6379")
	}
	client, err := connect.Redis(c.String("redis-url"), connect.Files{
		CA: c.String("redis-ca-file"), Cert: c.String("redis-cert-file"), Key: c.String("redis-key-file"), Password: c.String("redis-password-file"),
	})
	if err != nil {
		return nil, fmt.Errorf("TAILPOST_REDIS_URL or --redis-url: %w", err)
	}
	c.closers = append(c.closers, func() { _ = client.Close() })
	return client, nil
}

func reachable(ctx context.Context, db *pgxpool.Pool) error {
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	err := schema.Check(ctx, db)
	// pgx lists each way that it tried, and a refusal of TLS would come before the cause.
	if refusal, ok := errors.AsType[*pgconn.PgError](err); ok && errors.As(err, new(*pgconn.ConnectError)) {
		return fmt.Errorf("connect to Postgres at %s: %w: check the server, and the URL in the flag or its TAILPOST_ variable", db.Config().ConnConfig.Host, refusal)
	}
	return err
}
