// Package consumerkit is Tailpost's consumer library. It reads events from a Redis stream and calls your handler
// for each one. Each event is applied once, and the events of each key are applied in order. This stays true
// through retries, crashes and changes in the number of replicas.
//
// Create a consumer with [New], and then call [Consumer.Run]. The consumer records each event's id in the same
// Postgres transaction as the handler's writes. If the event is delivered again, the consumer finds the id and
// skips the event.
//
// If the handler fails, the event is retried. Only the later events with the same key wait for it. An event that
// keeps failing becomes a dead letter: it is set aside, and its key waits until an operator retries or discards
// it.
//
// # Choosing a constructor
//
//   - [New] and [NewSQL] are for a handler that writes to Postgres.
//   - [NewBatch] is for a handler that writes many events at once.
//   - [NewTwoStep] and [NewTwoStepSQL] are for a handler that calls an outside service.
//   - [NewRedisOnly] is for a service that has no Postgres database.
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

// A Consumer reads events for one consumer group, and calls a handler for each. You can run several consumers of
// the same group, which are called its replicas.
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

// Run consumes events until ctx ends. If Postgres or Redis goes down, Run waits for it to come back.
//
// When ctx ends, Run gives the running handlers Config.ShutdownTimeout to finish. It then acknowledges their
// events, hands its shards over to the other replicas, and returns nil.
//
// Run returns an error only at the start, if Tailpost's schema is missing, is too old, or requires a newer version
// of this package.
func (c *Consumer) Run(ctx context.Context) error {
	if err := c.inner().Run(ctx); err != nil {
		return fmt.Errorf("consumerkit: %w", err)
	}
	return nil
}

// Ready is for a readiness probe. It returns nil if the consumer is able to work, and otherwise says why it is
// not. A consumer is still ready while it stands by, is paused, or waits for a service that its handler needs.
// Ready does not contact any server.
func (c *Consumer) Ready() error {
	if err := c.inner().Ready(); err != nil {
		return fmt.Errorf("consumerkit: the consumer is not ready: %w", err)
	}
	return nil
}
