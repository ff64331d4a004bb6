package integration

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tailpost/tailpost/consumerkit"
	"github.com/tailpost/tailpost/outbox"
)

var (
	purgeBilling = []string{"group", "drop", "orders", "billing", "--purge"}
	dropOrders   = []string{"stream", "drop", "orders"}
)

func withYes(command []string, flags ...string) []string {
	return slices.Concat(command, []string{"--yes"}, flags)
}

// untilConsumerReports waits until Redis has the report of a running consumer.
func (e *env) untilConsumerReports() {
	e.Helper()
	e.until("a consumer has reported", func() bool { return strings.Contains(e.hashes("*:reports:*"), `"version"`) })
}

// holdKey writes a key's two events, and waits until home has one more dead letter and one more parked event.
// home's consumer has to fail every event for good.
func (e *env) holdKey(home *env, key string) {
	e.Helper()
	letters := home.count("tailpost.dead_letters")
	parked := home.count("tailpost.parked")
	e.account(key, key+" 1", key+" 2")
	home.untilLetters(letters + 1)
	home.untilParked(parked + 1)
}

// storedRows counts the ids, dead letters and parked events.
func (e *env) storedRows() int {
	return e.count("tailpost.inbox") + e.count("tailpost.dead_letters") + e.count("tailpost.parked")
}

func TestPurgeRefusesWhileAConsumerRuns(t *testing.T) {
	e := newEnv(t)
	e.startRelay()
	e.emit("orders", 3)
	stop := e.consume(consumerkit.Config{}, apply)
	e.untilEffects(3)
	e.untilConsumerReports()
	e.wantNothingDone(withYes(purgeBilling), "is running")

	stop()
	_, agree := e.tryAtTerminal(purgeBilling...)
	stop = e.consume(consumerkit.Config{}, apply)
	e.untilConsumerReports()
	e.Contains(agree().errors, "is running", "it started during the question")

	// A plain drop deletes the consumer's report, so the purge's plan may not see it.
	e.tailpost("group", "drop", "orders", "billing", "--yes")
	e.Contains(e.try(withYes(purgeBilling)...).errors, "is running")
	e.emit("orders", 1)
	e.wantApplied("orders")

	stop()
	e.tailpost(withYes(purgeBilling)...)
	e.Zero(e.storedRows())
}

func TestDroppedGroupsDatabaseIsAskedForUntilItIsPurged(t *testing.T) {
	e := newEnv(t)
	billing := e.withNewDatabase()
	e.startRelay()
	e.parkKeys(billing, "ada")
	e.tailpost("group", "drop", "orders", "billing", "--yes")

	erase := []string{"erase", "--key", "ada", "--yes"}
	partial := e.try(erase...)
	e.Equal(1, partial.code)
	e.Contains(partial.out, "database "+billing.sourceID())
	e.Contains(e.try("replay", "orders", "--group", "billing", "--yes").errors, "name a new group")
	e.untilSwept()
	_, isBack := e.group("orders", "billing")
	e.False(isBack)

	e.tailpost(withYes(purgeBilling, "--consumer-database-url", billing.dbURL)...)
	e.Zero(billing.storedRows())
	e.tailpost(erase...)
}

func TestCommandsLeaveWhatCameFromAnotherNamespace(t *testing.T) {
	a := newEnv(t)
	b := a.withNewDatabase()
	a.tailpost("source", "namespace", "a")
	b.tailpost("source", "namespace", "b")
	for _, service := range []*env{a, b} {
		service.startRelay()
		service.emit("orders", 1)
	}
	a.untilLength("a:orders", 1)
	a.untilLength("b:orders", 1)
	// Service b consumes a's stream, and its own stream of the same name, into its own database.
	stopBilling := b.consume(consumerkit.Config{Namespace: "a"}, failWithType)
	b.untilLetters(1)
	a.holdKey(b, "ada")
	b.untilRows("tailpost.horizons", 1)
	stopBilling()
	b.forgetNamespaces() // Otherwise the commands would not even see these rows.
	ofA := b.storedRows()
	stopAudit := b.consume(consumerkit.Config{Group: "audit"}, apply)
	b.untilEffects(1)
	b.untilRows("tailpost.places WHERE group_name = 'audit' AND database <> ''", 1)
	stopAudit()

	const named = `what group "billing" of stream "orders" has stored`
	b.Contains(b.tailpost("erase", "--key", "ada", "--yes"), named)
	for _, command := range [][]string{purgeBilling, dropOrders} {
		done := b.try(withYes(command)...)
		b.Zero(done.code, done.errors)
		b.Contains(done.errors, named)
	}
	b.Equal(ofA, b.storedRows())
	b.Equal([]string{a.sourceID()}, column[string](b, `SELECT source FROM tailpost.horizons`))

	a.tailpost(withYes(dropOrders, "--consumer-database-url", b.dbURL)...)
	b.Zero(b.storedRows())
}

// This is the state just after an upgrade, if Redis has no report.
func TestCommandsReachAGroupWhoseDatabaseWasNeverRecorded(t *testing.T) {
	e := newEnv(t)
	r := e.startRelay()
	stop := e.consume(consumerkit.Config{}, failWithType)
	e.holdKey(e, "ada")
	e.holdKey(e, "bob")
	stop()
	r.stop()
	e.exec(`DELETE FROM tailpost.places; DELETE FROM tailpost.horizons`)
	e.NoError(e.redis.Del(e.ctx, e.keys("*:reports:*")...).Err())

	e.tailpost("erase", "--key", "ada", "--yes")
	e.Equal([]string{"bob"}, column[string](e, `SELECT key FROM tailpost.dead_letters`))

	// Once the stream has no trace of the group either, there is no telling whose rows they are.
	e.do("xgroup", "destroy", "orders", "billing")
	e.exec(`DELETE FROM tailpost.places; UPDATE tailpost.lanes SET groups = '{}'`)
	doubt := e.try("erase", "--key", "bob", "--yes")
	e.Equal(1, doubt.code)
	e.Contains(doubt.out, "tailpost group create orders billing")
	e.Len(e.letters(), 1)

	e.tailpost("group", "create", "orders", "billing")
	e.tailpost(withYes(dropOrders)...)
	e.Zero(e.storedRows())
}

func TestDropRefusesWhatWasStoredWhileItAsked(t *testing.T) {
	for name, command := range map[string][]string{"group": purgeBilling, "stream": dropOrders} {
		for what, cfg := range map[string]consumerkit.Config{
			"dead letter":  {MaxAttempts: 1},
			"parked event": {Backoff: backoff(time.Hour)},
		} {
			t.Run(name+" "+what, func(t *testing.T) {
				e := newEnv(t)
				e.tailpost("group", "create", "orders", "billing")
				e.startRelay()
				e.emit("orders", 1)
				e.untilLength("orders", 1)
				failed := func() int { return e.count("tailpost.dead_letters") + e.count("tailpost.parked") }

				_, agree := e.tryAtTerminal(command...)
				stop := e.consume(cfg, failWithKey)
				e.until("the event is stored", func() bool { return failed() == 1 })
				stop()
				e.Contains(agree().errors, "has stored more since the count")
				e.Equal(1, failed())

				_, agree = e.tryAtTerminal(command...)
				e.Zero(agree().code)
				e.Zero(e.storedRows())
			})
		}
	}
}

func TestStreamDropThatFailsAtAnyStepDoesNoHarmAndCanBeRunAgain(t *testing.T) {
	e := newEnv(t)
	billing := e.withNewDatabase()
	r := e.startRelay()
	stop := billing.consume(consumerkit.Config{}, failWithType)
	e.holdKey(billing, "ada")
	stop()
	r.stop()
	e.exec(`DELETE FROM tailpost.places`) // Only the reports in Redis tell of the database now.
	stored := billing.storedRows()
	drop := withYes(dropOrders, "--consumer-database-url", billing.dbURL)

	e.do("acl", "setuser", "operator", "on", ">CHANGE-ME", "~*", "allcommands", "-del")
	e.Contains(e.asRedisUser("operator").try(drop...).errors, "Run it again")
	e.Equal(2, e.length("orders"))
	e.Equal(stored, billing.storedRows(), "while Redis has the entries")

	billing.exec(`
		CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RAISE ''not now''; END';
		CREATE TRIGGER refuse BEFORE DELETE ON tailpost.inbox EXECUTE FUNCTION refuse()`)
	e.Contains(e.try(drop...).errors, "not now")
	e.Empty(e.keys("*"))
	e.wantNothingDone(withYes(dropOrders), billing.sourceID())

	billing.exec(`DROP TRIGGER refuse ON tailpost.inbox`)
	e.tailpost(drop...)
	e.Zero(billing.storedRows())
	e.Zero(e.count("tailpost.places"))
}

func TestStreamDropLetsNoRunningConsumerApplyAnEventAgain(t *testing.T) {
	e := newEnv(t)
	r := e.startRelay()
	e.emit("orders", 3)
	e.consume(consumerkit.Config{}, apply)
	e.untilEffects(3)
	e.untilAcknowledged("billing", "orders")
	e.untilConsumerReports()
	r.stop()

	// The command has to wait for the catalog before it can delete the entries.
	catalogLock := e.begin()
	e.execIn(catalogLock, `SELECT pg_advisory_xact_lock(1952541036, 2)`)
	_, agree := e.tryAtTerminal(dropOrders...)
	finished := make(chan outcome, 1)
	go func() { finished <- agree() }()
	e.untilRows(`pg_stat_activity WHERE datname = current_database() AND wait_event = 'advisory'`, 1)

	// Meanwhile an event comes a second time, as after a refill.
	e.NoError(e.redis.XAdd(e.ctx, &redis.XAddArgs{Stream: "orders", Values: e.entries("orders")[0].Values}).Err())
	e.untilAcknowledged("billing", "orders")
	e.NoError(catalogLock.Rollback(e.ctx))

	done := <-finished
	e.Zero(done.code, done.errors)
	e.ElementsMatch(e.sent.ids("orders"), e.effects())
	e.Zero(e.storedRows())
}

func TestReplayNamesTheZoneOfItsStart(t *testing.T) {
	e := newEnv(t)
	e.startRelay()
	e.write(outbox.Event{Stream: "orders"})
	e.untilRows("tailpost.lanes WHERE shards = 1", 1)
	e.untilLength("orders", 1)
	cmd := e.command(shared.binary, "replay", "orders", "--dry-run")
	cmd.Env = append(cmd.Env, "TZ=Asia/Tokyo")
	e.Regexp(`from [\d-]+ [\d:]+ JST on`, e.succeed(cmd))
}
