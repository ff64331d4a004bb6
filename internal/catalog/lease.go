package catalog

import (
	"context"
	"time"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/tailpost/tailpost/internal/pgtx"
	"github.com/tailpost/tailpost/internal/schema"
)

// LeaseTime is how long a relay may be silent before a standby takes over.
const LeaseTime = 3 * time.Second

// A Lease picks which relay works. It only saves effort: markers and revisions keep two working
// relays from doing harm.
type Lease struct {
	DB     *pgxpool.Pool
	Holder uuid.UUID
	Name   string
}

// Take takes the lease if it is free or already held. It also replaces the revision, so that
// whoever worked before saves nothing more.
func (l Lease) Take(ctx context.Context) (taken bool, err error) {
	return l.update(ctx, `
		UPDATE tailpost.relay
		SET holder_id = $1, holder_name = $2, expires_at = clock_timestamp() + $3::float8 * interval '1 s',
		    revision = gen_random_uuid()
		WHERE holder_id = $1 OR expires_at < clock_timestamp()`,
		l.Holder, l.Name, LeaseTime.Seconds())
}

// Renew extends the lease, unless another relay has taken it.
func (l Lease) Renew(ctx context.Context) (held bool, err error) {
	return l.update(ctx, `
		UPDATE tailpost.relay SET expires_at = clock_timestamp() + $2::float8 * interval '1 s' WHERE holder_id = $1`,
		l.Holder, LeaseTime.Seconds())
}

// update runs a statement that changes the lease, and reports whether it did. It fails, with nothing
// changed, if the schema no longer allows this program.
func (l Lease) update(ctx context.Context, statement string, args ...any) (changed bool, err error) {
	err = pgtx.Run(ctx, l.DB, func(b *pgx.Batch) {
		b.Queue(statement, args...).Exec(func(tag pgconn.CommandTag) error {
			changed = tag.RowsAffected() == 1
			return nil
		})
		// The check comes second, so that it sees a migration for which the statement had to wait.
		b.Queue(`SELECT tailpost.check_program($1)`, schema.Latest)
	})
	if err != nil {
		return false, err
	}
	return changed, nil
}

// Release lets a standby take over at once.
func (l Lease) Release(ctx context.Context) error {
	_, err := pgtx.Exec(ctx, l.DB, `
		UPDATE tailpost.relay SET holder_id = NULL, holder_name = '', expires_at = '-infinity' WHERE holder_id = $1`,
		l.Holder)
	return err
}

// Worker returns the name of the relay that holds the lease: empty if none does.
func Worker(ctx context.Context, db *pgxpool.Pool) (string, error) {
	return pgtx.One(ctx, db, pgx.RowTo[string],
		`SELECT CASE WHEN expires_at > clock_timestamp() THEN holder_name ELSE '' END FROM tailpost.relay`)
}
