package integration

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/redis/go-redis/v9"

	"github.com/tailpost/tailpost/consumerkit"
	"github.com/tailpost/tailpost/internal/consumer/store/deadletter"
	"github.com/tailpost/tailpost/internal/ops/action"
	"github.com/tailpost/tailpost/internal/ops/status"
	"github.com/tailpost/tailpost/internal/wire"
	"github.com/tailpost/tailpost/outbox"
	"github.com/tailpost/tailpost/relay"
)

func idsOf(page status.Events) (ids []string) {
	for _, t := range page.Events {
		ids = append(ids, t.EventID)
	}
	return ids
}

func TestEventsOfAKeyOrAChainAreListedNewestFirst(t *testing.T) {
	e := newEnv(t)
	e.startRelay()
	e.consume(consumerkit.Config{}, func(ctx context.Context, tx pgx.Tx, m consumerkit.Message) error {
		return outbox.Write(ctx, tx, outbox.Event{ID: "invoice " + m.ID, Stream: "invoices", Key: "other"})
	})
	for _, id := range []string{"a", "b", "c"} {
		e.write(outbox.Event{ID: id, Stream: "orders", Key: "it's", Type: "type " + id})
		e.untilLength("invoices", len(e.sent.ids("orders")))
		e.exec(`SELECT setval('tailpost.outbox_id_seq', last_value + 500000) FROM tailpost.outbox_id_seq`) // into another step
	}
	e.write(outbox.Event{ID: "due", Stream: "later", Key: "it's", DeliverAt: time.Now().Add(time.Hour)})
	events := func(args ...string) status.Events {
		return ask[status.Events](e, append([]string{"events"}, args...)...)
	}

	first := events("--key", "it's", "--limit", "2")
	e.Equal([]string{"due", "c", "b"}, idsOf(first))
	e.Equal(status.Applied, first.Events[1].Groups[0].State)
	e.Equal([]string{"a"}, idsOf(events("--key", "it's", "--before", strconv.FormatInt(first.Next, 10))))
	e.Equal([]string{"b"}, idsOf(events("--key", "it's", "--type", "type b")))
	e.Equal([]string{"b", "a"}, idsOf(events("--key", "it's", "--until", first.Events[2].WrittenAt.Format(time.RFC3339Nano))))
	e.Equal([]string{"invoice b", "b"}, idsOf(events("--correlation", "b")))
	e.Regexp(`b +orders +it's +type b +in stream +billing: applied`, e.tailpost("events", "--correlation", "b"))
	e.Equal(1, e.try("events", "--key", "it's", "--stream", "invoices").code)
}

func failWithType(_ context.Context, _ pgx.Tx, m consumerkit.Message) error {
	return consumerkit.Permanent(errors.New(m.Type))
}

func TestDeadLettersAreSummedUpAndChosenByCause(t *testing.T) {
	e := newEnv(t)
	e.startRelay()
	e.consume(consumerkit.Config{}, failWithType)
	cfg := e.config(consumerkit.Config{Group: "mail"})
	cfg.DB = nil
	cfg.SkipDeadLetters = true
	e.run(consumerkit.NewRedisOnly(cfg, func(ctx context.Context, m consumerkit.Message) error { return failWithType(ctx, nil, m) }))
	for i := range 3 {
		e.write(outbox.Event{Stream: "orders", Type: fmt.Sprintf("no customer %s (é%d)\nat line %d", outbox.NewID(), i, i), Payload: []byte("secret")})
	}
	e.write(outbox.Event{Stream: "orders", Type: "card expired"})
	e.untilLength("orders:dlq", 8)

	causes := ask[[]deadletter.Cause](e, "dlq", "summary")
	e.Len(causes, 4)
	for _, c := range causes[:2] {
		e.Equal("no customer # (é#)", c.Cause)
		e.EqualValues(3, c.Letters)
	}
	e.Contains(e.tailpost("dlq", "discard", "--cause", causes[0].ID, "--dry-run"), "6 dead letter(s) would be deleted")
	e.Equal(2, e.try("dlq", "discard", "--until", "1h", "--yes").code)
	e.Contains(e.tailpost("dlq", "discard", "--cause", causes[0].ID, "--since", "1h", "--yes"), "Discarded 6")
	e.Len(ask[[]deadletter.Letter](e, "dlq", "list"), 2)
	e.Equal(2, e.length("orders:dlq"))
	e.NotContains(fmt.Sprint(e.entries("orders:dlq")), "secret")
}

// useTheConsole has an operator look at, erase and drop what a ledger's consumer has made a mess of.
func useTheConsole(e *env, as roles, namespace string) {
	key := wire.Namespace(namespace).Key
	e.set("orders", relay.StreamSettings{Shards: 2})
	as.operator.tailpost("group", "create", "orders", "slow")
	r := as.relay.startRelay()
	stop := as.consumer.consume(consumerkit.Config{Namespace: namespace}, func(ctx context.Context, tx pgx.Tx, m consumerkit.Message) error {
		if m.Type == "bad" {
			return failWithType(ctx, tx, m)
		}
		return apply(ctx, tx, m)
	})
	for _, who := range []string{"ada", "bob"} {
		for i, eventType := range []string{"", "bad", "", ""} {
			e.write(outbox.Event{ID: fmt.Sprint(who, i), Stream: "orders", Key: who, Type: eventType, Payload: []byte("of " + who)})
		}
		e.write(outbox.Event{ID: who + " later", Stream: "orders", Key: who, DeliverAt: time.Now().Add(time.Hour)})
	}
	e.untilParked(4)
	e.untilLength(key("orders:dlq"), 2)

	for _, command := range [][]string{{"events", "--key", "ada"}, {"dlq", "summary"}, {"dlq", "show", "ada1"}, {"parked", "list"}, {"group", "list"},
		{"trace", "ada2"}, {"tail", "orders", "--no-follow"}, {"stream", "drop", "orders", "--dry-run"}, {"replay", "orders", "--dry-run"}} {
		as.viewer.tailpost(command...)
	}
	e.Contains(as.operator.try("parked", "retry", "ada1").errors, "tailpost dlq retry ada1")
	e.NotContains(as.viewer.try("doctor").out, "denied")
	counts := func(who *env, flag string) (found []int64) {
		erasure := ask[action.Erasure](who, "erase", "--key", "ada", flag)
		e.True(erasure.Complete(), "%+v", erasure)
		for _, place := range erasure.Places {
			found = append(found, place.Events)
		}
		return found
	}
	want := []int64{1, 4, 4, 2, 1, 0, 1} // delayed, outbox, streams, parked, letters, letters in Redis, copies
	e.Equal(want, counts(as.viewer, "--dry-run"))
	e.Equal(want, counts(as.operator, "--yes"))
	e.Equal(make([]int64, 7), counts(as.operator, "--yes"))

	entries := func() []redis.XMessage { return slices.Concat(e.entries(key("orders:0")), e.entries(key("orders:1"))) }
	as.operator.tailpost("replay", "orders", "--yes")
	e.until("the replay has come", func() bool { return len(entries()) == 8 })
	e.NotContains(fmt.Sprint(entries(), e.entries(key("orders:dlq"))), "ada")
	e.Equal([]int{2, 1, 1}, []int{e.count(parkedRows), e.count(letterRows), e.count(delayedRows)})
	e.write(outbox.Event{ID: "ada again", Stream: "orders", Key: "ada"})
	e.untilEffects(3)
	for _, command := range [][]string{{"group", "pause", "orders", "billing"}, {"group", "resume", "orders", "billing"}, {"dlq", "retry", "bob1"},
		{"parked", "bury", "--all", "--yes"}, {"dlq", "discard", "bob1", "--yes"}, {"stream", "set", "orders", "--keep", "2h"}, {"group", "drop", "orders", "slow", "--purge", "--yes"}} {
		as.operator.tailpost(command...)
	}
	e.Zero(e.metric(r.metrics, "tailpost_removals_total"), "an erasure is taken for a loss")

	stop()
	as.operator.tailpost("stream", "drop", "ord*", "--yes")
	e.untilRenewed(2)
	e.Empty(ask[status.Status](as.viewer, "status").Streams)
	for _, table := range []string{
		"tailpost.outbox", delayedRows, laneRows, settingsRows, inboxRows, letterRows, parkedRows, waitingKeyRows,
	} {
		e.Zero(e.count(table), table)
	}
	e.Empty(e.keysOfAllNodes())
	e.write(outbox.Event{ID: "reborn", Stream: "orders"})
	e.wantEntries(key("orders"), "reborn")
}

func TestConsoleWorksUnderTheOperatorsRoles(t *testing.T) {
	e := newEnv(t)
	as := e.grant("../deploy")
	useTheConsole(e, as, "")
	e.wantNothingDenied()
	e.Contains(as.viewer.try("erase", "--key", "ada", "--yes").errors, "permission denied")
	e.Error(as.viewer.redis.XAdd(e.ctx, &redis.XAddArgs{Stream: "orders", Values: []string{"a", "b"}}).Err())
}

func TestNamespaceKeepsEveryKeyAndChannelUnderOnePattern(t *testing.T) {
	e := newEnv(t)
	e.Contains(e.try("source", "namespace", "a{b}").errors, "use up to 64 letters")
	e.tailpost("source", "namespace", "staging")
	e.do("acl", "setuser", "staging", "on", ">CHANGE-ME", "~staging:*", "resetchannels", "&staging:*", "allcommands")
	confined := e.asRedisUser("staging")
	useTheConsole(e, roles{confined, confined, confined, confined, confined}, "staging")
	e.wantNothingDenied()
	e.Contains(e.try("source", "namespace", "other").errors, "cannot be given")

	e.set("cache", relay.StreamSettings{Mode: relay.ModePubSub})
	wantHeard := e.subscribe(consumerkit.Subscription{Channels: []string{"staging:cache"}})
	wantHeard("gap")
	e.announce("cache", "a")
	wantHeard("staging:cache a")
}

func TestLocalConsoleWorksOnAClusterInANamespace(t *testing.T) {
	e, _ := bareEnv(t).withNewDatabase().withCluster()
	e.tailpost("source", "namespace", "staging")
	useTheConsole(e, roles{e, e, e, e, e}, "staging")
}

func TestLocalConsoleWorksThroughSentinel(t *testing.T) {
	e := bareEnv(t).withNewDatabase()
	sentinel := e.startRedis("sentinel monitor main 127.0.0.1 " + strconv.Itoa(e.startRedis().Port) + " 1")
	e = e.withRedis("redis+sentinel://" + sentinel.Addr() + "?master_name=main")
	useTheConsole(e, roles{e, e, e, e, e}, "")
}

func TestEraseFencesARelayInMidAppendAndAConsumerThatHasRead(t *testing.T) {
	e := newEnv(t)
	var hasStalled atomic.Bool
	erased := make(chan struct{})
	e.overhearing(func(cmds []redis.Cmder) {
		carriesTheEvent := strings.Contains(fmt.Sprintf("%s", cmds[0].Args()), "in flight")
		if carriesTheEvent && hasStalled.CompareAndSwap(false, true) {
			<-erased
		}
	}).startRelay()
	e.write(outbox.Event{ID: "first", Stream: "orders", Key: "bob"})
	e.consume(consumerkit.Config{Concurrency: 1}, func(ctx context.Context, tx pgx.Tx, m consumerkit.Message) error {
		if m.ID == "slow" {
			<-erased
		}
		return apply(ctx, tx, m)
	})
	e.untilEffects(1)
	e.write(outbox.Event{ID: "slow", Stream: "orders", Key: "bob"}, outbox.Event{ID: "read", Stream: "orders", Key: "ada"})
	e.until("both are read", func() bool {
		return e.groupIs("orders", "billing", func(g redis.XInfoGroup) bool { return g.Pending == 2 })
	})
	e.write(outbox.Event{ID: "in flight", Stream: "orders", Key: "ada"}, outbox.Event{ID: "beside it", Stream: "orders", Key: "bob"})
	e.until("the relay is about to append them", hasStalled.Load)

	// The first run deletes the rows, and gets no further.
	e.Equal(1, e.withRedis("redis://"+e.freeAddress()).try("erase", "--key", "ada", "--yes").code)
	e.tailpost("erase", "--key", "ada", "--yes")
	close(erased)
	e.wantEntries("orders", "first", "slow", "beside it")
	e.untilAcknowledged("billing", "orders")
	e.Equal([]string{"first", "slow", "beside it"}, e.effects())
}

func TestEraseNamesWhatItHasNotReached(t *testing.T) {
	e := newEnv(t)
	billing := e.withNewDatabase()
	e.startRelay()
	billing.consume(consumerkit.Config{}, failWithType)
	e.write(outbox.Event{Stream: "orders", Key: "ada"})
	e.trouble("1 dead letter")
	e.Contains(e.try("dlq", "list").errors, "--consumer-database-url")

	blind := e.withRedis("redis://"+e.freeAddress()).try("erase", "--key", "ada", "--yes")
	e.Regexp(`streams +\? +not reached`, blind.out)
	partial := e.try("erase", "--key", "ada", "--yes")
	e.Equal([]int{1, 1}, []int{blind.code, partial.code})
	e.Contains(partial.out, "not reached: give its URL with --consumer-database-url")
	e.Contains(partial.out, "backups")
	e.tailpost("erase", "--key", "ada", "--yes", "--consumer-database-url", billing.dbURL)
	e.Empty(billing.letters())
}

func TestDropLeavesOtherStreamsAndOtherPeoplesKeys(t *testing.T) {
	e := newEnv(t)
	e.do("mset", "order-taken", "a string", "order-published", "another")
	e.set("order-published", relay.StreamSettings{Mode: relay.ModePubSub})
	e.startRelay()
	for _, name := range []string{"order-1", "order-2", "order-taken", "order*", "orders"} {
		e.emit(name, 2)
	}
	e.untilRows(laneRows, 6)
	e.Contains(e.try("stream", "drop", "order-1", "oder-*", "--yes").errors, `no stream matches "oder-*"`)
	e.Equal([]string{"order*"}, ask[action.Drop](e, "stream", "drop", "order*", "--dry-run").Streams)
	e.EqualValues(6, ask[action.Drop](e, "stream", "drop", "order-*", "--yes").Events)
	e.wantStream("orders")
	e.ElementsMatch([]string{"order-taken", "order-published", "order*", "orders"}, e.keys("*"))
}

func TestScaleHundredThousandMistakenStreamsAreDropped(t *testing.T) {
	e := newEnv(t)
	e.spawnPlainRelay("a")
	e.wantStream("orders")
	e.exec(`INSERT INTO tailpost.outbox (stream, payload) SELECT 'order-' || n, '' FROM generate_series(1, 100000) n`)
	e.untilRows(laneRows, 100_001)
	began := time.Now()
	e.tailpost("stream", "drop", "order-*", "--yes")
	t.Log("dropped in", time.Since(began).Round(time.Second))
	e.wantStream("orders")
	e.untilSwept()
	e.Equal([]int{2, 2}, []int{e.count(laneRows), len(e.keys("*"))})
}

func (e *env) keysOfAllNodes() []string {
	cluster, isCluster := e.redis.(*redis.ClusterClient)
	if !isCluster {
		return e.keys("*")
	}
	var mu sync.Mutex
	var all []string
	e.NoError(cluster.ForEachMaster(e.ctx, func(ctx context.Context, node *redis.Client) error {
		keys, err := node.Keys(ctx, "*").Result()
		mu.Lock()
		defer mu.Unlock()
		all = append(all, keys...)
		return err
	}))
	return slices.DeleteFunc(all, isRelaysPresence)
}
