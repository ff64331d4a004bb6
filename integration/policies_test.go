package integration

import (
	"testing"

	"github.com/tailpost/tailpost/consumerkit"
	"github.com/tailpost/tailpost/outbox"
)

// hideRows adds a row-level policy, named tenants, that shows only the rows for which the condition holds.
func (e *env) hideRows(table, visible string) {
	e.exec(`ALTER TABLE tailpost.` + table + ` ENABLE ROW LEVEL SECURITY;
		CREATE POLICY tenants ON tailpost.` + table + ` USING (` + visible + `) WITH CHECK (true)`)
}

// showRows undoes hideRows.
func (e *env) showRows(table string) {
	e.exec(`ALTER TABLE tailpost.` + table + ` DISABLE ROW LEVEL SECURITY`)
}

// wantRefusal requires the command to fail, and to say the text.
func (e *env) wantRefusal(text string, args ...string) {
	e.Helper()
	result := e.try(args...)
	e.NotZero(result.code, "%v: %s", args, result.out)
	e.Contains(result.out+result.errors, text, args)
}

func TestPolicyThatHidesAnEventStopsTheRelayAndLosesNothing(t *testing.T) {
	e := newEnv(t)
	as := e.grant("../deploy")
	as.relay.startRelay()
	e.wantStream("orders")

	e.hideRows("outbox", `key <> 'hidden'`)
	e.write(outbox.Event{Stream: "orders", Key: "hidden"}, outbox.Event{Stream: "orders", Key: "shown"})
	e.untilLogged(atWarn("error", "the policy tenants"))
	e.Equal(1, e.length("orders"))
	as.relay.wantRefusal("the policy tenants", "status")
	as.relay.wantRefusal("the policy tenants", "doctor")
	as.operator.wantRefusal("the policy tenants", "erase", "--key", "hidden", "--yes")
	// The owner sees every row, but no relay.
	e.NotZero(e.try("status").code)
	e.NotZero(e.try("doctor").code)

	e.exec(`ALTER ROLE ` + as.relay.db.Config().ConnConfig.User + ` BYPASSRLS`)
	e.wantStream("orders")
}

func TestPolicyOnAnyTableIsNamed(t *testing.T) {
	e := newEnv(t)
	viewer := e.grant("../deploy").viewer
	for _, table := range column[string](e, `SELECT tablename::text FROM pg_tables WHERE schemaname = 'tailpost'`) {
		e.hideRows(table, "false")
		viewer.wantRefusal("on tailpost."+table+",", "doctor")
		e.showRows(table)
	}
}

func TestConsumerWaitsForAPolicyOnItsTablesButNotOnTheOutbox(t *testing.T) {
	e := newEnv(t)
	consumer := e.grant("../deploy").consumer
	e.exec(`GRANT SELECT ON tailpost.outbox TO ` + consumer.db.Config().ConnConfig.User)
	e.hideRows("outbox", "false")
	e.hideRows("waiting_keys", "false")
	e.startRelay()
	e.emit("orders", 3)
	consumer.consume(consumerkit.Config{}, apply)
	e.untilLogged(atWarn("error", "on tailpost.waiting_keys"))
	e.Empty(e.effects())

	e.showRows("waiting_keys")
	e.wantApplied("orders")
}
