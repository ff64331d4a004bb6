// Package relay moves committed events from the outbox to Redis.
//
// Run any number of relays for one database, in services or as `tailpost relay`. One works and
// the others stand by.
package relay

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/redis/go-redis/v9"

	"github.com/tailpost/tailpost/internal/ops/places"
	"github.com/tailpost/tailpost/internal/ops/status"
	"github.com/tailpost/tailpost/internal/redisrun"
	"github.com/tailpost/tailpost/internal/source/term"
	"github.com/tailpost/tailpost/internal/support/identity"
	"github.com/tailpost/tailpost/internal/support/metric"
	"github.com/tailpost/tailpost/internal/wire"
)

// Config configures a Relay. DB and Redis are required; elsewhere zero means the default.
type Config struct {
	// DB is the database whose outbox to relay. The relay uses up to six connections at a time,
	// needs room for two, and leaves no settings on them. If Postgres allows fewer than the pool
	// does, the relay shares those that it has.
	DB    *pgxpool.Pool
	Redis redis.UniversalClient
	// Retention is how long an event stays in Postgres at least. One that a group has yet to
	// acknowledge stays however old it is. Default: 24 hours.
	Retention time.Duration
	// Name is what `tailpost status` calls this relay. Default: $POD_NAME, or host and process id.
	Name string
	// Logger defaults to slog.Default().
	Logger *slog.Logger
	// Metrics receives the tailpost_* metrics. If relays of several databases share it, their counters
	// are summed and their gauges get the label "database". Default: none are registered.
	Metrics prometheus.Registerer
	// ConsumerDBs are other databases in which consumers keep dead letters, for the metrics to count.
	ConsumerDBs []*pgxpool.Pool
	// Timings shortens the timers in Tailpost's own tests. Leave it nil.
	Timings *wire.Timings
}

const defaultRetention = 24 * time.Hour

func (c Config) validate() error {
	switch {
	case c.DB == nil:
		return errors.New("relay: Config.DB is nil: pass a pool for the outbox's database")
	case c.Redis == nil:
		return errors.New("relay: Config.Redis is nil: pass a go-redis client")
	case c.DB.Config().MaxConns < 2:
		return errors.New("relay: the pool has room for 1 connection: set pool_max_conns to 2 or more")
	case c.Retention < 0:
		return fmt.Errorf("relay: the retention is %s: use a positive time", c.Retention)
	}
	return nil
}

// A Relay relays one database's outbox.
type Relay struct {
	terms *term.Relay
	// subject is this relay's entry in the collector of gauges.
	subject *status.Subject
}

// New checks the configuration. It contacts no server.
func New(cfg Config) (*Relay, error) {
	if err := cfg.validate(); err != nil {
		return nil, err
	}
	timings := wire.DefaultTimings()
	if cfg.Timings != nil {
		timings = *cfg.Timings
	}
	logger := cmp.Or(cfg.Logger, slog.Default())
	runner := redisrun.New(cfg.Redis)

	metrics := &metric.Set{Registerer: cfg.Metrics}
	gauges := metric.Add(metrics, status.NewCollector())
	counters := term.NewMetrics(metrics)
	if metrics.Err != nil {
		return nil, fmt.Errorf("relay: register metrics: %w", metrics.Err)
	}
	subject := gauges.Watch(status.Servers{DB: cfg.DB, Redis: runner, Consumers: cfg.ConsumerDBs})

	recorder := places.Recorder{DB: cfg.DB, Log: logger, Timings: timings}
	terms := term.New(term.Config{
		DB:        cfg.DB,
		Redis:     runner,
		Retention: cmp.Or(cfg.Retention, defaultRetention),
		Name:      wire.MakeStorable(cmp.Or(cfg.Name, identity.Process()), wire.MaxName),
		Log:       logger,
		Timings:   timings,
		Metrics:   counters,
		Working:   &subject.Working,
		Chore:     recorder.Run,
	})
	return &Relay{terms: terms, subject: subject}, nil
}

// Ready returns nil while the relay reaches both servers, whether it works or stands by. A held
// stream does not count against it.
func (r *Relay) Ready() error { return r.terms.Ready() }

// Run relays until ctx ends, and then returns nil. It rides out outages of either server. It
// returns an error only if, when it starts, the schema is missing, too old, or needs a newer program.
func (r *Relay) Run(ctx context.Context) error {
	r.subject.Stopped.Store(false)
	defer r.subject.Stopped.Store(true)
	if err := r.terms.Run(ctx); err != nil {
		return fmt.Errorf("relay: %w", err)
	}
	return nil
}
