package integration

import (
	"testing"

	"github.com/tailpost/tailpost/internal/ops/status"
	"github.com/tailpost/tailpost/internal/ops/status/cure"
	"github.com/tailpost/tailpost/internal/support/localstack"
	"github.com/tailpost/tailpost/outbox"
	"github.com/tailpost/tailpost/relay"
)

func TestTheCuresForANewInstallationWork(t *testing.T) {
	e := bareEnv(t).withEmptyDatabase().withNewRedis()
	c := e.untilCure(cure.Migrate())
	c.run("migrate up")
	c.untilGone()

	withoutPostgres := e.withDatabase("postgres://" + e.freeAddress() + "/shop")
	withoutPostgres.untilCure(cure.CheckPostgres()).untilGoneAt(e)
	withoutRedis := e.withRedis("redis://" + e.freeAddress())
	withoutRedis.untilCure(cure.FixRedisFirst()).untilGoneAt(e)
	withoutRedis.untilCure(cure.CheckRedis()).untilGoneAt(e)

	c = e.untilCure(cure.StartRelay())
	starting := c.atTerminal("exec " + c.take("relay"))
	starting.Env = append(starting.Env, "TAILPOST_LISTEN=off")
	e.start(starting)
	c.untilGone()
	e.wantStream("orders")
	e.withNewRedis().untilCure(cure.UseRelaysRedis()).untilGoneAt(e)
}

func TestTheCuresForRedissSettingsWork(t *testing.T) {
	e := newEnv(t)
	e.do("config", "set", "maxmemory-policy", "allkeys-lru")
	e.do("acl", "setuser", "default", "-info")

	c := e.untilCure(cure.AllowInfo())
	e.do("acl", "setuser", "default", "+info")
	c.untilGone()

	c = e.untilCure(cure.StopEviction())
	e.do("config", "set", "maxmemory-policy", "noeviction")
	c.untilGone()

	c = e.untilCure(cure.LimitMemory())
	e.do("config", "set", "maxmemory", 1<<30)
	c.untilGone()

	c = e.untilCure(cure.TurnOnAppendOnly())
	e.do("config", "set", "appendonly", "yes")
	c.untilGone()

	e.set("cache", relay.StreamSettings{Mode: relay.ModePubSub})
	e.withRedis(e.redisURL + "/1").untilCure(cure.SeparatePubSub()).untilGoneAt(e)
}

func TestTheGrantsThatDoctorPrintsLetARoleRunTheRelay(t *testing.T) {
	e := newEnv(t)
	relayer, role := e.asNewRole()
	e.exec(`GRANT USAGE ON SCHEMA tailpost TO ` + role)
	statements := relayer.finding("grants", status.Problem).Cure
	e.Contains(statements, cure.Grant(`"`+role+`"`, []string{"SELECT ON tailpost.outbox"}))
	e.exec(statements)
	relayer.finding("grants", status.OK)
	relayer.startRelay()
	e.wantStream("orders")

	e.exec(`REVOKE DELETE ON tailpost.outbox FROM ` + role)
	c := relayer.untilCure(cure.Grant(`"`+role+`"`, []string{"DELETE ON tailpost.outbox"}))
	e.exec(c.text)
	c.untilGone()
}

func TestTheCuresForRowsWithForeignTransactionIDsWork(t *testing.T) {
	e := newEnv(t)
	e.write(outbox.Event{ID: "first", Stream: "orders"})
	e.sequenceAll()
	e.moveToALaterEpoch()
	c := e.untilCure(cure.AwaitRelay())
	e.startRelay()
	c.untilGone()
	e.wantEntries("orders", "first")

	e.exec(`INSERT INTO tailpost.outbox (txid, event_id, stream, payload) VALUES ('5', 'copied', 'orders', '')`)
	c = e.untilCure(cure.Rescan())
	c.run("source rescan")
	e.wantEntries("orders", "first", "copied")
}

func TestLocalTheCuresForTheWrongKindOfServerWork(t *testing.T) {
	e := bareEnv(t)
	// The harness's servers have fsync off on their command lines, where no setting can undo it.
	primary, err := localstack.StartPostgres(e.ctx)
	e.NoError(err)
	e.Cleanup(primary.Remove)
	e = e.withDatabase(primary.URL("postgres")).migrated()

	node := e.startRedis("cluster-enabled yes")
	e = e.withRedis(node.URL())
	e.NoError(e.redis.ClusterAddSlotsRange(e.ctx, 0, 16383).Err())
	e.untilCure(cure.UseClusterURL()).untilGoneAt(e.withRedis("redis+cluster://" + node.Addr()))

	standby, err := primary.StartStandby(e.ctx, "fsync=off")
	e.NoError(err)
	e.Cleanup(standby.Remove)
	e.withDatabase(standby.URL("postgres")).untilCure(cure.UsePrimary()).untilGoneAt(e)

	e.exec(`ALTER SYSTEM SET fsync = off`)
	e.exec(`SELECT pg_reload_conf()`)
	c := e.untilCure(cure.TurnOnFsync())
	e.exec(`ALTER SYSTEM SET fsync = on`)
	e.exec(`SELECT pg_reload_conf()`)
	c.untilGone()
}
