// Package outbox writes events as part of your own Postgres transaction.
//
// A service cannot change its data and publish to Redis in one step, because a crash between the two would lose
// the event. [Write] therefore saves the event in a Postgres table, the outbox, and a relay later copies it to
// Redis. The event is published if the transaction commits, and never otherwise.
//
// # Order
//
//   - The events of one transaction are published in the order in which they were written.
//   - If one event was committed before another was written, it is published first.
//   - If two transactions change or lock the same row, their events with the same stream and key are published
//     in the order of the commits. It does not matter whether a transaction writes its event before or after it
//     touches the row.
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

// ErrDuplicate means that another event already has the same id. If the other event was already in the database,
// Postgres has also aborted the transaction, as it does for any unique violation.
var ErrDuplicate = errors.New("repeated event id")

// Write adds events to the transaction, in one round trip to Postgres. They are published when the transaction
// commits.
//
// Write validates the events before it sends any SQL, so an invalid event leaves the transaction usable.
//
// Write also adds these headers to each event:
//   - If ctx carries an OpenTelemetry span, it adds the span's W3C trace context.
//   - If tx or ctx belongs to a consumer's handler, it adds causation_id and correlation_id. It also copies the
//     headers that the consumer's Config.Propagate names.
func Write(ctx context.Context, tx pgx.Tx, events ...Event) error {
	return write(ctx, events, func(ctx context.Context, s statement) error {
		_, err := tx.Exec(ctx, s.sql, s.args...)
		return err
	})
}

// WriteSQL is like [Write], for a database/sql transaction. It works with any Postgres driver, and with libraries
// that build on database/sql, such as sqlx and bun.
func WriteSQL(ctx context.Context, tx *sql.Tx, events ...Event) error {
	return WriteGORM(ctx, tx, events...)
}

// WriteGORM is like [Write], for a GORM transaction. Call it inside db.Transaction, and pass
// tx.Statement.ConnPool. It returns an error if that value is not a transaction.
func WriteGORM(ctx context.Context, tx gormConn, events ...Event) error {
	if _, ok := tx.(driver.Tx); !ok {
		return fmt.Errorf("outbox: a %T is not a transaction: "+
			"call WriteGORM inside db.Transaction, and pass tx.Statement.ConnPool", tx)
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

// Cancel withdraws a delayed event, so that it is never published. Like a write, it takes effect only if the
// transaction commits.
//
// It returns false if there was nothing to cancel: the event has already fallen due, was cancelled before, or
// never existed.
func Cancel(ctx context.Context, tx pgx.Tx, eventID string) (inTime bool, err error) {
	err = tx.QueryRow(ctx, cancelSQL, []byte(eventID)).Scan(&inTime)
	return inTime, explain(err)
}

// CancelSQL is like [Cancel], for a database/sql transaction.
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
