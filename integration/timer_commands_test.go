package integration

import (
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/tailpost/tailpost/internal/ops/status"
	"github.com/tailpost/tailpost/migrations"
	"github.com/tailpost/tailpost/outbox"
)

func (e *env) timerNames(flags ...string) (names []string) {
	for _, timer := range ask[[]status.Timer](e, append([]string{"timer", "list"}, flags...)...) {
		names = append(names, timer.Stream+" "+timer.Name)
	}
	return names
}

func TestTimersAreSetListedAndRemovedByCommands(t *testing.T) {
	e := newEnv(t)
	as := e.grant("../deploy")
	as.producer.tailpost("emit", "orders", "{}", "--timer", "remind:7", "--deliver-at", "1h")
	lines := as.producer.command(shared.binary, "emit", "orders", "--deliver-at", "1h")
	lines.Stdin = strings.NewReader(`
		{"timer": "remind:7", "key": "7", "payload": 1}
		{"timer": "remind:8", "key": "8", "payload": 1}
		{"timer": "100%", "payload": 1}
		{"timer": "digest", "stream": "mails", "payload": 1}
		{"payload": "has no name"}`)
	e.succeed(lines)
	e.Contains(e.try("emit", "orders", "{}", "--timer", "now").errors, "has no time")

	e.Equal([]string{"mails digest", "orders 100%", "orders remind:7", "orders remind:8"}, as.viewer.timerNames())
	e.Equal([]string{"orders remind:7"}, e.timerNames("--stream", "orders", "--prefix", "remind:", "--limit", "1"))
	e.Contains(e.tailpost("timer", "list"), "remind:8")

	as.operator.tailpost("timer", "cancel", "orders", "remind:7")
	e.Equal(1, e.try("timer", "cancel", "orders", "remind:7").code)
	e.tailpost("erase", "--key", "8", "--yes")
	e.tailpost("stream", "drop", "mails", "--yes")
	e.Equal([]string{"orders 100%"}, e.timerNames())
}

func TestWhatCalledEmitBeforeTheUpgradeStillCanAndGainsTimers(t *testing.T) {
	e := bareEnv(t).withEmptyDatabase().atVersion6()
	producer, role := e.asNewRole()
	stranger, strangersRole := e.asNewRole()
	e.exec(`
		REVOKE EXECUTE ON ALL FUNCTIONS IN SCHEMA tailpost FROM PUBLIC;
		GRANT USAGE ON SCHEMA tailpost TO ` + role + `, ` + strangersRole + `;
		GRANT EXECUTE ON ALL FUNCTIONS IN SCHEMA tailpost TO ` + role + `;
		GRANT INSERT, SELECT (event_id) ON tailpost.outbox TO ` + role + `;
		GRANT INSERT, SELECT (event_id), DELETE ON tailpost.delayed TO ` + role + `;
		CREATE FUNCTION announce() RETURNS text RETURN tailpost.emit('orders', '{}', event_id => 'bound')`)
	e.NoError(migrations.Up(e.ctx, e.db))

	producer.exec(`SELECT announce()`)
	e.Equal(1, e.count(`tailpost.outbox WHERE event_id = 'bound'`))
	producer.exec(setTimerSQL, "first")
	producer.exec(setTimerSQL, "second")
	e.Equal([]string{"second"}, e.pendingIDs())
	_, err := stranger.db.Exec(e.ctx, `SELECT tailpost.emit('orders', '')`)
	e.ErrorContains(err, "permission denied for function emit")
}

func TestTenantCannotReplaceOrCancelAnothersTimer(t *testing.T) {
	e := newEnv(t)
	producer := e.grant("../deploy").producer
	e.exec(`
		ALTER TABLE tailpost.delayed ENABLE ROW LEVEL SECURITY;
		CREATE POLICY own ON tailpost.delayed USING (headers ->> 'tenant' = current_setting('app.tenant'))`)
	setAs := func(tenant string) (pgx.Tx, error) {
		tx := producer.begin()
		e.execIn(tx, `SELECT set_config('app.tenant', $1, true)`, tenant)
		inTime, err := outbox.CancelTimer(e.ctx, tx, "orders", "remind")
		e.NoError(err)
		e.False(inTime)
		return tx, outbox.Write(e.ctx, tx, outbox.Event{
			ID: tenant, Stream: "orders", Timer: "remind", DeliverAt: time.Now().Add(time.Hour),
			Headers: map[string]string{"tenant": tenant},
		})
	}
	tx, err := setAs("acme")
	e.NoError(err)
	e.NoError(tx.Commit(e.ctx))
	_, err = setAs("globex")
	e.ErrorContains(err, "this role cannot see it")
	e.Equal([]string{"acme"}, e.pendingIDs())
}
