package integration

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/redis/go-redis/v9"

	"github.com/tailpost/tailpost/consumerkit"
	"github.com/tailpost/tailpost/internal/consumer/group"
	"github.com/tailpost/tailpost/internal/ops/status"
	"github.com/tailpost/tailpost/internal/redisrun"
	"github.com/tailpost/tailpost/outbox"
	"github.com/tailpost/tailpost/receipt"
	"github.com/tailpost/tailpost/relay"
)

// stateOf traces an event without any consumer's database. It is empty if the group is not listed.
func (e *env) stateOf(eventID, groupName string) status.Progress {
	e.Helper()
	servers, err := status.Servers{DB: e.db, Redis: redisrun.New(e.redis)}.InNamespace(e.ctx)
	e.NoError(err)
	trace, err := servers.Trace(e.ctx, eventID)
	e.NoError(err)
	for _, g := range trace.Groups {
		if g.Name == groupName {
			return g.State
		}
	}
	return ""
}

type states map[string]status.Progress

// untilStates waits until the events have these states. On the way, none may be called applied that is not to be.
func (e *env) untilStates(groupName string, want states) {
	e.Helper()
	got := states{}
	defer func() {
		if e.Failed() {
			e.Logf("the states in %q are %v, want %v", groupName, got, want)
			for eventID := range want {
				e.Log(e.try("trace", eventID).out)
			}
		}
	}()
	e.poll("the states are right", 50*time.Millisecond, func() bool {
		for eventID := range want {
			got[eventID] = e.stateOf(eventID, groupName)
			e.False(got[eventID] == status.Applied && want[eventID] != status.Applied, "%q is called applied", eventID)
		}
		return maps.Equal(want, got)
	})
}

func TestStateStaysTrueWithoutTheConsumersDatabase(t *testing.T) {
	e := newEnv(t)
	billing := e.withNewDatabase()
	withBilling := "--consumer-database-url=" + billing.dbURL
	e.exec(`UPDATE tailpost.relay SET namespace = 'staging'`)
	e.startRelay()
	stop := billing.consume(consumerkit.Config{Namespace: "staging"}, byItsName)
	e.write(order("good", "a"), order("dead", "a"), order("behind", "a"), order("dead, given up", "b"),
		order("parked", "c"), order("parked, buried", "d"))
	want := states{
		"good": status.Applied, "dead": status.Dead, "behind": status.Parked, "dead, given up": status.Dead,
		"parked": status.Parked, "parked, buried": status.Parked,
	}
	e.untilStates("billing", want)
	traced := e.try("trace", "dead")
	e.Equal(1, traced.code)
	e.Regexp(`billing +dead`, traced.out)
	e.Zero(e.try("trace", "good").code)

	// No consumer runs, so the commands themselves must have told Redis.
	stop()
	e.tailpost("dlq", "discard", "dead, given up", "--yes", withBilling)
	e.tailpost("parked", "bury", "parked, buried", "--yes", withBilling)
	want["dead, given up"] = status.Discarded
	want["parked, buried"] = status.Dead
	e.untilStates("billing", want)

	e.do("flushall")
	e.untilStates("billing", states{"good": status.Unread, "dead": status.Unread})
	billing.consume(consumerkit.Config{Namespace: "staging"}, byItsName)
	e.untilStates("billing", want)

	e.set("orders", relay.StreamSettings{Keep: time.Millisecond})
	e.untilFloorIsHead()
	e.untilStates("billing", want)
	e.do("flushall")
	e.untilStates("billing", want)

	e.set("orders", relay.StreamSettings{Shards: 3})
	e.until("it has three shards", func() bool { return len(e.keys("*:record:billing")) == 3 })
	e.untilStates("billing", want)
	e.wantWaitEnded(e.waitFor("behind"), receipt.ErrHeld, "billing")

	e.tailpost("replay", "orders", "--yes", withBilling)
	e.untilStates("billing", want)
	e.tailpost("erase", "--key", "a", "--yes", withBilling)
	e.wantWaitEnded(e.waitFor("behind"), receipt.ErrNoEvent, "")
}

func TestStateOfEachKindOfConsumer(t *testing.T) {
	e := newEnv(t)
	own := e.withNewDatabase()
	e.startRelay()
	e.consumeInKinds(own)
	e.write(order("dead", "a"), order("after", "a"), order("dead, given up", "b"))
	kinds := []string{"skipping", "unordered", "redis only"}
	for _, name := range kinds {
		e.untilStates(name, states{"dead": status.Dead, "after": status.Applied, "dead, given up": status.Dead})
	}

	e.tailpost("dlq", "discard", "dead, given up", "--yes", "--consumer-database-url", own.dbURL)
	e.tailpost("dlq", "retry", "dead", "--yes", "--consumer-database-url", own.dbURL)
	want := states{"dead": status.Applied, "after": status.Applied, "dead, given up": status.Discarded}
	for _, name := range kinds {
		e.untilStates(name, want)
		e.do("del", group.RecordKey("orders", name))
		e.untilStates(name, states{"dead, given up": status.Discarded})
	}

	// A flush takes the letters of a consumer that has only Redis, so it no longer knows.
	e.set("orders", relay.StreamSettings{Keep: time.Millisecond})
	e.untilFloorIsHead()
	e.do("flushall")
	e.untilStates("skipping", want)
	e.untilStates("unordered", want)
	e.wantWaitEnded(e.waitFor("dead, given up", "redis only"), receipt.ErrUnknowable, "redis only")
}

// consumeInKinds starts three groups, in which the first attempt at an event whose id begins with "dead" is the last.
func (e *env) consumeInKinds(own *env) {
	judge := func(_ context.Context, m consumerkit.Message) error {
		if strings.HasPrefix(m.ID, "dead") && m.Attempt == 1 {
			return consumerkit.Permanent(errors.New("no such customer"))
		}
		return nil
	}
	inTx := func(ctx context.Context, _ pgx.Tx, m consumerkit.Message) error { return judge(ctx, m) }
	own.consume(consumerkit.Config{Group: "skipping", SkipDeadLetters: true}, inTx)
	own.consume(consumerkit.Config{Group: "unordered", Unordered: true}, inTx)
	redisOnly := e.config(consumerkit.Config{Group: "redis only", SkipDeadLetters: true})
	redisOnly.DB = nil
	e.run(consumerkit.NewRedisOnly(redisOnly, judge))
}

// refusingRecords is a hook that fails each change of a record, as a crash just before it would.
type refusingRecords struct{ isOn *atomic.Bool }

func (refusingRecords) DialHook(next redis.DialHook) redis.DialHook          { return next }
func (refusingRecords) ProcessHook(next redis.ProcessHook) redis.ProcessHook { return next }

func (r refusingRecords) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, commands []redis.Cmder) error {
		const firstKey = 3
		args := commands[0].Args()
		if r.isOn.Load() && len(args) > firstKey && args[firstKey] == group.RecordKey("orders", "billing") {
			err := errors.New("refused by the test")
			commands[0].SetErr(err)
			return err
		}
		return next(ctx, commands)
	}
}

func TestEventWhoseMentionIsLostIsNeverCalledApplied(t *testing.T) {
	e := newEnv(t)
	billing := e.withNewDatabase()
	e.startRelay()
	var isRefusing atomic.Bool
	failing := billing.withRedis(e.redisURL)
	failing.redis.AddHook(refusingRecords{isOn: &isRefusing})
	stop := failing.consume(consumerkit.Config{}, byItsName)
	e.write(order("good", "a"))
	e.NoError(e.waitFor("good"))

	isRefusing.Store(true)
	e.write(order("dead", "a"))
	billing.untilLetters(1)
	e.untilSwept()
	stop()
	e.True(e.stateOf("dead", "billing").IsOnItsWay(), "its entry is still pending")

	billing.consume(consumerkit.Config{}, byItsName)
	e.untilAcknowledged("billing", "orders")
	e.Equal(status.Dead, e.stateOf("dead", "billing"))
}

func TestEventThatAStreamDroppedIsNotCalledApplied(t *testing.T) {
	e := newEnv(t)
	own := e.withNewDatabase()
	e.set("orders", relay.StreamSettings{MaxLen: 5, OnFull: relay.OnFullTrim})
	e.tailpost("group", "create", "orders", "billing")
	e.startRelay()
	e.emit("orders", 20)
	e.wantEntries("orders", e.sent.ids("orders")[15:]...)
	own.consume(consumerkit.Config{}, apply)
	e.NoError(e.waitFor("e20"))
	e.wantWaitEnded(e.waitFor("e1"), receipt.ErrUnknowable, "billing")
	e.set("orders", relay.StreamSettings{MaxLen: 1000, OnFull: relay.OnFullHold})
	e.wantWaitEnded(e.waitFor("e1"), receipt.ErrUnknowable, "billing")
}

func TestEventFromBeforeAGroupIsNotCalledApplied(t *testing.T) {
	e := newEnv(t)
	own := e.withNewDatabase()
	e.set("orders", relay.StreamSettings{Keep: time.Millisecond})
	e.startRelay()
	own.consume(consumerkit.Config{}, apply)
	e.emit("orders", 1)
	e.NoError(e.waitFor("e1"))
	e.untilFloorIsHead()
	e.set("orders", relay.StreamSettings{Keep: time.Hour})
	e.untilSwept()
	e.write(order("kept", "a"))
	e.NoError(e.waitFor("kept"))

	// These three begin later: with the oldest entry, after the newest, and at a time.
	own.consume(consumerkit.Config{Group: "late"}, apply)
	e.untilStates("late", states{"e1": status.Skipped, "kept": status.Applied})
	e.do("xgroup", "create", "orders", "from the end", "$")
	own.consume(consumerkit.Config{Group: "from the end"}, apply)
	e.wantWaitEnded(e.waitFor("kept", "from the end"), receipt.ErrUnknowable, "from the end")
	e.tailpost("group", "create", "orders", "from now", "--from", "now", "--yes")
	own.consume(consumerkit.Config{Group: "from now"}, apply)
	e.untilStates("from now", states{"kept": status.Skipped})

	// A replay's group has not got an event just because it began after the event's first entry.
	e.tailpost("replay", "orders", "--group", "replayed", "--yes", "--consumer-database-url", own.dbURL)
	handler, open := gatedHandler()
	own.consume(consumerkit.Config{Group: "replayed", HandlerTimeout: time.Hour}, handler)
	e.untilStates("replayed", states{"e1": status.Running, "kept": status.Running})
	open()
	e.untilStates("replayed", states{"e1": status.Applied, "kept": status.Applied})
	e.set("orders", relay.StreamSettings{Keep: time.Millisecond})
	e.untilFloorIsHead()
	e.untilStates("replayed", states{"e1": status.Applied, "kept": status.Applied})
	e.untilStates("late", states{"e1": status.Skipped, "kept": status.Applied})
}

func TestEntryThatAnotherProgramRemovedIsNotCalledApplied(t *testing.T) {
	e := newEnv(t)
	billing := e.withNewDatabase()
	stopRelay := e.startRelay().stop
	e.declareGroup("orders", "billing")
	e.write(order("removed", "a"), order("kept", "b"))
	e.untilLength("orders", 2)
	e.untilSwept()
	stopRelay()
	e.do("xdel", "orders", e.entries("orders")[0].ID)
	billing.consume(consumerkit.Config{}, apply)
	e.untilStates("billing", states{"kept": status.Applied, "removed": status.Unseen})
	waitForStream := func(ctx context.Context) error { return e.receipts().WaitForStream(ctx, "orders") }
	e.untilTimeoutSays("another program has removed entries", waitForStream)

	e.startRelay()
	e.NoError(waitForStream(e.patiently()))
	e.Contains(billing.effects(), "removed")
	e.NoError(e.waitFor("removed"))
}

func TestStateOfEventsFromSeveralSources(t *testing.T) {
	e := newEnv(t)
	other, billing := e.withNewDatabase(), e.withNewDatabase()
	for _, source := range []*env{e, other} {
		source.set("orders", relay.StreamSettings{Keep: time.Millisecond})
		source.startRelay()
	}
	billing.consume(consumerkit.Config{}, byItsName)
	e.write(order("mine", "a"), order("shared", "b"))
	e.NoError(e.waitFor("shared"))
	other.write(order("theirs", "a"), order("dead", "c"), outbox.Event{Stream: "orders", ID: "shared", Key: "d"})

	other.untilStates("billing", states{"theirs": status.Applied, "dead": status.Dead, "shared": status.Dead})
	e.untilFloorIsHead()
	other.untilFloorIsHead()
	e.untilStates("billing", states{"mine": status.Applied})
	other.untilStates("billing", states{"theirs": status.Applied, "dead": status.Dead, "shared": status.Dead})
	e.Contains(e.try("wait", "--stream", "orders").errors, "--source-database-url")
}

// snapshotRedis returns a function that takes Redis back to its present state, all at once.
func (e *env) snapshotRedis() (goBack func()) {
	const dumpAll = `
		local dumps = {}
		for _, key in ipairs(redis.call('KEYS', '*')) do
		  table.insert(dumps, key)
		  table.insert(dumps, redis.call('DUMP', key))
		end
		return dumps`
	dumps, err := e.redis.Eval(e.ctx, dumpAll, nil).StringSlice()
	e.NoError(err)
	return func() {
		_, err := e.redis.TxPipelined(e.ctx, func(tx redis.Pipeliner) error {
			tx.FlushAll(e.ctx)
			for dump := range slices.Chunk(dumps, 2) {
				tx.Restore(e.ctx, dump[0], 0, dump[1])
			}
			return nil
		})
		e.NoError(err)
	}
}

func TestStateStaysTrueWhenRedisGoesBack(t *testing.T) {
	e := newEnv(t)
	billing := e.withNewDatabase()
	e.startRelay()
	billing.consume(consumerkit.Config{}, byItsName)
	e.write(order("dead, given up", "a"))
	e.untilStates("billing", states{"dead, given up": status.Dead})
	goBack := e.snapshotRedis()

	e.tailpost("dlq", "discard", "dead, given up", "--yes", "--consumer-database-url", billing.dbURL)
	e.write(order("good", "a"), order("dead", "b"), order("parked", "c"))
	want := states{"dead, given up": status.Discarded, "good": status.Applied, "dead": status.Dead, "parked": status.Parked}
	e.untilStates("billing", want)
	goBack()
	e.untilStates("billing", want)
}
