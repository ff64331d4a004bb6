package integration

import (
	"fmt"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tailpost/tailpost/consumerkit"
	"github.com/tailpost/tailpost/internal/consumer/store"
	"github.com/tailpost/tailpost/internal/consumer/store/deadletter"
	"github.com/tailpost/tailpost/internal/ops/status"
	"github.com/tailpost/tailpost/internal/redisrun"
	"github.com/tailpost/tailpost/outbox"
)

// inNamespace returns a new database of this namespace, with a relay.
func (e *env) inNamespace(namespace string) *env {
	source := e.withNewDatabase()
	source.tailpost("source", "namespace", namespace)
	source.startRelay()
	return source
}

// writeToKey writes events of the stream orders.
func (e *env) writeToKey(key string, ids ...string) {
	for _, id := range ids {
		e.write(outbox.Event{ID: id, Stream: "orders", Key: key})
	}
}

func TestNamespacesThatShareADatabaseStayApart(t *testing.T) {
	home := newEnv(t)
	a := home.inNamespace("a")
	b := home.inNamespace("b")
	atHome := func(args ...string) []string { return append(args, "--consumer-database-url", home.dbURL) }

	// The stream, the group, the key and the ids are the same in both.
	stopA := home.consume(consumerkit.Config{Namespace: "a"}, failWithType)
	a.writeToKey("ada", "1", "2", "only in a")
	home.untilLetters(1)
	home.untilParked(2)
	a.tailpost("group", "pause", "orders", "billing")
	home.untilRows(pausesThatConsumersSaw, 1)
	stopA()
	ofA := home.storedRows()

	stopB := home.consume(consumerkit.Config{Namespace: "b"}, apply)
	b.writeToKey("ada", "1", "2")
	home.untilEffects(2)
	b.untilRecorded(home, "billing")
	stopB()
	home.Equal([]string{"1", "2"}, home.effects())

	home.Len(ask[[]deadletter.Letter](a, atHome("dlq", "list")...), 1)
	home.Len(ask[[]store.Waiter](a, atHome("parked", "list")...), 1)
	home.Empty(ask[[]deadletter.Letter](b, atHome("dlq", "list")...))
	home.Empty(ask[[]store.Waiter](b, atHome("parked", "list")...))
	home.Equal(status.Applied, ask[status.Trace](b, atHome("trace", "1")...).Groups[0].State)
	ofB := ask[status.Status](b, atHome("status")...).Stream("orders").Group("billing")
	home.Zero(ofB.DeadLetters)
	home.Zero(ofB.Parked)

	b.try(atHome("dlq", "discard", "--all", "--yes")...)
	b.tailpost(atHome("erase", "--key", "ada", "--yes")...)
	b.tailpost(atHome("stream", "drop", "orders", "--yes")...)
	home.Equal(ofA, home.storedRows())
	home.Equal(1, home.count(pausesThatConsumersSaw))
}

func TestFirstNamespaceAdoptsMigratedRowsAndTheSecondCopiesTheIDs(t *testing.T) {
	const manyIDs = 25_000 // more than one step copies
	home := atSchemaSix(t)
	home.storeIDsAtSix("billing", fmt.Sprintf(`SELECT 'id ' || n FROM generate_series(1, %d) n`, manyIDs))
	home.buryAtSix("dead", "held", true)
	home.migrated()
	a := home.inNamespace("a")
	b := home.inNamespace("b")

	home.consume(consumerkit.Config{Namespace: "a"}, apply)
	a.writeToKey("held", "behind the letter")
	a.writeToKey("of a", "id 1", "new")
	home.untilEffects(1)
	home.untilParked(1)

	home.consume(consumerkit.Config{Namespace: "b"}, apply)
	b.writeToKey("held", "id 1", "id 9999", "dead", "new")
	home.untilEffects(2)
	home.Equal([]string{"new"}, home.effectsOfKey("of a"))
	home.Equal([]string{"new"}, home.effectsOfKey("held"), "b skips the migrated ids alone, and a's letter holds nothing")
	home.Equal(2*(manyIDs+2)+1, home.count(inboxRows))
}

// consumeInGroups starts so many groups on one Redis client, and returns once each has applied an event.
func (e *env) consumeInGroups(groups int, client redis.UniversalClient) {
	e.inject("first", "k")
	for i := range groups {
		cfg := e.config(consumerkit.Config{DB: e.db, Group: fmt.Sprint("group ", i)})
		cfg.Redis = client
		e.run(consumerkit.New(cfg, apply))
	}
	e.untilEffects(groups)
}

func (e *env) redisWithPoolOf(size int) *redis.Client {
	options, err := redis.ParseURL(e.redisURL)
	e.NoError(err)
	options.PoolSize = size
	client := redis.NewClient(options)
	e.Cleanup(func() { e.NoError(client.Close()) })
	return client
}

// idleOnHalfThePool waits for so many reads of idle groups. Meanwhile they may block on only half of their pool.
func (e *env) idleOnHalfThePool(reads, poolSize int) {
	readsBefore := e.info("cmdstat_xread:calls=")
	e.until("the groups have waited for entries", func() bool {
		e.LessOrEqual(e.info("blocked_clients:"), poolSize/2)
		return e.info("cmdstat_xread:calls=") > readsBefore+reads
	})
}

func TestIdleGroupsLeaveHalfOfTheirRedisPoolFree(t *testing.T) {
	const groups, poolSize = 8, 6
	e := newEnv(t)
	e.consumeInGroups(groups, e.redisWithPoolOf(poolSize))
	e.idleOnHalfThePool(5*groups, poolSize)
	e.inject("second", "k")
	e.untilEffects(2 * groups)
}

func TestScaleTwoHundredGroupsWorkOnADefaultRedisPool(t *testing.T) {
	const groups, defaultOnTwoCores = 200, 20
	e := newEnv(t)
	e.consumeInGroups(groups, e.redisWithPoolOf(defaultOnTwoCores))
	for round := range 3 {
		e.idleOnHalfThePool(groups, defaultOnTwoCores)
		e.inject(fmt.Sprint("round ", round), "k")
		e.untilEffects((round + 2) * groups)
	}
}

func TestCallThatWaitsInVainForARedisConnectionNamesThePool(t *testing.T) {
	e := newEnv(t)
	client := e.redisWithPoolOf(1)
	taken := client.Conn()
	defer taken.Close()
	e.NoError(taken.Ping(e.ctx).Err())
	_, err := redisrun.New(client).AwaitEntries(e.ctx, []string{"orders"}, []string{"0-0"}, time.Second)
	e.ErrorContains(err, "pool")
}
