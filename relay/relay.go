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
	"sync/atomic"
	"time"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/redis/go-redis/v9"

	"github.com/tailpost/tailpost/internal/ops/status"
	"github.com/tailpost/tailpost/internal/pg"
	"github.com/tailpost/tailpost/internal/pg/schema"
	"github.com/tailpost/tailpost/internal/redisrun"
	"github.com/tailpost/tailpost/internal/source/catalog"
	"github.com/tailpost/tailpost/internal/support/identity"
	"github.com/tailpost/tailpost/internal/support/pause"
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

// A Relay relays one database's outbox.
type Relay struct {
	db        *pgxpool.Pool
	redis     *redisrun.Runner
	retention time.Duration
	name      string
	timings   wire.Timings
	log       *slog.Logger
	metrics   *metrics
	subject   *status.Subject
	trouble   atomic.Pointer[error]
}

// New checks the configuration. It contacts no server.
func New(cfg Config) (*Relay, error) {
	switch {
	case cfg.DB == nil:
		return nil, errors.New("relay: Config.DB is nil: pass a pool for the outbox's database")
	case cfg.Redis == nil:
		return nil, errors.New("relay: Config.Redis is nil: pass a go-redis client")
	case cfg.DB.Config().MaxConns < 2:
		return nil, errors.New("relay: the pool has room for 1 connection: set pool_max_conns to 2 or more")
	case cfg.Retention < 0:
		return nil, fmt.Errorf("relay: the retention is %s: use a positive time", cfg.Retention)
	}
	if cfg.Timings == nil {
		cfg.Timings = new(wire.DefaultTimings())
	}
	r := &Relay{
		timings:   *cfg.Timings,
		db:        cfg.DB,
		redis:     redisrun.New(cfg.Redis),
		retention: cmp.Or(cfg.Retention, 24*time.Hour),
		name:      wire.MakeStorable(cmp.Or(cfg.Name, identity.Process()), wire.MaxName),
		log:       cmp.Or(cfg.Logger, slog.Default()),
	}
	r.setTrouble(errors.New("not started"))
	var err error
	if r.metrics, err = newMetrics(cfg.Metrics); err != nil {
		return nil, fmt.Errorf("relay: register metrics: %w", err)
	}
	r.subject = r.metrics.gauges.Watch(status.Servers{DB: r.db, Redis: r.redis, Consumers: cfg.ConsumerDBs})
	return r, nil
}

// Ready returns nil while the relay reaches both servers, whether it works or stands by. A held
// stream does not count against it.
func (r *Relay) Ready() error { return *r.trouble.Load() }

func (r *Relay) setTrouble(err error) { r.trouble.Store(&err) }

// Run relays until ctx ends, and then returns nil. It rides out outages of either server. It
// returns an error only if, when it starts, the schema is missing, too old, or needs a newer program.
func (r *Relay) Run(ctx context.Context) error {
	defer r.setTrouble(errors.New("stopped"))
	r.subject.Stopped.Store(false)
	defer r.subject.Stopped.Store(true)
	lease := catalog.Lease{DB: r.db, Holder: uuid.New(), Name: r.name, Duration: r.timings.RelayLease}
	outage := pause.Outage{Log: r.log, What: "relay"}
	var started, standing bool
	for wait := time.Duration(0); pause.For(ctx, wait); {
		taken, err := r.bid(ctx, lease)
		if schema.Unsuitable(err) && !started {
			return fmt.Errorf("relay: %w", err)
		}
		started = started || err == nil
		if taken {
			standing = false
			err = r.serve(ctx, lease, &outage)
		}

		switch {
		case ctx.Err() != nil:
		case errors.Is(err, catalog.ErrStale):
			wait = 0
		case err != nil && !errors.Is(err, errDeposed):
			r.setTrouble(err)
			wait = outage.Failed(err)
		default:
			r.setTrouble(nil)
			outage.Over()
			if !standing {
				r.log.Info("standing by: another relay is working")
			}
			standing, wait = true, r.timings.StandbyPoll
		}
	}
	return nil
}

// bid takes the lease if it is free, unless this relay could not do the work.
func (r *Relay) bid(ctx context.Context, lease catalog.Lease) (taken bool, err error) {
	bounded, cancel := context.WithTimeout(ctx, r.timings.PostgresSilence)
	defer cancel()
	if err := schema.Check(bounded, r.db); err != nil {
		return false, err
	}
	if err := pg.CheckPolicies(bounded, r.db); err != nil {
		return false, err
	}
	if err := r.redis.Ping(ctx); err != nil {
		return false, fmt.Errorf("reach Redis: %w", err)
	}
	return lease.Take(bounded)
}

// serve works for one term, and then leaves the lease to a standby that may do better.
func (r *Relay) serve(ctx context.Context, lease catalog.Lease, outage *pause.Outage) error {
	r.subject.Working.Store(true)
	defer r.subject.Working.Store(false)
	err := r.runTerm(ctx, lease, outage)
	if !errors.Is(err, catalog.ErrStale) || ctx.Err() != nil {
		parting, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Second)
		defer cancel()
		_ = lease.Release(parting) // failing that, it expires
	}
	return err
}
