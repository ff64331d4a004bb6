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
	DB     *pgxpool.Pool
	Holder uuid.UUID
	Name   string
	// Duration is how long the holder may be silent before a standby takes over.
	Duration time.Duration
}

// Take takes the lease if it is free or already held. It also replaces the revision, so that
// whoever worked before saves nothing more.
func (l Lease) Take(ctx context.Context) (taken bool, err error) {
	err = pg.Run(ctx, l.DB, func(b *pgx.Batch) {
		// An expiry that is more than a lease away was set before the clock went back. It is brought
		// forward, so that the lease runs out in the usual time unless its holder renews it.
		b.Queue(`
			UPDATE tailpost.relay SET expires_at = clock_timestamp() + $1::float8 * interval '1 s'
			WHERE expires_at > clock_timestamp() + $1::float8 * interval '1 s'`,
			l.Duration.Seconds())
		b.Queue(`
			UPDATE tailpost.relay
			SET holder_id = $1, holder_name = $2, expires_at = clock_timestamp() + $3::float8 * interval '1 s',
			    revision = gen_random_uuid()
			WHERE holder_id = $1 OR expires_at < clock_timestamp()`,
			l.Holder, l.Name, l.Duration.Seconds()).Exec(noteUpdate(&taken))
		queueProgramCheck(b)
	})
	if err != nil {
		return false, err
	}
	return taken, nil
}

// Renew extends the lease, unless another relay has taken it.
func (l Lease) Renew(ctx context.Context) (held bool, err error) {
	err = pg.Run(ctx, l.DB, func(b *pgx.Batch) {
		b.Queue(`UPDATE tailpost.relay SET expires_at = clock_timestamp() + $2::float8 * interval '1 s' WHERE holder_id = $1`,
			l.Holder, l.Duration.Seconds()).Exec(noteUpdate(&held))
		queueProgramCheck(b)
	})
	if err != nil {
		return false, err
	}
	return held, nil
}

func noteUpdate(updated *bool) func(pgconn.CommandTag) error {
	return func(tag pgconn.CommandTag) error {
		*updated = tag.RowsAffected() == 1
		return nil
	}
}

// queueProgramCheck fails the transaction if the schema no longer allows this program. It comes
// last, so that it sees a migration for which an earlier statement had to wait.
func queueProgramCheck(b *pgx.Batch) { b.Queue(`SELECT tailpost.check_program($1)`, schema.Latest) }

// Release lets a standby take over at once.
func (l Lease) Release(ctx context.Context) error {
	_, err := pg.Exec(ctx, l.DB, `
		UPDATE tailpost.relay SET holder_id = NULL, holder_name = '', expires_at = '-infinity' WHERE holder_id = $1`,
		l.Holder)
	return err
}

// Worker returns the name of the relay that holds the lease: empty if none does. An expiry that is far
// ahead has not been renewed since the clock went back, so it is no sign that its holder lives.
func Worker(ctx context.Context, db *pgxpool.Pool) (string, error) {
	farAhead := 2 * wire.DefaultTimings().RelayLease
	return pg.One(ctx, db, pgx.RowTo[string], `
		SELECT CASE
		    WHEN expires_at BETWEEN clock_timestamp() AND clock_timestamp() + $1::float8 * interval '1 s' THEN holder_name
		    ELSE ''
		END
		FROM tailpost.relay`,
		farAhead.Seconds())
}
