package integration

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strconv"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/tailpost/tailpost/consumerkit"
	"github.com/tailpost/tailpost/internal/ops/status"
	"github.com/tailpost/tailpost/internal/pg/schema"
	"github.com/tailpost/tailpost/internal/support/localstack"
	"github.com/tailpost/tailpost/migrations"
	"github.com/tailpost/tailpost/relay"
)

// An upgrade is a database on which a release's programs run, under that release's grants and ACL.
type upgrade struct {
	*env
	as                 roles
	producer, consumer *localstack.Process
	relayURL           string
}

func beginUpgrade(t *testing.T, r *release) upgrade {
	e := bareEnv(t).withEmptyDatabase().withNewRedis()
	e.tailpostOf(r, "migrate", "up")
	e.exec(effectsTable + `;
		CREATE TABLE produced (n int, event_id text, key text);
		GRANT INSERT ON produced TO PUBLIC;
		SELECT tailpost.set_stream('orders', shards => 4)`)
	as := e.grant(e.fileOf(r, "deploy"))
	address := e.freeAddress()
	as.relay.spawnOf(r, "tailpost", "relay", "--listen", address)
	return upgrade{
		env: e, as: as, relayURL: "http://" + address,
		producer: as.producer.spawnOf(r, "producer"), consumer: as.consumer.spawnOf(r, "consumer"),
	}
}

func (u upgrade) untilMoreAreProduced() {
	before := u.count("produced")
	u.until("the producer has written more", func() bool { return u.count("produced") > before+100 })
}

// migrate does so under traffic, and starts today's relay. It returns how many events the older consumer applied.
func (u upgrade) migrate() int {
	u.untilEffects(100)
	u.tailpost("migrate", "up")
	applied := u.count("effects")
	u.untilStatus(u.relayURL+"/readyz", http.StatusServiceUnavailable)
	u.untilMoreAreProduced()
	u.as.relay.spawnRelay("today")
	u.untilWorking("today")
	u.untilMoreAreProduced()
	return applied
}

// finish stops the producer, and requires each event to be applied once, in order and at its first attempt.
func (u upgrade) finish(appliedByOlder int) {
	u.producer.End(syscall.SIGTERM)
	u.Zero(u.producer.State().ExitCode(), "no write of the producer failed")
	u.untilEffects(u.count("produced"))
	u.untilAcknowledged("billing", "orders:0", "orders:1", "orders:2", "orders:3")
	u.wantSame(column[string](u.env, `SELECT event_id FROM produced ORDER BY key, n`),
		column[string](u.env, `SELECT event_id FROM effects ORDER BY key, n`), "the table of effects")
	u.Equal(appliedByOlder, u.count(`effects WHERE worker = 'released'`), "the older consumer applied nothing after the migration")
	u.Zero(u.count(`effects WHERE attempt > 1`))
	u.Empty(u.letters())

	for _, finding := range ask[[]status.Finding](u.as.relay, "doctor") {
		// The older consumers report that they cannot work, which is true.
		u.False(finding.Level == status.Problem && finding.Check != "consumers", finding.Text)
	}
	u.wantNothingDenied()
}

// A recorder is a receiver for push that notes the ids of each key's requests.
type recorder struct {
	mu    sync.Mutex
	byKey map[string][]string
}

func (r *recorder) ServeHTTP(_ http.ResponseWriter, request *http.Request) {
	r.mu.Lock()
	defer r.mu.Unlock()
	key := request.Header.Get("Ce-Subject")
	r.byKey[key] = append(r.byKey[key], request.Header.Get("Ce-Id"))
}

// received returns the ids by key and then in order, without immediate repeats, and counts those repeats.
func (r *recorder) received() (ids []string, repeats int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for key := range 16 {
		all := r.byKey[strconv.Itoa(key)]
		distinct := slices.Compact(slices.Clone(all))
		ids = append(ids, distinct...)
		repeats += len(all) - len(distinct)
	}
	return ids, repeats
}

func TestReleased6IsStoppedByTheMigrationAndNothingIsLostOrDoubled(t *testing.T) {
	const inFlight = 2
	u := beginUpgrade(t, release6)
	hooks := &recorder{byKey: map[string][]string{}}
	receiver := httptest.NewServer(hooks)
	defer receiver.Close()
	pushArgs := []string{"push", "orders", "hooks", "--url", receiver.URL, "--concurrency", strconv.Itoa(inFlight), "--listen"}
	olderPush := u.freeAddress()
	u.as.consumer.spawnOf(release6, "tailpost", append(pushArgs, olderPush)...)
	u.until("it has pushed some", func() bool { return u.count(idsOfGroupAtSchemaSix, "hooks") >= 50 })

	appliedByOlder := u.migrate()
	u.untilStatus("http://"+olderPush+"/readyz", http.StatusServiceUnavailable)
	// The older programs are left running. They must stand aside by themselves.
	u.as.consumer.consume(consumerkit.Config{}, apply)
	u.start(u.as.consumer.command(shared.binary, append(pushArgs, "off")...))
	u.until("today's consumer works", func() bool { return u.count(`effects WHERE worker = ''`) > 0 })
	u.producer.End(syscall.SIGTERM)

	want := column[string](u.env, `SELECT event_id FROM produced ORDER BY key::int, n`)
	u.untilRows(inboxRowsOfGroup, len(want), "hooks")
	pushed, repeats := hooks.received()
	u.wantSame(want, pushed, "the receiver")
	u.LessOrEqual(repeats, inFlight, "only a request that was in flight during the migration is sent again")
	u.finish(appliedByOlder)
}

func TestReleased4IsStoppedByTheMigrationAndNothingIsLostOrDoubled(t *testing.T) {
	u := beginUpgrade(t, release4)
	appliedByOlder := u.migrate()
	// A consumer of this release keeps its shards although it cannot work, so it has to be stopped.
	u.consumer.End(syscall.SIGTERM)
	u.as.consumer.consume(consumerkit.Config{}, apply)
	u.finish(appliedByOlder)
}

func TestSchemaThatNeedsALaterProgramStopsThisOne(t *testing.T) {
	e := newEnv(t)
	r := e.startRelay()
	consumer, err := consumerkit.New(e.config(consumerkit.Config{}), apply)
	stop := e.run(consumer, err)
	e.emit("orders", 1)
	e.untilAcknowledged("billing", "orders")

	e.requireLaterPrograms()
	e.do("xadd", "orders", "*", "event_id", "late", "type", "", "key", "k", "created_at", time.Now().Format(time.RFC3339), "payload", "")
	e.until("neither is ready", func() bool { return r.Ready() != nil && consumer.Ready() != nil })
	e.ErrorContains(r.Ready(), "upgrade")
	e.ErrorContains(consumer.Ready(), "upgrade")
	e.Len(e.effects(), 1)
	e.Empty(e.letters())
	e.emit("orders", 1) // producers are never stopped

	stop()
	e.ErrorIs(consumer.Run(e.ctx), schema.ErrProgramOutdated)
	another, err := relay.New(relay.Config{DB: e.db, Redis: e.redis})
	e.NoError(err)
	e.ErrorIs(another.Run(e.ctx), schema.ErrProgramOutdated)
}

func TestNewerSchemaThatAllowsThisProgramIsAccepted(t *testing.T) {
	e := newEnv(t)
	e.exec(fmt.Sprintf(`CREATE OR REPLACE FUNCTION tailpost.schema_version() RETURNS int LANGUAGE sql STABLE RETURN %d`, schema.Latest+1))
	e.startRelay()
	e.consume(consumerkit.Config{}, apply)
	e.emit("orders", 3)
	e.wantApplied("orders")
}

// atVersion6 applies the released migrations only.
func (e *env) atVersion6() *env {
	all := e.tailpost("migrate", "print")
	later := e.tailpost("migrate", "print", "--from", "6")
	e.exec(all[:len(all)-len(later)])
	return e
}

// lockAsPgDumpDoes returns the transaction that holds the locks, and its process id.
func (e *env) lockAsPgDumpDoes() (dump pgx.Tx, pid int) {
	dump = e.begin()
	e.execIn(dump, `SET LOCAL application_name = 'pg_dump'`)
	for _, table := range column[string](e, `SELECT 'tailpost.' || tablename FROM pg_tables WHERE schemaname = 'tailpost'`) {
		e.execIn(dump, `LOCK TABLE `+table+` IN ACCESS SHARE MODE`)
	}
	return dump, int(dump.Conn().PgConn().PID())
}

func TestReleased6GoesOnWhileADumpBlocksTheMigration(t *testing.T) {
	u := beginUpgrade(t, release6)
	u.untilEffects(1)
	dump, pid := u.lockAsPgDumpDoes()
	migration := u.start(u.command(shared.binary, "migrate", "up"))
	u.untilPrinted(fmt.Sprintf("session %d", pid))
	u.untilEffects(u.count("produced") + 200)
	u.Equal(6, value[int](u.env, `SELECT tailpost.schema_version()`))

	u.NoError(dump.Commit(u.ctx))
	<-migration.Exited()
	u.Zero(migration.State().ExitCode())
	u.NoError(schema.Check(u.ctx, u.db))
}

func TestBlockedMigrationNamesItsBlockerAndQueuesNobody(t *testing.T) {
	e := bareEnv(t).withEmptyDatabase().atVersion6()
	dump, pid := e.lockAsPgDumpDoes()
	const waitsForATable = `pg_locks WHERE NOT granted AND locktype = 'relation'
		AND database = (SELECT oid FROM pg_database WHERE datname = current_database())`
	const waitsForTheDump = `pg_stat_activity WHERE datname = current_database() AND query LIKE 'SELECT EXISTS (SELECT FROM pg_locks%'`

	ctx, cancel := context.WithCancel(e.ctx)
	defer cancel()
	failure := make(chan error, 1)
	go func() { failure <- migrations.Up(ctx, e.db) }()
	e.untilRows(waitsForTheDump, 1)
	e.Zero(e.count(waitsForATable))
	cancel()
	e.ErrorContains(<-failure, fmt.Sprintf(`session %d (role "postgres", application "pg_dump")`, pid))

	go func() { failure <- migrations.Up(e.ctx, e.db) }()
	e.NoError(dump.Commit(e.ctx))
	e.NoError(<-failure)
	e.NoError(schema.Check(e.ctx, e.db))
}
