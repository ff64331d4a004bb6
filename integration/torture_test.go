package integration

import (
	"context"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/tailpost/tailpost/integration/internal/proxy"
	"github.com/tailpost/tailpost/internal/support/localstack"
	"github.com/tailpost/tailpost/internal/support/pause"
	"github.com/tailpost/tailpost/relay"
)

// A torture is producers, relays and consumers as processes, under two schedules of faults that
// overlap: one for the processes and their networks, one for the servers.
type torture struct {
	*env
	*faultLog
	// The first relay and the first consumer are never killed, so that they live through every other fault.
	producers, relays, consumers []*actor
	// newestArrival tells when the newest event was written that has come all the way.
	newestArrival func() time.Time

	postgres localstack.Postgres
	server   localstack.Redis
	// front leads to whichever Postgres is the primary.
	front    *proxy.Proxy
	auditors []*auditor
	// published has the ranges of outbox ids during which sharedStream only published.
	published []string
}

func TestLocalTorture(t *testing.T) {
	seed := pickTortureSeed(t)
	w := startTorture(t, seed, 0)
	w.dealAll(seed, processFaults, slices.Concat(redisFaults, postgresFaults, streamFaults))

	w.tailpost("group", "pause", "orders", "billing")
	w.untilFlowing()
	w.killProducers()
	w.untilRows(pausesThatConsumersSaw, 1)
	w.checkReports()
	w.tailpost("group", "resume", "orders", "billing")
	w.check()
	w.stopCleanly()

	t.Logf("%d events, %d given up", w.count("ledger"), w.count(discardedRows))
	for sign, query := range map[string]logQuery{
		"a panic":                atWarn("error", "panic: boom"),
		"an abandoned handler":   atError("event_id", anyValue, "events", anyValue),
		"a parked event":         atInfo("event_id", anyValue, "due", anyValue),
		"a dead letter":          atError("event_id", anyValue, "attempts", anyValue),
		"an unavailable service": serviceUnavailable,
		"a new shard count":      atInfo("stream", "orders", "shards", anyValue),
	} {
		w.Positive(w.log.count(query), "nobody ever logged %s", sign)
	}
}

// serviceUnavailable is a consumer's line for an event that met the outage of the handlers' service, and used
// no attempt. Only that line has the event's type.
var serviceUnavailable = atWarn("event_id", anyValue, "type", anyValue, "error", errDown.Error())

// Unless a transaction asks otherwise, a crash can take its commit back.
var tortureSettings = []string{
	"autovacuum_naptime=10s",
	"synchronous_commit=off",
	"wal_writer_delay=10s",
	"wal_writer_flush_after=1GB",
}

// slowCommitSQL delays the commit of a transaction that has set torture.slow.
const slowCommitSQL = `
	PERFORM pg_sleep(0.3), set_config('torture.slow', '', true) WHERE current_setting('torture.slow', true) = 'on'`

func startTorture(t *testing.T, seed uint64, remember time.Duration) *torture {
	t.Helper()
	e := bareEnv(t)
	w := &torture{faultLog: newFaultLog(), postgres: e.startPostgres(tortureSettings...), server: e.startRedis()}
	front, address := e.proxyFor(w.postgres.URL("postgres"))
	w.front = front
	// The test's own commits are durable, and the actors' are not.
	w.env = e.withDatabase(address + "&synchronous_commit=on").withRedis(w.server.URL()).migrated()
	w.dbURL = address
	w.exec(ledgerSchema)
	w.onCommit(`true`, slowCommitSQL)

	w.set("orders", relay.StreamSettings{Shards: 3, Keep: 2 * time.Second, MaxLen: 500})
	w.tailpost("group", "create", "orders", "billing")
	for _, stream := range []string{"audit", "fragile", sharedStream} {
		w.set(stream, relay.StreamSettings{Keep: 5 * time.Second})
		w.tailpost("group", "create", stream, "auditor")
		w.auditors = append(w.auditors, w.audit(stream))
	}
	w.newestArrival = w.auditors[0].newest

	w.producers = w.castProducers(2, seed)
	w.relays = w.castRelays("relay", 2, "--retention", "5s")
	w.consumers = w.castConsumers(3, child{Remember: remember})
	w.background(w.mendLetters)
	w.untilFlowing()
	return w
}

// mendLetters is the operator, who releases the keys that are held. A command may fail, like all else.
func (e *env) mendLetters(ctx context.Context) error {
	for pause.For(ctx, 2*time.Second) {
		e.try("dlq", "retry", "--type", "mendable")
		e.try("dlq", "discard", "--type", "bad", "--yes")
	}
	return nil
}

// untilFlowing waits until events that are yet to be written have come all the way.
func (w *torture) untilFlowing() {
	w.Helper()
	now := time.Now()
	w.until("new events flow", func() bool { return w.Failed() || w.newestArrival().After(now) })
}

func (w *torture) killProducers() {
	for _, producer := range w.producers {
		producer.End(syscall.SIGKILL)
	}
	w.until("the producers' transactions have ended", func() bool {
		return w.count(`pg_locks WHERE relation = 'ledger'::regclass`) == 0
	})
}

// stopCleanly requires each relay and consumer to have lived until now, and to stop without an error.
func (w *torture) stopCleanly() {
	for _, a := range slices.Concat(w.relays, w.consumers) {
		a.End(syscall.SIGTERM)
		w.Zero(a.State().ExitCode(), "%s ends with %s", a.name, a.State())
	}
}
