// Package term is the relay's loop. A term is one spell of work, from taking the lease to giving it up.
//
// The decisions are made in package lane. This package holds the lease, polls the outbox, makes the calls that lane
// asks for, and runs the chores that need no decision.
package term

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/tailpost/tailpost/internal/pg"
	"github.com/tailpost/tailpost/internal/pg/schema"
	"github.com/tailpost/tailpost/internal/redisrun"
	"github.com/tailpost/tailpost/internal/source/catalog"
	"github.com/tailpost/tailpost/internal/support/pause"
	"github.com/tailpost/tailpost/internal/wire"
)

// Config configures a Relay. Every field but MayDoze is required.
type Config struct {
	DB    *pgxpool.Pool
	Redis *redisrun.Runner
	// Retention is how long an event stays in Postgres at least.
	Retention time.Duration
	// Name is what the lease calls this relay.
	Name    string
	Log     *slog.Logger
	Timings wire.Timings
	Metrics *Metrics
	// Working is set for as long as a term lasts.
	Working *atomic.Bool
	// Chore runs beside each term, until its context ends. It is given Redis in the database's namespace, and
	// the way to wait between its rounds.
	Chore func(context.Context, *redisrun.Runner, pause.Rest)
	// MayDoze lets the relay slow down while its database is idle. Timings.RelayLease must then be DozingLease.
	MayDoze bool
}

// A Relay works for one term after another, and stands by while another relay has the lease.
type Relay struct {
	Config
	dozer *dozer
	// trouble points to the reason why the relay is not ready, or to nil.
	trouble atomic.Pointer[error]
}

// partingTime bounds each of the two calls with which a term ends: its last save, and the release of the lease.
const partingTime = time.Second

var errDeposed = errors.New("another relay took the lease")

// New returns a relay that has yet to run.
func New(cfg Config) *Relay {
	r := &Relay{Config: cfg, dozer: newDozer(cfg.MayDoze)}
	r.setTrouble(errors.New("not started"))
	return r
}

// Ready returns nil while the relay reaches both servers, whether it works or stands by.
func (r *Relay) Ready() error { return *r.trouble.Load() }

// IsIdle reports whether the relay knows of no recent work. It is always false without MayDoze.
func (r *Relay) IsIdle() bool { return r.dozer.isDozing() }

func (r *Relay) setTrouble(err error) { r.trouble.Store(&err) }

// Run relays until ctx ends. It returns an error only if the schema does not suit this program from the start.
func (r *Relay) Run(ctx context.Context) error {
	defer r.setTrouble(errors.New("stopped"))
	lease := catalog.Lease{DB: r.DB, Holder: uuid.New(), Name: r.Name, Duration: r.Timings.RelayLease}
	retrier := &pause.Retrier{Log: r.Log, What: "relay"}
	hasStarted := false
	isStandingBy := false

	for ctx.Err() == nil {
		taken, err := r.tryToTake(ctx, lease)
		if schema.Unsuitable(err) && !hasStarted {
			return err
		}
		if err == nil {
			hasStarted = true
		}
		if taken {
			isStandingBy = false
			err = r.serve(ctx, lease, retrier)
		}

		switch {
		case ctx.Err() != nil:
			return nil
		case errors.Is(err, catalog.ErrStale):
			// The catalog has changed under the term. The next term loads it at once, if the lease is still ours.
		case err == nil || errors.Is(err, errDeposed):
			r.setTrouble(nil)
			retrier.Over()
			if !isStandingBy {
				r.Log.Info("standing by: another relay is working")
			}
			isStandingBy = true
			r.standBy(ctx)
		default:
			r.setTrouble(err)
			wait := retrier.Failed(err)
			pause.For(ctx, wait)
		}
	}
	return nil
}

// standBy waits before the next try to take the lease. A try costs several queries, which is too much for a process
// with hundreds of relays. So one that may doze goes on waiting for as long as it sees another relay work.
func (r *Relay) standBy(ctx context.Context) {
	for r.dozer.rest(ctx, standingBy, r.Timings.StandbyPoll) {
		if !r.MayDoze || !r.seesAnotherWork(ctx) {
			return
		}
	}
}

func (r *Relay) seesAnotherWork(ctx context.Context) bool {
	ctx, cancel := r.boundPostgres(ctx)
	defer cancel()
	worker, err := catalog.Worker(ctx, r.DB)
	return err == nil && worker != "" && r.Redis.Ping(ctx) == nil
}

// tryToTake takes the lease if it is free, unless this relay could not do the work.
func (r *Relay) tryToTake(ctx context.Context, lease catalog.Lease) (taken bool, err error) {
	bounded, cancel := r.boundPostgres(ctx)
	defer cancel()
	if err := schema.Check(bounded, r.DB); err != nil {
		return false, err
	}
	if err := pg.CheckPolicies(bounded, r.DB); err != nil {
		return false, err
	}
	if err := r.Redis.Ping(ctx); err != nil {
		return false, fmt.Errorf("reach Redis: %w", err)
	}
	return lease.Take(bounded)
}

// serve works for one term, and then leaves the lease to a standby that may do better. It keeps the lease if the term
// has ended only because the catalog must be loaded again.
func (r *Relay) serve(ctx context.Context, lease catalog.Lease, retrier *pause.Retrier) error {
	r.Working.Store(true)
	defer r.Working.Store(false)
	err := r.runTerm(ctx, lease, retrier)
	if errors.Is(err, catalog.ErrStale) && ctx.Err() == nil {
		return err
	}

	parting, cancel := context.WithTimeout(context.WithoutCancel(ctx), partingTime)
	defer cancel()
	_ = lease.Release(parting) // Failing that, it expires.
	return err
}

// boundPostgres returns the context for a short call to Postgres.
func (r *Relay) boundPostgres(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeout(ctx, r.Timings.PostgresSilence)
}
