package outboxtest_test

import (
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/tailpost/tailpost/outbox/outboxtest"
)

// The example assumes that your test already has these. tx is the transaction that it gave to the code under test.
var (
	t  *testing.T
	tx pgx.Tx
)

func ExampleEvents() {
	if events := outboxtest.Events(t, tx); len(events) != 1 || events[0].Type != "order.paid" {
		t.Errorf("wrote %v", events)
	}
}
