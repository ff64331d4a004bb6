package integration

import (
	"slices"
	"strings"
	"testing"

	"github.com/tailpost/tailpost/integration/internal/proxy"
	"github.com/tailpost/tailpost/internal/ops/status"
	"github.com/tailpost/tailpost/internal/wire"
	"github.com/tailpost/tailpost/outbox"
)

func (e *env) burnTransactionIDs(n int) {
	e.exec(strings.Repeat(`BEGIN; SELECT pg_current_xact_id(); COMMIT;`, n))
}

func TestLocalRestoreIntoLowerTransactionIDs(t *testing.T) {
	e := newEnv(t)
	e.burnTransactionIDs(300)
	old := e.startRelay()
	e.emit("orders", 10)
	e.wantStream("orders")
	old.stop()
	e.emit("orders", 5)
	e.exec(`SELECT tailpost.sequence()`)
	e.emit("orders", 5) // never sequenced
	highest := value[int](e, `SELECT max(txid::text::bigint) FROM tailpost.outbox`)
	dump := e.postgresTool("pg_dump", "", e.dbURL)

	e = e.withDatabase(e.startPostgres().URL("postgres"))
	e.postgresTool("psql", dump, "--set=ON_ERROR_STOP=1", e.dbURL)
	e.emit("orders", 5) // before any relay has seen the copy
	e.startRelay()
	e.wantStream("orders")

	// The new server now uses the transaction ids that the old rows carry.
	e.burnTransactionIDs(highest - value[int](e, `SELECT pg_current_xact_id()::text::bigint`) + 1)
	e.wantStream("orders")
	e.do("flushall")
	e.wantStream("orders")
}

func TestLocalFailoverToAStandbyThatWasBehind(t *testing.T) {
	e := bareEnv(t).withNewRedis()
	primary := e.startPostgres()
	e = e.withDatabase(primary.URL("postgres")).migrated()
	link, replication := e.proxyFor(primary.URL("postgres"))
	standby, err := primary.StartStandby(e.ctx, "fsync=off", "primary_conninfo="+replication)
	e.NoError(err)
	t.Cleanup(standby.Remove)
	promoted := e.withDatabase(standby.URL("postgres"))

	both := "postgres://postgres@" + primary.Addr() + "," + standby.Addr() + "/postgres?sslmode=disable&target_session_attrs=read-write"
	e.withDatabase(both).startRelay()
	e.emit("orders", 10)
	e.wantStream("orders")
	promoted.untilRows("tailpost.outbox", 11)
	link.Set(proxy.Cut)
	survivors := e.sent.ids("orders")
	for range 5 {
		e.wantStream("orders") // these die with the primary, though Redis has them
	}
	before := e.length("orders")
	primary.Crash()

	promoted.exec(`SELECT pg_promote()`)
	for range 10 { // under the very batch numbers and ids of the lost ones
		promoted.emit("orders", 1)
	}
	fresh := e.sent.ids("orders")[before:]
	e.untilLength("orders", before+len(survivors)+len(fresh))
	e.Equal(slices.Concat(survivors, fresh), eventIDs(e.entries("orders"))[before:])
}

func TestLocalPostgresCrashLosesNothing(t *testing.T) {
	e := bareEnv(t).withNewRedis()
	server := e.startPostgres()
	e = e.withDatabase(server.URL("postgres")).migrated()
	e.withDatabase(e.dbURL + "&synchronous_commit=off").startRelay()
	for range 2 {
		e.emit("orders", 10)
		e.wantStream("orders")
		server.Crash()
		e.NoError(server.Start(e.ctx))
		e.db.Reset()
	}
	e.wantStream("orders")
}

func TestClonedDatabaseIsHaltedUntilItIsRenewed(t *testing.T) {
	e := newEnv(t)
	name := value[string](e, `SELECT current_database()::text`)
	e.db.Reset()
	clone := e.withDatabase(e.createDatabase("TEMPLATE " + name))
	relays := []embedded{e.startRelay(), clone.startRelay()}
	stops := []func(){e.load("orders"), clone.load("orders")}
	e.untilLogged(atWarn("cause", "`tailpost source renew`"))
	stops[0]()
	stops[1]()

	clone.tailpost("source", "renew", "--yes")
	relays[0].stop()
	e.startRelay()
	e.emit("orders", 1)
	clone.emit("orders", 1)
	e.until("both databases' events have arrived", func() bool {
		arrived := eventIDs(e.entries("orders"))
		return !slices.ContainsFunc(e.sent.ids("orders"), func(id string) bool { return !slices.Contains(arrived, id) })
	})
	for _, db := range []*env{e, clone} {
		db.untilRows(lanesHeldAs, 0, wire.HoldCloned)
	}
}

func TestRowsCopiedInAreFoundByDoctorAndRescanned(t *testing.T) {
	e := newEnv(t)
	e.startRelay()
	e.write(outbox.Event{ID: "first", Stream: "orders"})
	e.wantEntries("orders", "first")
	e.exec(`INSERT INTO tailpost.outbox (txid, event_id, stream, payload) VALUES ('5', 'low', 'orders', ''), ('4000000000', 'high', 'orders', '')`)
	e.Contains(e.finding("unsequenced", status.Problem).Cure, "tailpost source rescan")

	e.tailpost("source", "rescan")
	e.wantEntries("orders", "first", "low", "high")
	e.finding("unsequenced", status.OK)
}

// finding requires doctor to make a check at the given level.
func (e *env) finding(check string, level status.Level) status.Finding {
	e.Helper()
	findings := ask[[]status.Finding](e, "doctor")
	i := slices.IndexFunc(findings, func(f status.Finding) bool { return f.Check == check && f.Level == level })
	e.GreaterOrEqual(i, 0, "no %s finding on %s in %v", level, check, findings)
	return findings[i]
}

func TestForeignMarkerInARedisThatRefusesWritesIsNoClone(t *testing.T) {
	e := newEnv(t)
	r := e.startRelay()
	e.wantStream("orders")
	r.stop()
	own := "tailpost:" + e.sourceID()
	e.do("xgroup", "destroy", "orders", own)
	e.do("xgroup", "create", "orders", own, "$")
	e.do("xgroup", "createconsumer", "orders", own, "at:1.0:9:9:01900000-0000-7000-8000-000000000000")
	e.do("config", "set", "min-replicas-to-write", 1)
	before := e.info("cmdstat_evalsha:calls=")
	r = e.startRelay()
	e.until("the relay has tried many times", func() bool { return e.info("cmdstat_evalsha:calls=") > before+10 })

	e.do("config", "set", "min-replicas-to-write", 0)
	e.write(outbox.Event{ID: "after", Stream: "orders"})
	e.wantEntries("orders", "e1", "e1", "after")
	e.Zero(e.metric(r.metrics, "tailpost_holds_total", "cloned"))
}

func TestRescanMissesNoTransactionThatWasOpen(t *testing.T) {
	e := newEnv(t)
	e.startRelay()
	tx := e.begin()
	e.execIn(tx, `SELECT tailpost.emit('orders', '', event_id => 'open'); SAVEPOINT s; SELECT tailpost.emit('orders', '', event_id => 'nested')`)
	e.exec(`INSERT INTO tailpost.outbox (txid, event_id, stream, payload) VALUES ('4000000000', 'copied', 'orders', '')`)
	e.tailpost("source", "rescan")
	e.untilLength("orders", 1)

	e.NoError(tx.Commit(e.ctx))
	e.write(outbox.Event{ID: "last", Stream: "orders"})
	e.wantEntries("orders", "copied", "open", "nested", "last")
}
