package integration

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/tailpost/tailpost/consumerkit"
	"github.com/tailpost/tailpost/internal/consumer/group"
	"github.com/tailpost/tailpost/internal/fate"
	"github.com/tailpost/tailpost/internal/ops/status"
	"github.com/tailpost/tailpost/internal/redisrun"
	"github.com/tailpost/tailpost/internal/window"
	"github.com/tailpost/tailpost/internal/wire"
	"github.com/tailpost/tailpost/receipt"
	"github.com/tailpost/tailpost/relay"
)

// In each of these tests an event that a group has not applied looks much like one that it has, or the reverse.

func (e *env) untilRecordIsWhole(groupName string) {
	e.Helper()
	e.until("the record is whole", func() bool {
		return reply(e, e.redis.HExists(e.ctx, group.RecordKey("orders", groupName), "whole"))
	})
}

func TestEventsAreNotCalledAppliedAtAGapNorWhenItIsAccepted(t *testing.T) {
	e := newEnv(t)
	e.startTrimmingRelay()
	own := e.withNewDatabase()
	stop := own.consume(consumerkit.Config{}, apply)
	e.writeVersions(1, 1)
	e.untilVersionsAreTrimmed()
	goBack := own.keepCopy()
	e.writeVersions(2, 2)
	e.untilVersionsAreTrimmed()
	e.cleanOutbox()
	e.writeVersions(3, 3)
	e.untilVersionsAreTrimmed()
	stop()

	goBack()
	stop = own.consume(consumerkit.Config{}, apply)
	e.until("there is a gap", func() bool { return reply(e, e.redis.Exists(e.ctx, window.GapKey("orders", "billing"))) > 0 })
	e.untilRecordIsWhole("billing")
	e.Equal(status.Unseen, e.stateOf("v3", "billing"))
	e.ErrorContains(e.waitFor("v3"), "tailpost group recover orders billing")
	e.ErrorContains(e.receipts().WaitForStream(e.patiently(), "orders"), "tailpost group recover orders billing")
	e.writeVersions(4, 4)
	e.untilStates("billing", states{"v4": status.Unread})
	e.ErrorContains(e.waitFor("v4"), "tailpost group recover orders billing")

	// Accepting moves the group past the entry of v4, which is then sent again. The record must not speak for the first.
	stop()
	e.tailpost("group", "recover", "orders", "billing", "--accept-gap", "--yes")
	e.False(reply(e, e.redis.HExists(e.ctx, group.RecordKey("orders", "billing"), "whole")))
	handler, open := gatedHandler()
	own.consume(consumerkit.Config{HandlerTimeout: time.Hour}, handler)
	e.untilStates("billing", states{"v2": "", "v3": status.Running, "v4": status.Running})
	open()
	e.NoError(e.waitFor("v4"))
	e.Equal([]string{"v1", "v3", "v4"}, own.effects())
}

func TestWaitEndsAtAnyStop(t *testing.T) {
	e := newEnv(t)
	e.startRelay()
	original := e.withNewDatabase()
	e.emit("orders", 16)
	original.consumeAllAndStop(1)
	clone := original.withClone()
	for _, database := range []*env{clone, original} {
		e.emit("orders", 16)
		database.consumeAllAndStop(1)
	}
	stopClone := clone.consume(consumerkit.Config{}, apply)
	stop := e.untilStopped(wire.StopClone)
	stopClone()

	e.write(order("later", "a"))
	e.wantWaitEnded(e.waitFor("later"), receipt.ErrStopped, "billing")
	e.wantWaitEnded(e.receipts().WaitForStream(e.patiently(), "orders"), receipt.ErrStopped, "billing")

	e.liftStop(stop)
	original.consume(consumerkit.Config{}, apply)
	e.NoError(e.waitFor("later"))
}

// follow returns a function that gives an event's state in billing. Like a wait, it remembers the entry that it found.
func (e *env) follow(eventID string) (state func() fate.State) {
	subjects := []*fate.Subject{{EventID: eventID, Groups: []string{"billing"}}}
	observer := fate.Observer{DB: e.db, Redis: redisrun.New(e.redis)}
	return func() fate.State {
		e.NoError(observer.Load(e.ctx, subjects))
		observer.Look(e.ctx, subjects)
		return subjects[0].Verdicts[0].State
	}
}

func TestEntryThatWasSkippedBehindAForeignOneIsNotCalledApplied(t *testing.T) {
	e := newEnv(t)
	own := e.withNewDatabase()
	e.startRelay()
	stop := own.consume(consumerkit.Config{}, apply)
	e.writeVersions(1, 1)
	e.NoError(e.waitFor("v1"))
	stop()
	e.do("xadd", "orders", "*", "from", "another program")
	e.writeVersions(2, 2)
	stateOfV2 := e.follow("v2")
	e.until("v2 is unread", func() bool { return stateOfV2() == fate.Unread })

	// The group skips the entry of v2, and keeps the older, foreign one pending.
	e.NoError(window.Resend(e.ctx, redisrun.New(e.redis), billingOnOrders, window.Place{}))
	handler, open := gatedHandler()
	own.consume(consumerkit.Config{HandlerTimeout: time.Hour}, handler)
	e.untilRecordIsWhole("billing")
	e.untilStates("billing", states{"v2": status.Running})
	e.Equal(fate.Running, stateOfV2())
	open()
	e.until("v2 is applied", func() bool { return stateOfV2() == fate.Applied })
}

func TestEventWhoseConsumerWasDeletedIsNotCalledApplied(t *testing.T) {
	// The event must stay pending in Redis, so it may be neither parked nor buried.
	e := newEnv(t).tuned(func(v *wire.Timings) { v.ParkAfter = time.Hour })
	own := e.withNewDatabase()
	r := e.startRelay()
	stop := own.consume(consumerkit.Config{MaxAttempts: 1000}, func(context.Context, pgx.Tx, consumerkit.Message) error {
		return consumerkit.RetryAfter(time.Second, errors.New("not yet"))
	})
	e.write(order("o1", "a"))
	e.untilRecordIsWhole("billing")
	e.untilStates("billing", states{"o1": status.Retrying})
	e.untilSwept()
	stop()
	r.stop()

	// This drops the pending entry, and nothing runs that would set the group back.
	for _, consumer := range reply(e, e.redis.XInfoConsumers(e.ctx, "orders", "billing")) {
		e.do("xgroup", "delconsumer", "orders", "billing", consumer.Name)
	}
	e.Equal(status.Unread, e.stateOf("o1", "billing"))
	e.untilTimeoutSays("entries to read", func(ctx context.Context) error {
		return e.receipts().WaitForStream(ctx, "orders")
	})

	own.consume(consumerkit.Config{}, apply)
	e.NoError(e.waitFor("o1"))
	e.Equal([]string{"o1"}, own.effects())
}

func TestEventThatWasReplayedForAnotherGroupIsNotCalledApplied(t *testing.T) {
	e := newEnv(t)
	own := e.withNewDatabase()
	r := e.startTrimmingRelay()
	own.consume(consumerkit.Config{}, apply)
	e.writeVersions(1, 1)
	e.untilVersionsAreTrimmed()
	e.set("orders", relay.StreamSettings{Keep: time.Hour})
	own.consume(consumerkit.Config{Group: "late"}, apply)
	e.untilStates("late", states{"v1": status.Skipped})
	e.untilRecordIsWhole("late")

	// This is what the upgrade records of a group that is older than it.
	r.stop()
	e.exec(`UPDATE tailpost.beginnings SET assumed = true WHERE group_name = 'late'`)
	e.startRelay()
	e.tailpost("replay", "orders", "--group", "replayed", "--yes", "--consumer-database-url", own.dbURL)
	e.untilLength("orders", 1)
	e.untilAcknowledged("late", "orders")
	e.Equal(status.Unseen, e.stateOf("v1", "late"))
}

func TestSkippedEventIsNotCalledAppliedOnceTheRecordIsLost(t *testing.T) {
	e := newEnv(t)
	own := e.withNewDatabase()
	e.startRelay()
	e.tailpost("group", "create", "orders", "billing")
	e.exec(`
		INSERT INTO tailpost.group_controls (stream, group_name, revision, paused, start_at)
		VALUES ('orders', 'billing', 1, false, now() + interval '1 hour')
		ON CONFLICT (stream, group_name) DO UPDATE SET start_at = excluded.start_at, revision = group_controls.revision + 1`)
	e.tailpost("group", "resume", "orders", "billing")
	e.write(order("skipped", "a"))
	own.consume(consumerkit.Config{}, apply)
	e.untilLength("orders", 1)
	e.untilAcknowledged("billing", "orders")
	e.Empty(own.effects())

	e.exec(`UPDATE tailpost.group_controls SET start_at = DEFAULT, revision = revision + 1`)
	e.tailpost("group", "pause", "orders", "billing")
	e.tailpost("group", "resume", "orders", "billing")
	e.do("del", group.RecordKey("orders", "billing"))
	e.ErrorContains(e.waitFor("skipped"), "may have been skipped")
}

func TestSearchThatRanOutOfTimeGoesOn(t *testing.T) {
	e := newEnv(t)
	e.set("orders", relay.StreamSettings{MaxLen: 1000, OnFull: relay.OnFullTrim})
	e.startRelay()
	e.consume(consumerkit.Config{}, apply)
	e.write(order("o1", "a"))
	e.NoError(e.waitFor("o1"))
	e.untilRows("tailpost.beginnings", 1)

	subjects := []*fate.Subject{{EventID: "o1"}}
	observer := fate.Observer{DB: e.db, Redis: redisrun.New(e.redis), SearchFor: time.Nanosecond}
	e.NoError(observer.Load(e.ctx, subjects))
	observer.Look(e.ctx, subjects)
	e.Equal(fate.Unknown, subjects[0].Verdicts[0].State)
	e.False(subjects[0].Verdicts[0].IsLasting)

	observer.SearchFor = patience
	observer.Look(e.ctx, subjects)
	e.Equal(fate.Applied, subjects[0].Verdicts[0].State)
}

func TestWaitForAPlainGroupThatHasDeletedItsConsumer(t *testing.T) {
	e := newEnv(t)
	e.startRelay()
	e.write(order("o1", "a"))
	e.untilLength("orders", 1)
	e.createGroup("orders", "plain")
	e.drain("orders", "plain", 1)
	for _, consumer := range reply(e, e.redis.XInfoConsumers(e.ctx, "orders", "plain")) {
		e.do("xgroup", "delconsumer", "orders", "plain", consumer.Name)
	}
	if !e.countsAdditions() {
		// On Redis 6.2 nothing shows that the group was ever read, so Tailpost must not claim to know.
		e.untilStates("plain", states{"o1": status.Unseen})
		return
	}
	e.untilStates("plain", states{"o1": status.Acknowledged})
	e.NoError(e.receipts().WaitForStream(e.patiently(), "orders", "plain"))

	e.consume(consumerkit.Config{}, apply)
	e.untilEffects(1)
	e.write(order("o2", "a"))
	e.NoError(e.waitFor("o2"), "it is not waited for unless it is named")
}

// traceWith traces an event with a consumer's database, and returns what its only group has made of it.
func (e *env) traceWith(consumer *env, eventID string) status.GroupTrace {
	e.Helper()
	servers := status.Servers{DB: e.db, Redis: redisrun.New(e.redis), Consumers: []*pgxpool.Pool{consumer.db}}
	trace, err := servers.Trace(e.ctx, eventID)
	e.NoError(err)
	e.Len(trace.Groups, 1)
	return trace.Groups[0]
}

func TestTraceTellsEventsWithOneIDApart(t *testing.T) {
	e := newEnv(t)
	other, billing := e.withNewDatabase(), e.withNewDatabase()
	e.startRelay()
	other.startRelay()
	stop := billing.consume(consumerkit.Config{}, apply)
	e.write(order("shared", "a"))
	e.NoError(e.waitFor("shared"))
	stop()

	other.write(order("shared", "b"))
	e.untilLength("orders", 2)
	other.untilSwept()
	e.NotEqual(status.Applied, other.traceWith(billing, "shared").State)

	billing.consume(consumerkit.Config{}, apply)
	billing.untilLetters(1)
	second := other.traceWith(billing, "shared")
	e.Equal(status.Dead, second.State)
	e.Contains(second.Reason, "shared~reused-")
	e.Equal(status.Applied, e.traceWith(billing, "shared").State)
}

func TestTraceWithoutRedisFailsIfItCannotReadTheLetters(t *testing.T) {
	e := newEnv(t)
	e.startRelay()
	stop := e.consume(consumerkit.Config{}, byItsName)
	e.write(order("dead", "a"))
	e.untilLetters(1)
	stop()

	e.exec(`ALTER TABLE tailpost.dead_letters RENAME may_be_overtaken TO unreadable`)
	servers := status.Servers{DB: e.db, Redis: redisrun.New(e.withRedis("redis://" + e.freeAddress()).redis)}
	_, err := servers.Trace(e.ctx, "dead")
	e.ErrorContains(err, "may_be_overtaken")
}

func TestTraceLooksInEverySourceAndGoesOnWithoutASilentDatabase(t *testing.T) {
	e := newEnv(t)
	other, silent := e.withNewDatabase(), e.withNewDatabase()
	other.write(order("theirs", "ada"))
	withOther := "--source-database-url=" + other.dbURL

	dashboard := e.spawnRelay("relay", withOther)
	e.Contains(e.untilServed(dashboard.url+"/dashboard/trace?id=theirs", `"event_id"`), `"ada"`)

	silent.shutOut()
	traced := e.try("trace", "theirs", withOther, "--consumer-database-url="+silent.dbURL)
	e.Equal(1, traced.code)
	e.Contains(traced.out, "ada")
	e.Contains(traced.errors, "Not reached")

	// Neither may say that there is no such event while its source is silent.
	other.shutOut()
	e.Contains(e.try("trace", "theirs", withOther).out, "could not be asked")
	e.untilServed(dashboard.url+"/dashboard/trace?id=theirs", `"unknown":["stage"]`)
}

func TestWaitCommandFindsAnEventOfAnotherSource(t *testing.T) {
	e := newEnv(t)
	other := e.withNewDatabase()
	other.startRelay()
	e.consume(consumerkit.Config{}, apply)
	other.write(order("theirs", "ada"))
	e.tailpost("wait", "theirs", "--source-database-url", other.dbURL)
	e.Equal([]string{"theirs"}, e.effects())
}

func TestTraceIgnoresWhatAnotherNamespaceHasApplied(t *testing.T) {
	e := newEnv(t)
	staging, billing := e.withNewDatabase(), e.withNewDatabase()
	staging.exec(`UPDATE tailpost.relay SET namespace = 'staging'`)
	staging.startRelay()
	billing.consume(consumerkit.Config{Namespace: "staging"}, apply)
	staging.write(order("o1", "a"))
	e.NoError(staging.waitFor("o1"))

	e.startRelay()
	e.declareGroup("orders", "billing")
	e.write(order("o1", "a"))
	e.untilStates("billing", states{"o1": status.Unread})
	e.Equal(status.Unread, e.traceWith(billing, "o1").State)
}

func TestProducerLearnsNoKeyOfAnEventAndStillFindsItsShard(t *testing.T) {
	e := newEnv(t)
	as := e.grant("../deploy")
	e.set("orders", relay.StreamSettings{Shards: 7})
	e.startRelay()
	e.consume(consumerkit.Config{}, func(context.Context, pgx.Tx, consumerkit.Message) error { return nil })
	for _, key := range []string{"secret", "", "é€😀", strings.Repeat("long", 50)} {
		eventID := "with a key of " + strings.Repeat("i", len(key))
		e.write(order(eventID, key))
		e.NoError(as.producer.waitFor(eventID, "billing"))
		e.NotEmpty(ask[status.Trace](e, "trace", eventID).EntryID, "it is looked for in the wrong shard")
	}

	shown := value[string](as.producer, `SELECT e::text FROM tailpost.locate_events('{with a key of iiiiii}') e`)
	e.NotContains(shown, "secret")
	e.NotContains(shown, "736563726574", "that is the key in hexadecimal")
}
