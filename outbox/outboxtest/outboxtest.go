// Package outboxtest lets a test check which events its code has written.
//
// It reads the events from the open transaction, which the test may roll back afterwards. It needs a Postgres
// database with Tailpost's schema, but no relay and no Redis.
package outboxtest

import (
	"database/sql"
	"encoding/json"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/tailpost/tailpost/internal/support/written"
	"github.com/tailpost/tailpost/outbox"
)

// Events returns the events that tx has written so far, in order. Delayed events come last.
func Events(tb testing.TB, tx pgx.Tx) []outbox.Event {
	tb.Helper()
	return decode(tb, tx.QueryRow(tb.Context(), written.SQL, nil))
}

// EventsSQL is like [Events], for a database/sql transaction.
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
