package relay

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/tailpost/tailpost/internal/batchlog"
	"github.com/tailpost/tailpost/internal/catalog"
	"github.com/tailpost/tailpost/internal/pause"
)

// The chores run beside a term's loop, and share nothing with it.

var errDeposed = errors.New("another relay took the lease")

func (r *Relay) keepLease(ctx context.Context, lease catalog.Lease) error {
	for pause.For(ctx, catalog.LeaseTime/3) {
		bounded, cancel := context.WithTimeout(ctx, pgTimeout)
		held, err := lease.Renew(bounded)
		cancel()
		if err != nil {
			return fmt.Errorf("renew the lease in Postgres: %w", err)
		}
		if !held {
			return errDeposed
		}
	}
	return nil
}

// watchRedis ends the term when Redis as a whole is out of reach: a standby may still reach it.
func (r *Relay) watchRedis(ctx context.Context) error {
	for pause.For(ctx, time.Second) {
		if err := r.redis.Ping(ctx); err != nil {
			return fmt.Errorf("reach Redis: %w", err)
		}
	}
	return nil
}

func (r *Relay) promoteDelayed(ctx context.Context) {
	outage := pause.Outage{Log: r.log, What: "release delayed events"}
	outage.Repeat(ctx, 100*time.Millisecond, pgTimeout, func(ctx context.Context) (bool, error) {
		promoted, err := batchlog.Promote(ctx, r.db)
		for _, p := range promoted {
			if p.Repeated {
				r.log.Warn("dropped a delayed event: the outbox already has its id", "event_id", p.EventID)
			}
		}
		return len(promoted) > 0, err
	})
}

func (r *Relay) cleanUp(ctx context.Context) {
	outage := pause.Outage{Log: r.log, What: "clean up the outbox"}
	period := min(max(r.retention/10, time.Second), 10*time.Second)
	outage.Repeat(ctx, period, time.Minute, func(ctx context.Context) (bool, error) {
		began := time.Now()
		more, err := batchlog.Clean(ctx, r.db, r.retention)
		// Rest for as long as the step took, which leaves the business most of the disk.
		return more && pause.For(ctx, max(time.Since(began), 50*time.Millisecond)), err
	})
}
