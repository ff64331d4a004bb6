// Package consumerkit consumes a Redis stream so that each event is applied once, and each key's
// events in order, through retries, crashes and changes in the number of replicas.
//
// The event's id is recorded in the handler's own Postgres transaction, so a second delivery
// finds it and is skipped. An event that keeps failing holds up only its own key, and in the end
// becomes a dead letter.
package consumerkit

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/tailpost/tailpost/internal/inbox"
	"github.com/tailpost/tailpost/internal/pause"
	"github.com/tailpost/tailpost/internal/redisrun"
	"github.com/tailpost/tailpost/internal/schema"
)

// A Consumer is one replica of a group.
type Consumer struct {
	cfg       Config
	redis     *redisrun.Runner
	inbox     inbox.Inbox
	telemetry *telemetry
	batchSize int
	// apply handles those of the messages that are new, in one transaction, and counts them.
	apply func(ctx context.Context, batch []Message, letter string) (applied int, err error)

	// workers is shared by all shards. An event that has to run alone takes all of it.
	workers *semaphore.Weighted
	// waiters limits the connections that block in Redis. Further shards poll.
	waiters *semaphore.Weighted
	// queued counts the unfinished entries of all shards.
	queued atomic.Int64
	// cutOff means that this replica has long been unable to apply events.
	cutOff atomic.Bool
}

func newConsumer(cfg Config, hasHandler bool) (*Consumer, error) {
	if !hasHandler {
		return nil, errors.New("consumerkit: the handler is nil")
	}
	if err := cfg.check(); err != nil {
		return nil, fmt.Errorf("consumerkit: %w", err)
	}
	cfg = cfg.withDefaults()
	telemetry, err := newTelemetry(cfg)
	if err != nil {
		return nil, fmt.Errorf("consumerkit: register metrics: %w", err)
	}
	return &Consumer{
		cfg: cfg, redis: redisrun.New(cfg.Redis), telemetry: telemetry, batchSize: 1,
		workers: semaphore.NewWeighted(int64(cfg.Concurrency)), waiters: semaphore.NewWeighted(4),
	}, nil
}

func (c *Consumer) scope() inbox.Scope {
	return inbox.Scope{Stream: c.cfg.Stream, Group: c.cfg.Group, Timeout: c.cfg.HandlerTimeout, Remember: c.cfg.Remember}
}

// Run consumes until ctx ends. Then it lets running handlers finish, acknowledges their events,
// hands its shards over and returns nil. It rides out outages of either server. It returns an error
// only if, when it starts, the schema is missing or too old.
func (c *Consumer) Run(ctx context.Context) error {
	var chores sync.WaitGroup
	defer chores.Wait()
	if store, ok := c.inbox.(inbox.Postgres); ok {
		if err := c.awaitSchema(ctx); err != nil {
			return fmt.Errorf("consumerkit: %w", err)
		}
		chores.Go(func() { c.prune(ctx, store) })
	}
	c.shareShards(ctx)
	return nil
}

func (c *Consumer) awaitSchema(ctx context.Context) error {
	outage := c.outage("reach Postgres")
	for wait := time.Duration(0); pause.For(ctx, wait); {
		bounded, cancel := context.WithTimeout(ctx, 5*time.Second)
		err := schema.Check(bounded, c.cfg.DB)
		cancel()
		if err == nil || errors.Is(err, schema.ErrOutdated) {
			return err
		}
		if ctx.Err() == nil {
			wait = outage.Failed(err)
		}
	}
	return nil
}

func (c *Consumer) outage(what string) *pause.Outage {
	return &pause.Outage{Log: c.cfg.Logger, What: what}
}

// outlive returns a context that ends the given time after ctx does.
func outlive(ctx context.Context, grace time.Duration) (context.Context, context.CancelFunc) {
	longer, cancel := context.WithCancel(context.WithoutCancel(ctx))
	stop := context.AfterFunc(ctx, func() {
		pause.For(longer, grace)
		cancel()
	})
	return longer, func() { stop(); cancel() }
}
