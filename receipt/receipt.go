// Package receipt lets a producer wait until consumers have applied an event. Use it when a request has to read
// the result of its own event, such as a checkout that reports whether the payment went through.
//
// Commit the event, and then call [Client.Wait] with its id. The client needs the producer's database and Redis.
// It needs no access to the consumers or their databases. It uses the same evidence as `tailpost trace`.
package receipt

import (
	"context"
	"errors"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/redis/go-redis/v9"

	"github.com/tailpost/tailpost/internal/fate/await"
	"github.com/tailpost/tailpost/internal/redisrun"
)

// Config names the servers that a [Client] reads. Both fields are required.
type Config struct {
	// DB is the database whose outbox holds the events. Its role needs only a producer's grants.
	DB *pgxpool.Pool
	// Redis is the server that the relay writes to. The client only reads from it.
	Redis redis.UniversalClient
}

// A Client waits for events to be applied.
//
// Create one Client for the whole program. Concurrent waits share their queries, so together they use one
// connection to each server at a time. A Client does nothing while nobody is waiting, so it does not have to be
// closed.
type Client struct {
	watcher *await.Watcher
}

// New returns a client. It does not contact any server.
func New(config Config) (*Client, error) {
	if config.DB == nil {
		return nil, errors.New("receipt: Config.DB is nil: give the pool of the database that has the outbox")
	}
	if config.Redis == nil {
		return nil, errors.New("receipt: Config.Redis is nil: give a client of the Redis that the relay writes to")
	}
	return &Client{watcher: await.NewWatcher(config.DB, redisrun.New(config.Redis))}, nil
}

// Wait waits until each of the groups has applied the event, and then returns nil. A group has applied an event
// when its handler's transaction has committed.
//
// If you name no group, Wait waits for all of the stream's groups, except those that are read by plain Redis
// clients. A plain client does not say whether it has applied an event. If you name such a group, Wait waits for
// its acknowledgement instead.
//
// Give ctx a deadline, because Wait keeps waiting through retries, a refill of the stream, a change of consumer
// and the outage of a server. It returns an [*Error] when ctx ends, or as soon as waiting longer cannot help. An
// error does not cancel the event, which may still be applied later.
func (c *Client) Wait(ctx context.Context, eventID string, groups ...string) error {
	return publicError(c.watcher.Event(ctx, eventID, await.Request{Groups: groups}))
}

// WaitForStream is like [Client.Wait], but waits for every event of the stream that was committed before the call.
//
// Events that were skipped or discarded count as done. A dead letter causes an error, however old it is.
func (c *Client) WaitForStream(ctx context.Context, stream string, groups ...string) error {
	return publicError(c.watcher.Stream(ctx, stream, await.Request{Groups: groups}))
}

// WaitForAll waits until every event in the database has been applied. It is meant for tests, and may never return
// while there is traffic.
//
// It is like [Client.WaitForStream] for every stream, but also waits for the events that are written in the
// meantime, such as those that handlers write. If a stream has no group, its events count as done once the relay
// has sent them. A delayed event is waited for only once it is due.
func (c *Client) WaitForAll(ctx context.Context) error {
	return publicError(c.watcher.All(ctx))
}
