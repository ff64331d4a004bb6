package integration

import (
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/tailpost/tailpost/consumerkit"
	"github.com/tailpost/tailpost/internal/source/catalog"
	"github.com/tailpost/tailpost/internal/support/localstack"
	"github.com/tailpost/tailpost/internal/wire"
	"github.com/tailpost/tailpost/relay"
)

func TestLocalSentinelFailoverThatLosesWrites(t *testing.T) {
	e := bareEnv(t).withNewDatabase()
	master := e.startRedis("repl-diskless-sync-delay 0")
	replica := e.withRedis(e.startRedis("replicaof 127.0.0.1 " + strconv.Itoa(master.Port)).URL())
	e.until("the replica has synced", func() bool { return strings.Contains(replica.redis.Info(e.ctx).Val(), "master_link_status:up") })
	sentinel := e.startRedis("sentinel monitor main 127.0.0.1 "+strconv.Itoa(master.Port)+" 1",
		"sentinel down-after-milliseconds main 3000", "sentinel failover-timeout main 5000")
	watcher := e.withRedis(sentinel.URL())
	e.until("the Sentinel knows the replica", func() bool { return strings.Contains(watcher.redis.Info(e.ctx).Val(), "slaves=1") })

	e = e.withRedis("redis+sentinel://" + sentinel.Addr() + "?master_name=main")
	e.startRelay()
	e.consume(consumerkit.Config{}, apply)
	stop := e.load("orders")
	replica.untilLength("orders", 20)

	// The replica can no longer sync, and the master goes on without it.
	e.do("acl", "setuser", "default", "-psync", "-sync")
	e.do("client", "kill", "type", "replica")
	e.untilLength("orders", e.length("orders")+50)
	e.Less(replica.length("orders"), e.length("orders"))
	master.Crash()

	e.untilSent("orders", 50)
	stop()
	e.wantStream("orders")
	e.wantApplied("orders")
}

// A cluster is three masters, each with a third of the slots.
type cluster struct {
	servers []localstack.Redis
	nodes   []*env
}

func (e *env) withCluster() (*env, cluster) {
	var c cluster
	var hosts []string
	for i := range 3 {
		server := e.startRedis("cluster-enabled yes", "cluster-require-full-coverage no", "cluster-node-timeout 3000")
		node := e.withRedis(server.URL())
		e.NoError(node.redis.ClusterAddSlotsRange(e.ctx, i*16384/3, (i+1)*16384/3-1).Err())
		node.do("cluster", "set-config-epoch", i+1)
		c.servers, c.nodes, hosts = append(c.servers, server), append(c.nodes, node), append(hosts, server.Addr())
		node.do("cluster", "meet", "127.0.0.1", c.servers[0].Port)
	}
	for _, node := range c.nodes {
		e.until("the cluster has formed", func() bool {
			info := node.redis.ClusterInfo(e.ctx).Val()
			return strings.Contains(info, "cluster_state:ok") && strings.Contains(info, "cluster_slots_ok:16384")
		})
	}
	return e.withRedis("redis+cluster://" + strings.Join(hosts, ",")), c
}

func (c cluster) slot(key string) int {
	return int(c.nodes[0].redis.ClusterKeySlot(c.nodes[0].ctx, key).Val())
}

// move takes a key's slot to another node, key by key, as redis-cli does.
func (c cluster) move(key string, from, to int) {
	source, target, slot := c.nodes[from], c.nodes[to], c.slot(key)
	id := func(node *env) string { return node.redis.ClusterMyID(node.ctx).Val() }
	target.do("cluster", "setslot", slot, "importing", id(source))
	source.do("cluster", "setslot", slot, "migrating", id(target))
	source.until("the slot is empty", func() bool {
		keys := source.redis.ClusterGetKeysInSlot(source.ctx, slot, 1).Val()
		for _, key := range keys {
			source.do("migrate", "127.0.0.1", c.servers[to].Port, key, 0, 5000, "replace")
		}
		return len(keys) == 0
	})
	target.do("cluster", "setslot", slot, "node", id(target))
	source.do("cluster", "setslot", slot, "node", id(target))
}

func TestLocalClusterLosesANodeAndMovesASlot(t *testing.T) {
	e, c := bareEnv(t).withNewDatabase().withCluster()
	streams := []string{"b", "c", "a", "x}y", "{a}z"}
	for node, stream := range streams[:3] {
		e.Equal(node, c.slot(stream)*3/16384)
	}
	r := e.startRelay()
	for _, stream := range streams {
		e.consume(consumerkit.Config{Stream: stream, Concurrency: 1}, apply)
	}
	stop := e.load(streams...)
	e.untilEffects(50)

	c.move("b", 0, 2)
	e.untilLength("b", e.length("b")+10)

	c.servers[1].Crash()
	e.untilHeld("c", wire.HoldRefused)
	e.untilLength("a", e.length("a")+10)
	e.until("the relay is ready", func() bool { return r.Ready() == nil })
	e.NoError(c.servers[1].Start(e.ctx)) // empty
	e.untilLength("c", 1)

	stop()
	for _, stream := range streams {
		e.wantStream(stream)
	}
	e.wantApplied(streams...)
	e.wantNeverLogged("CROSSSLOT")
}

func TestLocalShardsSpreadOverACluster(t *testing.T) {
	e, c := bareEnv(t).withNewDatabase().withCluster()
	e.set("orders", relay.StreamSettings{Shards: 2})
	e.startRelay()
	e.consume(consumerkit.Config{}, apply)
	e.consume(consumerkit.Config{Name: "second"}, apply)
	stop := e.load("orders")
	e.untilEffects(50)
	e.tailpost("stream", "set", "orders", "--shards", "8")
	e.untilSent("orders", 100)
	stop()
	e.wantApplied("orders")
	for _, node := range c.nodes {
		e.NotEmpty(node.keys("orders:*"))
	}
}

func TestLocalThreeRelaysThroughPgBouncer(t *testing.T) {
	e := bareEnv(t).withNewRedis()
	server := e.startPostgres()
	pooler, err := server.StartPgBouncer(e.ctx, "default_pool_size = 3\nserver_round_robin = 1")
	e.NoError(err)
	t.Cleanup(pooler.Remove)
	pooled := e.withDatabase(pooler.URL("postgres"))
	pooled.tailpost("migrate", "up")
	e = e.withDatabase(server.URL("postgres")).migrated()

	relays := map[string]relayProcess{}
	for _, name := range []string{"a", "b", "c"} {
		relays[name] = pooled.spawnRelay(name)
	}
	for _, mode := range []string{"cache_describe", "exec", "simple_protocol"} {
		pooled.withDatabase(pooled.dbURL+"&default_query_exec_mode="+mode).consume(consumerkit.Config{Name: mode}, apply)
	}
	stop := e.load("orders")
	for range 2 {
		e.untilEffects(e.count("effects") + 50)
		worker, err := catalog.Worker(e.ctx, e.db)
		e.NoError(err)
		relays[worker].End(syscall.SIGTERM)
		e.do("flushall")
	}
	stop()
	e.wantStream("orders")
	e.wantApplied("orders")
	pooled.tailpost("status")
	e.wantNoOutage()
}
