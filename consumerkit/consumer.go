// Package consumerkit consumes a Redis stream so that each event is applied once, and each key's
// events in order, through retries, crashes and changes in the number of replicas.
//
// The event's id is recorded in the handler's own Postgres transaction, so a second delivery
// finds it and is skipped. An event that keeps failing holds up only its own key. In the end it
// becomes a dead letter, and the key waits until an operator retries or discards it.
package consumerkit

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/tailpost/tailpost/internal/consumer/execute"
	"github.com/tailpost/tailpost/internal/consumer/replica"
	"github.com/tailpost/tailpost/internal/redisrun"
	"github.com/tailpost/tailpost/internal/wire"
)

// A Consumer is one replica of a group.
type Consumer replica.Handle

func (c *Consumer) inner() *replica.Replica { return (*replica.Handle)(c).Replica() }

// A shape is what a constructor adds to the Config.
type shape struct {
	execute.Handler
	// given is false if the user's handler is nil.
	given bool
	// sql means that the handler takes an *sql.Tx.
	sql bool
	// redisOnly means that the consumer has no database.
	redisOnly bool
}

func (s shape) check(cfg Config) error {
	switch {
	case s.redisOnly && cfg.DB != nil:
		return errors.New("NewRedisOnly uses no database: leave Config.DB nil, or use New")
	case s.redisOnly && !cfg.SkipDeadLetters && !cfg.Unordered:
		return errors.New("NewRedisOnly has no database in which a key's events could wait behind its dead letter: " +
			"set SkipDeadLetters or Unordered to let them go ahead, or use NewTwoStep to keep their order")
	case !s.redisOnly && cfg.DB == nil:
		return errors.New("Config.DB is nil: pass the consumer's pool, or use NewRedisOnly")
	case cfg.EventsPerTx > 1 && s.One == nil:
		return errors.New("EventsPerTx is for New and NewSQL: unset it; NewBatch has BatchSize")
	case len(cfg.Propagate) > 0 && s.Batch != nil:
		return errors.New("a batch has no one event whose headers Propagate could hand on: " +
			"unset it and give each event its Headers, or use New with EventsPerTx")
	case !s.given:
		return errors.New("the handler is nil")
	}
	return cfg.check()
}

func newConsumer(cfg Config, s shape) (*Consumer, error) {
	if err := s.check(cfg); err != nil {
		return nil, fmt.Errorf("consumerkit: %w", err)
	}
	if s.First != nil && !s.redisOnly && cfg.Concurrency == 0 {
		cfg.Concurrency = 16 // a first step holds no connection, so the size of the pool is no limit
	}
	hasDefaultLog := cfg.Logger == nil
	cfg = cfg.withDefaults()
	s.Propagate = slices.Clone(cfg.Propagate)
	r := &replica.Replica{
		Timings:               *cfg.Timings,
		Group:                 cfg.Group,
		Name:                  cfg.Name,
		Redis:                 redisrun.New(cfg.Redis),
		DB:                    cfg.DB,
		Namespace:             namespaceOf(cfg.Namespace),
		UseDatabasesNamespace: cfg.Namespace == "" && cfg.DB != nil,
		SQL:                   s.sql,
		Handler:               s.Handler,
		Log:                   cfg.Logger.With("stream", strings.Join(cfg.streams(), ","), "group", cfg.Group),
		HasDefaultLog:         hasDefaultLog,
		Workers:               cfg.Concurrency,
		Batch:                 max(cfg.EventsPerTx, 1),
		MaxAttempts:           cfg.MaxAttempts,
		Backoff:               cfg.backoff,
		Rate:                  cfg.RateLimit,
		SkipDeadLetters:       cfg.SkipDeadLetters,
		HandlerTimeout:        cfg.HandlerTimeout,
		ShutdownTimeout:       cfg.ShutdownTimeout,
		Remember:              cfg.Remember,
	}
	if s.Batch != nil {
		r.Batch = cfg.BatchSize
	}
	if cfg.Unordered {
		r.ClaimAfter = cfg.ClaimTimeout
	}
	if cfg.Decode != nil {
		r.Foreign = func(fields map[string]string) (wire.Event, error) {
			m, err := cfg.Decode(fields)
			return m.event(), err
		}
	}
	for _, stream := range cfg.streams() {
		telemetry, err := execute.NewTelemetry(stream, cfg.Group, cfg.Logger, cfg.Metrics, cfg.TracerProvider)
		if err != nil {
			return nil, fmt.Errorf("consumerkit: register metrics: %w", err)
		}
		r.Streams = append(r.Streams, replica.Stream{Name: stream, Telemetry: telemetry})
	}
	return (*Consumer)(replica.NewHandle(r)), nil
}

// Run consumes until ctx ends. Then it gives running handlers ShutdownTimeout to finish, acknowledges
// their events, hands its shards over and returns nil. It rides out outages of either server. It
// returns an error only if, when it starts, the schema is missing, too old, or needs a newer program.
func (c *Consumer) Run(ctx context.Context) error {
	if err := c.inner().Run(ctx); err != nil {
		return fmt.Errorf("consumerkit: %w", err)
	}
	return nil
}

// Ready is for a readiness probe: it says why the consumer cannot work, if it cannot. One that is
// a standby, is paused or waits out an outage is ready. It contacts no server.
func (c *Consumer) Ready() error {
	if err := c.inner().Ready(); err != nil {
		return fmt.Errorf("consumerkit: the consumer is not ready: %w", err)
	}
	return nil
}
