// Package outbox writes events in the caller's transaction. They are published if, and only if,
// it commits.
//
// Events keep the order in which they were written, provided that the earlier one had committed
// or is in the same transaction. If two transactions change or lock the same row, their events of one
// stream and key are published in the order of the commits, whichever statement came first.
package outbox

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
	"strings"

	"github.com/jackc/pgerrcode"
	"github.com/jackc/pgx/v5"

	"github.com/tailpost/tailpost/internal/pg/schema"
	"github.com/tailpost/tailpost/internal/support/lineage"
)

// ErrDuplicate means that an event's id is already in use. If Postgres found that out, it has
// aborted the transaction, as it does for any unique violation.
var ErrDuplicate = errors.New("repeated event id")

// Write adds events to the transaction, in one round trip. It refuses an invalid event before
// any SQL, which leaves the transaction usable. If ctx carries an OpenTelemetry span, its W3C
// trace context joins the headers. If tx or ctx is a handler's, so do causation_id, correlation_id
// and the headers of its consumer's Propagate.
func Write(ctx context.Context, tx pgx.Tx, events ...Event) error {
	return write(ctx, events, func(ctx context.Context, s statement) error {
		_, err := tx.Exec(ctx, s.sql, s.args...)
		return err
	})
}

// WriteSQL is Write for database/sql, and so for sqlx and bun, with any Postgres driver.
func WriteSQL(ctx context.Context, tx *sql.Tx, events ...Event) error {
	return WriteGORM(ctx, tx, events...)
}

// WriteGORM is Write inside GORM's db.Transaction: pass tx.Statement.ConnPool. It refuses a pool that
// is no transaction.
func WriteGORM(ctx context.Context, tx gormConn, events ...Event) error {
	if _, ok := tx.(driver.Tx); !ok {
		return fmt.Errorf("outbox: a %T is no transaction: call WriteGORM inside db.Transaction, with the Statement.ConnPool of its tx", tx)
	}
	return write(ctx, events, func(ctx context.Context, s statement) error {
		_, err := tx.ExecContext(ctx, s.sql, s.args...)
		return err
	})
}

type gormConn interface {
	ExecContext(ctx context.Context, query string, args ...any) (sql.Result, error)
}

func write(ctx context.Context, events []Event, exec func(context.Context, statement) error) error {
	if len(events) == 0 {
		return nil
	}
	s, err := prepare(ctx, events)
	if err != nil {
		return explain(err)
	}
	err = lineage.WatchWrite(ctx, func(ctx context.Context) error { return exec(ctx, s) })
	return explain(err)
}

const cancelSQL = `SELECT tailpost.cancel(` + textFromUTF8 + `)`

// Cancel withdraws a delayed event, if the transaction commits. It reports whether it was in time:
// false means that the event has fallen due, was cancelled before, or never existed.
func Cancel(ctx context.Context, tx pgx.Tx, eventID string) (inTime bool, err error) {
	err = tx.QueryRow(ctx, cancelSQL, []byte(eventID)).Scan(&inTime)
	return inTime, explain(err)
}

// CancelSQL is Cancel for database/sql.
func CancelSQL(ctx context.Context, tx *sql.Tx, eventID string) (inTime bool, err error) {
	err = tx.QueryRowContext(ctx, cancelSQL, []byte(eventID)).Scan(&inTime)
	return inTime, explain(err)
}

// serverError is what the errors of pgx and lib/pq have in common.
type serverError interface {
	error
	SQLState() string
}

func explain(err error) error {
	if err == nil {
		return nil
	}
	if e, ok := errors.AsType[serverError](err); ok {
		switch e.SQLState() {
		case pgerrcode.UniqueViolation:
			// The event's own id is not at fault, and a caller would take ErrDuplicate for "written before".
			if strings.Contains(e.Error(), "outbox_pkey") {
				return fmt.Errorf("outbox: %w: the database was copied without tailpost.outbox_id_seq; "+
					"start a relay, which advances it, and write the event again", err)
			}
			return fmt.Errorf("outbox: %w: %w", ErrDuplicate, err)
		case pgerrcode.InvalidSchemaName, pgerrcode.UndefinedTable, pgerrcode.UndefinedFunction:
			return fmt.Errorf("outbox: %w: %w", err, schema.ErrOutdated)
		}
	}
	return fmt.Errorf("outbox: %w", err)
}
