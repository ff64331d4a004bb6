package catalog

import (
	"context"
	"time"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/tailpost/tailpost/internal/pg"
	"github.com/tailpost/tailpost/internal/pg/schema"
	"github.com/tailpost/tailpost/internal/wire"
)

// A Lease picks which relay works. It only saves effort: markers and revisions keep two working
// relays from doing harm.
type Lease struct {
	DB *pgxpool.Pool
	// Holder identifies this relay, and Name is what operators see of it.
	Holder uuid.UUID
	Name   string
	// Duration is how long the relay may be silent before a standby takes over.
	Duration time.Duration
}

// An expiry that is more than a lease away was set before the clock went back. This brings it forward, so that
// the lease runs out in the usual time unless its owner renews it.
const capExpirySQL = `
	UPDATE tailpost.relay
	SET expires_at = clock_timestamp() + $1::float8 * interval '1 s'
	WHERE expires_at > clock_timestamp() + $1::float8 * interval '1 s'`

const takeLeaseSQL = `
	UPDATE tailpost.relay
	SET holder_id = $1,
	    holder_name = $2,
	    expires_at = clock_timestamp() + $3::float8 * interval '1 s',
	    revision = gen_random_uuid()
	WHERE holder_id = $1 OR expires_at < clock_timestamp()`

// Take takes the lease if it is free or already this relay's. It also replaces the revision, so that
// whoever worked before saves nothing more.
func (l Lease) Take(ctx context.Context) (taken bool, err error) {
	err = pg.Run(ctx, l.DB, func(b *pgx.Batch) {
		b.Queue(capExpirySQL, l.Duration.Seconds())
		b.Queue(takeLeaseSQL, l.Holder, l.Name, l.Duration.Seconds()).Exec(reportUpdate(&taken))
		queueProgramCheck(b)
	})
	if err != nil {
		return false, err
	}
	return taken, nil
}

const renewLeaseSQL = `
	UPDATE tailpost.relay
	SET expires_at = clock_timestamp() + $2::float8 * interval '1 s'
	WHERE holder_id = $1`

// Renew extends the lease, unless another relay has taken it.
func (l Lease) Renew(ctx context.Context) (renewed bool, err error) {
	err = pg.Run(ctx, l.DB, func(b *pgx.Batch) {
		b.Queue(renewLeaseSQL, l.Holder, l.Duration.Seconds()).Exec(reportUpdate(&renewed))
		queueProgramCheck(b)
	})
	if err != nil {
		return false, err
	}
	return renewed, nil
}

// reportUpdate returns a callback for a queued UPDATE, which sets updated to whether that changed the row.
func reportUpdate(updated *bool) func(pgconn.CommandTag) error {
	return func(tag pgconn.CommandTag) error {
		*updated = tag.RowsAffected() == 1
		return nil
	}
}

// queueProgramCheck fails the transaction if the schema no longer allows this program. It comes
// last, so that it sees a migration for which an earlier statement had to wait.
func queueProgramCheck(b *pgx.Batch) {
	b.Queue(`SELECT tailpost.check_program($1)`, schema.Latest)
}

const releaseLeaseSQL = `
	UPDATE tailpost.relay
	SET holder_id = NULL, holder_name = '', expires_at = '-infinity'
	WHERE holder_id = $1`

// Release lets a standby take over at once.
func (l Lease) Release(ctx context.Context) error {
	_, err := pg.Exec(ctx, l.DB, releaseLeaseSQL, l.Holder)
	return err
}

const workerSQL = `
	SELECT CASE
	    WHEN expires_at BETWEEN clock_timestamp() AND clock_timestamp() + $1::float8 * interval '1 s' THEN holder_name
	    ELSE ''
	END
	FROM tailpost.relay`

// Worker returns the name of the relay that has the lease, or "" if none does.
func Worker(ctx context.Context, db *pgxpool.Pool) (string, error) {
	// An expiry further ahead has not been renewed since the clock went back, so it is no sign that the relay lives.
	farAhead := 2 * wire.DefaultTimings().RelayLease
	return pg.One(ctx, db, pgx.RowTo[string], workerSQL, farAhead.Seconds())
}
