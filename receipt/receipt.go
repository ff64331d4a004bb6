// Package receipt waits until an event has been applied, so that a request can read what it caused.
//
// Commit the event, and then call [Client.Wait] with its id. The client needs the producer's database and Redis, and
// nothing of the consumers'. It sees what `tailpost trace` does.
package receipt

import (
	"context"
	"errors"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/redis/go-redis/v9"

	"github.com/tailpost/tailpost/internal/fate/await"
	"github.com/tailpost/tailpost/internal/redisrun"
)

// Config says which servers to ask.
type Config struct {
	// DB is the database whose outbox has the events. A producer's grants are enough.
	DB *pgxpool.Pool
	// Redis is the one that the relay writes to. It is only read.
	Redis redis.UniversalClient
}

// A Client waits for events. Make one for the whole program: calls of Wait share their look-ups, so any number of them
// use one connection to each server at a time. Nothing runs while nobody waits, so it needs no closing.
type Client struct {
	watcher *await.Watcher
}

// New returns a client. It calls no server.
func New(config Config) (*Client, error) {
	if config.DB == nil {
		return nil, errors.New("receipt: Config.DB is nil: give the pool of the database that has the outbox")
	}
	if config.Redis == nil {
		return nil, errors.New("receipt: Config.Redis is nil: give a client of the Redis that the relay writes to")
	}
	return &Client{watcher: await.NewWatcher(config.DB, redisrun.New(config.Redis))}, nil
}

// Wait returns nil once each of the groups has applied the event: its handler's transaction has committed. Without
// groups, it waits for all that the stream has, but for those of plain Redis clients. If such a group is named, Wait
// goes by its acknowledgement.
//
// It returns an [*Error] as soon as waiting cannot help, or when ctx ends. It waits through retries, a refill, a
// change of owner and a server's outage, so give ctx a deadline. The event goes on its way whatever Wait returns.
func (c *Client) Wait(ctx context.Context, eventID string, groups ...string) error {
	return publicError(c.watcher.Event(ctx, eventID, await.Request{Groups: groups}))
}

// WaitForStream is Wait for all the stream's events that had committed when it was called. An event that was skipped
// or discarded does not fail it, but a dead letter of any age does.
func (c *Client) WaitForStream(ctx context.Context, stream string, groups ...string) error {
	return publicError(c.watcher.Stream(ctx, stream, await.Request{Groups: groups}))
}

// WaitForAll waits until the database has nothing left to do. It is WaitForStream for every stream, and also waits for
// the events that are written meanwhile, as by handlers. So it is meant for tests, and may never return under traffic.
// A stream that has no group is done once its events have been sent, and a delayed event counts once it is due.
func (c *Client) WaitForAll(ctx context.Context) error {
	return publicError(c.watcher.All(ctx))
}
