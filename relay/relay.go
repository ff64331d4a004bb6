// Package relay copies committed events from the outbox in Postgres to Redis.
//
// Use this package to run a relay inside one of your own services. The command `tailpost relay` runs the same
// relay as a process of its own. You can run any number of relays for one database. One of them does the work, and
// the others stand by to take over.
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

// Config configures a [Relay]. DB and Redis are required. In every other field, the zero value means the default.
type Config struct {
	// DB is the database that has the outbox. The pool must allow at least two connections, and the relay uses up
	// to six at a time. If Postgres refuses some of them, the relay manages with those that it has. It leaves no
	// session settings on a connection.
	DB *pgxpool.Pool
	// Redis is the server that gets the events.
	Redis redis.UniversalClient
	// Retention is how long events are kept in Postgres, from where they can be sent again. An event is kept
	// longer if some group has not acknowledged it yet. Default: 24 hours.
	Retention time.Duration
	// Name identifies this relay in `tailpost status`. Default: $POD_NAME if it is set, and otherwise the host
	// name and process id.
	Name string
	// Logger receives the relay's log. Default: slog.Default().
	Logger *slog.Logger
	// Metrics is where the relay registers its tailpost_* metrics. Relays of several databases may share one
	// registry. Their counters are then added together, and their gauges get the label "database". Default: no
	// metrics are registered.
	Metrics prometheus.Registerer
	// ConsumerDBs lists the databases of consumers that do not use DB. The relay reads them to count dead letters
	// for its metrics.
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

// A Relay copies the events of one database's outbox to Redis.
type Relay struct {
	terms *term.Relay
	// subject is this relay's entry in the collector of gauges.
	subject *status.Subject
}

// New checks the configuration and returns a relay. It does not contact any server. Call [Relay.Run] to start the
// relay.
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

// Ready is for a readiness probe. It returns nil if the relay can reach both Postgres and Redis, and otherwise
// says what is wrong. A relay that is standing by is ready. So is a relay that cannot write one of its streams.
func (r *Relay) Ready() error { return r.terms.Ready() }

// Run relays events until ctx ends, and then returns nil. If Postgres or Redis goes down, Run waits for it to come
// back.
//
// Run returns an error only at the start, if Tailpost's schema is missing, is too old, or requires a newer version
// of this package.
func (r *Relay) Run(ctx context.Context) error {
	r.subject.Stopped.Store(false)
	defer r.subject.Stopped.Store(true)
	if err := r.terms.Run(ctx); err != nil {
		return fmt.Errorf("relay: %w", err)
	}
	return nil
}
