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

// The open functions make clients, which connect when they are first used. The call closes them when it ends.

// openAdmin opens every server that the flags name.
func (c *call) openAdmin(ctx context.Context) (action.Admin, error) {
	db, err := c.openDatabase(ctx)
	if err != nil {
		return action.Admin{}, err
	}
	servers, err := c.openOtherServers(ctx)
	servers.DB = db
	return action.Admin{Servers: servers}, err
}

// openOtherServers opens all but the outbox's database.
func (c *call) openOtherServers(ctx context.Context) (status.Servers, error) {
	sourceURLs := c.otherURLs("source-database-url")
	sources, err := c.openPools(ctx, "TAILPOST_SOURCE_DATABASE_URL or --source-database-url", sourceURLs)
	if err != nil {
		return status.Servers{}, err
	}
	// A source counts as a consumers' database anyway, so it is not opened twice.
	isSource := func(url string) bool { return slices.Contains(sourceURLs, url) }
	consumerURLs := slices.DeleteFunc(c.otherURLs("consumer-database-url"), isSource)
	consumers, err := c.openPools(ctx, "TAILPOST_CONSUMER_DATABASE_URL or --consumer-database-url", consumerURLs)
	if err != nil {
		return status.Servers{}, err
	}
	client, err := c.openRedis()
	if err != nil {
		return status.Servers{}, err
	}
	return status.Servers{Redis: redisrun.New(client), Consumers: consumers, Sources: sources}, nil
}

// openDatabase opens the outbox's database.
func (c *call) openDatabase(ctx context.Context) (*pgxpool.Pool, error) {
	if c.usesFile() {
		f, picked, err := c.pickedDatabase()
		if err != nil {
			return nil, err
		}
		return c.openPool(ctx, "database "+picked.Name, picked.URL, f.PasswordFile)
	}
	url := c.String("database-url")
	if url == "" {
		return nil, errors.New("no database given: set TAILPOST_DATABASE_URL or --database-url, " +
			"like postgres://user:password@localhost/shop")
	}
	return c.openPool(ctx, "TAILPOST_DATABASE_URL or --database-url", url, c.String("database-password-file"))
}

// openCheckedDatabase is openDatabase followed by checkDatabase.
func (c *call) openCheckedDatabase(ctx context.Context) (*pgxpool.Pool, error) {
	db, err := c.openDatabase(ctx)
	if err != nil {
		return nil, err
	}
	if err := checkDatabase(ctx, db); err != nil {
		return nil, err
	}
	return db, nil
}

// openPool names the setting in its error, because the URL may have a password.
func (c *call) openPool(ctx context.Context, setting, url, passwordFile string) (*pgxpool.Pool, error) {
	db, err := connect.Postgres(ctx, url, passwordFile)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", setting, err)
	}
	c.closers = append(c.closers, func() { connect.Close(db) })
	return db, nil
}

// openPools opens the databases of consumers or other sources. The password file serves those that have no password.
func (c *call) openPools(ctx context.Context, setting string, urls []string) ([]*pgxpool.Pool, error) {
	var pools []*pgxpool.Pool
	for _, url := range urls {
		passwordFile := c.String("database-password-file")
		if connect.HasPassword(url) {
			passwordFile = ""
		}
		db, err := c.openPool(ctx, setting, url, passwordFile)
		if err != nil {
			return nil, err
		}
		pools = append(pools, db)
	}
	return pools, nil
}

// otherURLs returns the databases that a repeatable flag names, except the outbox's own.
func (c *call) otherURLs(flag string) []string {
	var urls []string
	for _, value := range c.StringSlice(flag) {
		if strings.Contains(value, "://") {
			// A variable cannot be repeated, so it separates URLs by spaces.
			urls = append(urls, strings.Fields(value)...)
		} else if strings.TrimSpace(value) != "" {
			// This is the form "host=… dbname=…", in which spaces separate the parts of one database.
			urls = append(urls, value)
		}
	}
	return slices.DeleteFunc(urls, func(url string) bool { return url == c.String("database-url") })
}

func (c *call) openRedis() (redis.UniversalClient, error) {
	url := c.String("redis-url")
	if url == "" {
		return nil, errors.New("no Redis given: set TAILPOST_REDIS_URL or --redis-url, like redis://localhost:6379")
	}
	client, err := connect.Redis(url, connect.Files{
		CA:       c.String("redis-ca-file"),
		Cert:     c.String("redis-cert-file"),
		Key:      c.String("redis-key-file"),
		Password: c.String("redis-password-file"),
	})
	if err != nil {
		return nil, fmt.Errorf("TAILPOST_REDIS_URL or --redis-url: %w", err)
	}
	c.closers = append(c.closers, func() { _ = client.Close() })
	return client, nil
}

// checkDatabase fails unless the database answers within ten seconds, and its schema suits this program.
func checkDatabase(ctx context.Context, db *pgxpool.Pool) error {
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	err := schema.Check(ctx, db)

	// pgx lists each way in which it tried to connect, so a refusal of TLS would come before the real cause.
	// If the server gave a reason, only that is shown.
	_, failedToConnect := errors.AsType[*pgconn.ConnectError](err)
	refusal, wasRefused := errors.AsType[*pgconn.PgError](err)
	if failedToConnect && wasRefused {
		return fmt.Errorf("connect to Postgres at %s: %w: check the server, and the URL in the flag or its "+
			"TAILPOST_ variable", db.Config().ConnConfig.Host, refusal)
	}
	return err
}
