package subscriptions

import (
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"

	"github.com/tailpost/tailpost/consumerkit"
	"github.com/tailpost/tailpost/consumerkit/consumertest"
	"github.com/tailpost/tailpost/outbox/outboxtest"
)

func withTables(t *testing.T) pgx.Tx {
	t.Parallel()
	tx := consumertest.Tx(t)
	_, err := tx.Exec(t.Context(), Tables)
	require.NoError(t, err)
	return tx
}

func column(t *testing.T, tx pgx.Tx, query string) []string {
	rows, _ := tx.Query(t.Context(), query)
	values, err := pgx.CollectRows(rows, pgx.RowTo[string])
	require.NoError(t, err)
	return values
}

func TestRenewalSetsTheNextUnlessItIsStale(t *testing.T) {
	tx := withTables(t)
	first := time.Date(2999, 3, 1, 0, 0, 0, 0, time.UTC)
	require.NoError(t, Schedule(t.Context(), tx, Renewal{Account: "7", At: first}))
	due := consumerkit.Message{Payload: outboxtest.Events(t, tx)[0].Payload}

	next := consumertest.Deliver(t, tx, consumerkit.JSON(Renew), due).Events
	require.Len(t, next, 1)
	require.Equal(t, "renewal:7", next[0].Timer)
	require.Equal(t, first.AddDate(0, 0, 30), next[0].DeliverAt.UTC())

	stale := consumertest.Deliver(t, tx, consumerkit.JSON(Renew), due)
	require.Equal(t, consumertest.Applied, stale.Outcome)
	require.Empty(t, stale.Events)
	require.Len(t, column(t, tx, `SELECT account FROM invoices`), 1)

	require.NoError(t, Cancel(t.Context(), tx, "7"))
	require.Empty(t, outboxtest.Events(t, tx))
}

func TestEachTenantSeesItsOwnRowsAndItsEventsNameIt(t *testing.T) {
	tx := withTables(t)
	_, err := tx.Exec(t.Context(), Policies)
	require.NoError(t, err)
	cfg := WithTenants(consumerkit.Config{})

	for _, tenant := range []string{"acme", "globex"} {
		m := consumerkit.Message{ID: "1", Key: "7", Headers: map[string]string{"tenant": tenant, "private": "yes"}}
		result := consumertest.DeliverWith(t, tx, cfg, AsTenant(InvoiceOnce), m)
		require.NoError(t, result.Err)
		require.Len(t, result.Events, 1, "the other tenant's invoice for account 7 is hidden")
		want := map[string]string{"tenant": tenant, "causation_id": "1", "correlation_id": "1"}
		require.Equal(t, want, result.Events[0].Headers)
		require.Empty(t, consumertest.DeliverWith(t, tx, cfg, AsTenant(InvoiceOnce), m).Events, "its own is not")
	}
	nameless := consumertest.DeliverWith(t, tx, cfg, AsTenant(InvoiceOnce), consumerkit.Message{Key: "7"})
	require.Equal(t, consumertest.Permanent, nameless.Outcome)

	_, err = tx.Exec(t.Context(), `INSERT INTO invoices VALUES ('initech', '8')`)
	require.NoError(t, err)
	require.Empty(t, outboxtest.Events(t, tx)[2].Headers, "nothing is inherited outside a handler")
}

func TestEveryShapeOfPlanChangedIsRead(t *testing.T) {
	tx := withTables(t)
	for _, shape := range []struct{ payload, want string }{
		{payload: `{"tier": "pro", "cents": "1200"}`, want: "pro 1 1200"},
		{payload: `{"tier": "pro", "cents": "1200", "seats": 0}`, want: "pro 0 1200"},
		{payload: `{"tier": "team", "plan": "team", "cents": "900", "seats": 3}`, want: "team 3 900"},
		{payload: `{"plan": "free", "cents": 0, "seats": 2}`, want: "free 2 0"},
	} {
		m := consumerkit.Message{Key: "7", Payload: []byte(shape.payload)}
		require.NoError(t, consumertest.Deliver(t, tx, consumerkit.JSON(StorePlan), m).Err)
		require.Equal(t, []string{shape.want}, column(t, tx, `SELECT concat_ws(' ', plan, seats, cents) FROM plans`))
	}

	unknown := consumerkit.Message{Key: "7", Payload: []byte(`{"product": "pro", "cents": 1200}`)}
	require.ErrorContains(t, consumertest.Deliver(t, tx, consumerkit.JSON(StorePlan), unknown).Err, "neither plan nor tier")
}
