package integration

import (
	"context"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/tailpost/tailpost/integration/internal/proxy"
	"github.com/tailpost/tailpost/internal/support/localstack"
	"github.com/tailpost/tailpost/internal/support/pause"
	"github.com/tailpost/tailpost/relay"
)

// A torture is producers, relays and consumers as processes, under several schedules of faults that overlap.
type torture struct {
	// env is that of the first source.
	*env
	*faultLog
	setup setup
	// sources are the databases that write to orders. billing is that of the group, and may be the first of them.
	sources []*env
	billing *env

	// The first relay and the first consumer are never killed, so that they live through every other fault.
	producers, relays, consumers []*actor
	// newestArrival tells when the newest event was written that has come all the way.
	newestArrival func() time.Time
	// lastBilled is when group billing last applied an event, in Unix nanoseconds.
	lastBilled atomic.Int64

	// postgres has all the databases.
	postgres localstack.Postgres
	server   localstack.Redis
	// front leads to whichever Postgres is the primary.
	front    *proxy.Proxy
	auditors []*auditor
	// published has the ranges of outbox ids during which sharedStream only published.
	published []string
	// shards is the count that orders was last given.
	shards int
	// pauseTurns is odd from before each pause until after its resumption.
	pauseTurns atomic.Int64
}

func TestLocalTorture(t *testing.T) {
	w := startTorture(t, drawSetup(t, pgxHandler, sqlHandler, batchHandler, twoStepHandler, pushHandler))
	defer w.keepEvidence()
	stopWitness := w.background(w.questionTailpost)
	w.dealAll(
		schedule{faults: actorFaults, rest: 500 * time.Millisecond},
		schedule{faults: actorFaults, rest: 500 * time.Millisecond},
		schedule{faults: briefFaults, rest: 100 * time.Millisecond},
		schedule{faults: redisFaults, rest: time.Second},
		schedule{faults: w.postgresFaults(), rest: 10 * time.Second},
		schedule{faults: groupFaults, rest: 25 * time.Second},
		schedule{faults: operatorCommands, rest: 4 * time.Second, areCommands: true},
	)

	w.orderEveryMishap()
	w.pauseBilling()
	w.untilFlowing()
	w.killProducers()
	w.billing.untilRows(pausesThatConsumersSaw, 1)
	w.checkReports()
	w.resumeBilling()
	w.check()
	stopWitness()
	w.Positive(w.answers.Load(), "the witness has checked nothing")
	w.stopCleanly()
	w.wantEveryMishapLogged()
}

// orderEveryMishap writes an event of each type that goes wrong, since a short run may have drawn none.
func (w *torture) orderEveryMishap() {
	for _, eventType := range []string{"bad", "mendable", "panic", "later", "hang"} {
		w.insistOnEntering(w.env, "orders", "mishap-"+eventType, eventType)
	}
}

// wantEveryMishapLogged shows that the handlers have gone wrong in the ways that they are meant to.
func (w *torture) wantEveryMishapLogged() {
	signs := map[string]logQuery{
		"a dead letter":     atError("event_id", anyValue, "attempts", anyValue),
		"a new shard count": atInfo("stream", "orders", "shards", anyValue),
	}
	// An endpoint does not panic, and a batch that fails is split and runs again without a word.
	if w.setup.handler != pushHandler && w.setup.handler != batchHandler {
		signs["a panic"] = atWarn("error", "panic: boom")
		signs["an abandoned handler"] = atError("event_id", anyValue, "events", anyValue)
		signs["a parked event"] = atInfo("event_id", anyValue, "due", anyValue)
	}
	for sign, query := range signs {
		w.Positive(w.log.count(query), "nobody ever logged %s", sign)
	}
}

// Unless a transaction asks otherwise, a crash can take its commit back.
var tortureSettings = []string{
	"autovacuum_naptime=10s",
	"max_connections=200",
	"synchronous_commit=off",
	"wal_writer_delay=10s",
	"wal_writer_flush_after=1GB",
}

const synchronously = "&synchronous_commit=on"

func startTorture(t *testing.T, s setup) *torture {
	t.Helper()
	e := bareEnv(t)
	w := &torture{setup: s, postgres: e.startPostgres(tortureSettings...), server: e.startRedis()}
	w.front, _ = e.proxyFor(w.postgres.URL("postgres"))
	w.env = e.withRedis(w.server.URL())
	w.env = w.addDatabase("shop")
	w.sources = []*env{w.env}
	if s.sources == 2 {
		w.sources = append(w.sources, w.addDatabase("second_shop"))
	}
	w.billing = w.env
	if s.hasOwnDatabase {
		w.billing = w.addDatabase("billing")
	}
	w.prepare(relay.StreamSettings{Keep: 2 * time.Second, MaxLen: 500})

	for _, stream := range []string{"audit", "fragile", sharedStream} {
		w.set(stream, relay.StreamSettings{Keep: 5 * time.Second})
		w.tailpost("group", "create", stream, "auditor")
		w.auditors = append(w.auditors, w.audit(stream))
	}
	w.newestArrival = w.auditors[0].newest
	w.exec(`CHECKPOINT`) // so that no crash takes the setting-up back

	w.castProducers(2)
	if s.cleansUp {
		w.castRelays("--retention", "5s")
		w.background(w.acceptGaps)
	} else {
		w.castRelays()
	}
	w.castConsumers(3)
	w.background(w.mendLetters)
	w.background(w.watchBilling)
	w.untilFlowing()
	return w
}

// addDatabase returns a new database behind the front. The test's own commits in it are durable, and the actors' are not.
func (w *torture) addDatabase(name string) *env {
	w.execOn(w.postgres, `CREATE DATABASE `+name)
	address := strings.Replace(w.postgres.URL(name), w.postgres.Addr(), w.front.Addr(), 1)
	database := w.withDatabase(address + synchronously).migrated()
	database.dbURL = address
	return database
}

// databases returns the sources, and billing's if that is another.
func (w *torture) databases() []*env {
	if slices.Contains(w.sources, w.billing) {
		return w.sources
	}
	return append(slices.Clone(w.sources), w.billing)
}

// prepare gives the databases their tables and their namespace, and creates group billing of the stream orders.
func (w *torture) prepare(orders relay.StreamSettings) {
	w.faultLog = newFaultLog()
	w.Cleanup(w.summarize)
	for _, database := range w.databases() {
		w.prepareDatabase(database)
	}
	w.shards = w.setup.shards
	orders.Shards = w.shards
	for _, source := range w.sources {
		source.set("orders", orders)
	}
	w.tailpost("group", "create", "orders", "billing")
}

func (w *torture) prepareDatabase(database *env) {
	database.exec(ledgerSchema)
	database.exec(handlerSchema)
	if w.setup.namespace != "" {
		database.tailpost("source", "namespace", string(w.setup.namespace))
	}
}

// key returns the name that a key has in Redis.
func (w *torture) key(name string) string { return w.setup.namespace.Key(name) }

// untilFlowing waits until events that are yet to be written have come all the way.
func (w *torture) untilFlowing() {
	w.Helper()
	w.untilFlowedSince(time.Now())
}

func (w *torture) untilFlowedSince(since time.Time) {
	w.Helper()
	w.until("new events flow", func() bool { return w.Failed() || w.newestArrival().After(since) })
}

// untilBilling waits until group billing has applied another event.
func (w *torture) untilBilling() {
	w.Helper()
	w.untilBilledSince(time.Now())
}

func (w *torture) untilBilledSince(since time.Time) {
	w.Helper()
	w.until("billing applies an event", func() bool { return w.Failed() || w.lastBilled.Load() > since.UnixNano() })
}

// watchBilling keeps lastBilled current.
func (w *torture) watchBilling(ctx context.Context) error {
	for pause.For(ctx, 100*time.Millisecond) {
		var appliedAt time.Time
		err := w.billing.db.QueryRow(ctx, `SELECT applied_at FROM effects ORDER BY n DESC LIMIT 1`).Scan(&appliedAt)
		if err == nil { // Otherwise Postgres is down, or nothing has been applied yet.
			w.lastBilled.Store(appliedAt.UnixNano())
		}
	}
	return nil
}

// insist repeats a step until it succeeds, because another schedule may have taken away what it needs.
func (w *torture) insist(what string, step func() error) {
	w.Helper()
	var err error
	defer func() {
		if err != nil {
			w.Logf("%s: %v", what, err)
		}
	}()
	w.untilCommand("it succeeds in "+what, func() bool {
		err = step()
		return w.Failed() || err == nil
	})
}

func (w *torture) killProducers() {
	for _, producer := range w.producers {
		producer.End(syscall.SIGKILL)
	}
	const locksOnTheLedger = `pg_locks l JOIN pg_database d ON d.oid = l.database
		WHERE datname = current_database() AND relation = 'ledger'::regclass AND mode <> 'AccessShareLock'`
	for _, source := range w.sources {
		source.untilRows(locksOnTheLedger, 0)
	}
}

// stopCleanly requires each relay and consumer to have lived until now, and to stop without an error.
func (w *torture) stopCleanly() {
	for _, a := range slices.Concat(w.relays, w.consumers) {
		a.End(syscall.SIGTERM)
		w.Zero(a.State().ExitCode(), "%s ends with %s", a.name, a.State())
	}
}
