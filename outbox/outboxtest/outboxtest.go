// Package outboxtest lets a test see the events that its transaction has written. It needs a
// migrated Postgres, but no relay and no Redis, and the transaction may be rolled back afterwards.
package outboxtest

import (
	"database/sql"
	"encoding/json"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/tailpost/tailpost/internal/support/written"
	"github.com/tailpost/tailpost/outbox"
)

// Events returns what tx has written so far, in order, with delayed events last.
func Events(tb testing.TB, tx pgx.Tx) []outbox.Event {
	tb.Helper()
	return decode(tb, tx.QueryRow(tb.Context(), written.SQL, nil))
}

// EventsSQL is Events for database/sql.
func EventsSQL(tb testing.TB, tx *sql.Tx) []outbox.Event {
	tb.Helper()
	return decode(tb, tx.QueryRowContext(tb.Context(), written.SQL, nil))
}

func decode(tb testing.TB, row pgx.Row) (events []outbox.Event) {
	tb.Helper()
	var document []byte
	if err := row.Scan(&document); err != nil {
		tb.Fatalf("outboxtest: read the outbox: %v", err)
	}
	if err := json.Unmarshal(document, &events); err != nil {
		tb.Fatalf("outboxtest: decode the outbox: %v", err)
	}
	return events
}
