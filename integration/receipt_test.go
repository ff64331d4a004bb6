package integration

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/redis/go-redis/v9"
	"golang.org/x/sync/errgroup"

	"github.com/tailpost/tailpost/consumerkit"
	"github.com/tailpost/tailpost/internal/support/audience"
	"github.com/tailpost/tailpost/outbox"
	"github.com/tailpost/tailpost/receipt"
	"github.com/tailpost/tailpost/relay"
)

func (e *env) receipts() *receipt.Client {
	client, err := receipt.New(receipt.Config{DB: e.db, Redis: e.redis})
	e.NoError(err)
	return client
}

// patiently returns a context that ends only if the test has gone wrong.
func (e *env) patiently() context.Context {
	ctx, cancel := context.WithTimeout(e.ctx, patience)
	e.Cleanup(cancel)
	return ctx
}

func (e *env) waitFor(eventID string, groups ...string) error {
	return e.receipts().Wait(e.patiently(), eventID, groups...)
}

// wantWaitEnded requires that a wait has ended by itself, for the reason and in the group.
func (e *env) wantWaitEnded(err, reason error, group string) {
	e.Helper()
	e.ErrorIs(err, reason)
	e.NotErrorIs(err, context.DeadlineExceeded)
	refusal, isTyped := errors.AsType[*receipt.Error](err)
	e.True(isTyped)
	e.Equal(group, refusal.Group)
}

// untilTimeoutSays makes short waits until one times out with the text. Any other end fails the test.
func (e *env) untilTimeoutSays(text string, wait func(context.Context) error) {
	e.Helper()
	_ = e.timeoutThatSays(text, wait)
}

// timeoutThatSays is untilTimeoutSays for a test that also looks at the error.
func (e *env) timeoutThatSays(text string, wait func(context.Context) error) (err error) {
	e.Helper()
	timeout := 50 * time.Millisecond
	e.until("a timeout says "+strconv.Quote(text), func() bool {
		timeout += 50 * time.Millisecond
		ctx, cancel := context.WithTimeout(e.ctx, timeout)
		defer cancel()
		err = wait(ctx)
		e.ErrorIs(err, context.DeadlineExceeded)
		return strings.Contains(err.Error(), text)
	})
	return err
}

func (e *env) waiting(eventID string, groups ...string) func(context.Context) error {
	return func(ctx context.Context) error { return e.receipts().Wait(ctx, eventID, groups...) }
}

// gatedHandler returns a handler that applies nothing until open is called.
func gatedHandler() (_ consumerkit.Handler, open func()) {
	opened := make(chan struct{})
	return func(ctx context.Context, tx pgx.Tx, m consumerkit.Message) error {
		select {
		case <-opened:
			return apply(ctx, tx, m)
		case <-ctx.Done():
			return ctx.Err()
		}
	}, func() { close(opened) }
}

func TestWaitSaysWhereAnEventIsAndEndsOnlyOnceItIsApplied(t *testing.T) {
	e := newEnv(t)
	billing := e.withNewDatabase()
	e.write(order("o1", "a"))
	e.untilTimeoutSays("no relay is working", e.waiting("o1"))

	e.startRelay()
	e.ErrorIs(e.timeoutThatSays("has no group", e.waiting("o1")), receipt.ErrNoGroup)
	e.createGroup("orders", "billing")
	e.createGroup("orders", "plain")
	e.read("orders", "plain", 1)
	e.untilTimeoutSays(`group "billing": context deadline exceeded: it is unread`, e.waiting("o1"))
	e.ErrorIs(e.timeoutThatSays(`has only ["billing" "plain"]`, e.waiting("o1", "biling")), receipt.ErrNoGroup)

	handler, open := gatedHandler()
	billing.consume(consumerkit.Config{Name: "pod-0", HandlerTimeout: time.Hour}, handler)
	e.untilTimeoutSays(`running with consumer "pod-0"`, e.waiting("o1"))
	open()
	e.NoError(e.waitFor("o1"), "the plain group, which has not acknowledged it, is not waited for")
	e.Equal([]string{"o1"}, billing.effects())

	e.untilTimeoutSays(`running with consumer "plain"`, e.waiting("o1", "billing", "plain"))
	e.do("xack", "orders", "plain", e.entries("orders")[0].ID)
	e.NoError(e.waitFor("o1", "billing", "plain"))

	delayed := order("soon", "a")
	delayed.DeliverAt = time.Now().Add(time.Hour)
	e.write(delayed)
	e.untilTimeoutSays("delayed until", e.waiting("soon"))
	e.makeDueAndCommit("soon")
	e.NoError(e.waitFor("soon"))
	e.Equal([]string{"o1", "soon"}, billing.effects())
}

func TestWaitEndsWhenWaitingCannotHelp(t *testing.T) {
	e := newEnv(t)
	billing := e.withNewDatabase()
	e.set("news", relay.StreamSettings{Mode: relay.ModePubSub})
	e.startRelay()
	var isMended atomic.Bool
	billing.consume(consumerkit.Config{}, func(ctx context.Context, tx pgx.Tx, m consumerkit.Message) error {
		if isMended.Load() {
			return apply(ctx, tx, m)
		}
		return byItsName(ctx, tx, m)
	})
	forAnother := order("backfilled", "c")
	forAnother.Headers = map[string]string{audience.Header: "search"}
	e.write(order("dead", "a"), order("behind", "a"), order("dead too", "b"), forAnother)
	e.write(outbox.Event{Stream: "news", ID: "published"})

	e.wantWaitEnded(e.waitFor("dead"), receipt.ErrDead, "billing")
	e.wantWaitEnded(e.waitFor("behind"), receipt.ErrHeld, "billing")
	e.wantWaitEnded(e.waitFor("dead too"), receipt.ErrDead, "billing")
	e.wantWaitEnded(e.waitFor("backfilled", "billing"), receipt.ErrSkipped, "billing")
	e.wantWaitEnded(e.waitFor("published"), receipt.ErrSkipped, "")
	e.wantWaitEnded(e.receipts().WaitForStream(e.patiently(), "orders"), receipt.ErrDead, "billing")
	e.wantWaitEnded(e.receipts().WaitForAll(e.patiently()), receipt.ErrDead, "billing")

	// A wait that follows an operator's command at once goes by what that has done.
	withBilling := "--consumer-database-url=" + billing.dbURL
	e.tailpost("dlq", "discard", "dead too", "--yes", withBilling)
	e.wantWaitEnded(e.waitFor("dead too"), receipt.ErrDiscarded, "billing")
	isMended.Store(true)
	e.tailpost("dlq", "retry", "dead", withBilling)
	e.NoError(e.waitFor("behind"))
	e.Equal([]string{"dead", "behind"}, billing.effects())
	e.NoError(e.receipts().WaitForStream(e.patiently(), "orders"))

	e.tailpost("group", "pause", "orders", "billing")
	e.write(order("paused", "a"))
	e.wantWaitEnded(e.waitFor("paused"), receipt.ErrPaused, "billing")
	e.wantWaitEnded(e.receipts().WaitForStream(e.patiently(), "orders"), receipt.ErrPaused, "billing")
	e.NoError(e.waitFor("behind"))
}

func TestWaitForAnIDThatHasNotCommitted(t *testing.T) {
	e := newEnv(t)
	e.startRelay()
	e.consume(consumerkit.Config{}, apply)
	const emit = `SELECT tailpost.emit('orders', '', event_id => $1)`

	rolledBack := e.begin()
	e.execIn(rolledBack, emit, "rolled back")
	e.NoError(rolledBack.Rollback(e.ctx))
	e.wantWaitEnded(e.waitFor("rolled back"), receipt.ErrNoEvent, "")

	open := e.begin()
	e.execIn(open, emit, "open")
	err := e.waitFor("open")
	e.wantWaitEnded(err, receipt.ErrNoEvent, "")
	e.ErrorContains(err, "commit that first")

	// An open transaction keeps no wait for a stream from ending, and neither does an empty stream.
	e.NoError(e.receipts().WaitForStream(e.patiently(), "orders", "billing"))
	e.NoError(e.receipts().WaitForAll(e.patiently()))
	e.NoError(open.Commit(e.ctx))
	e.NoError(e.receipts().WaitForStream(e.patiently(), "orders"))
	e.Equal([]string{"open"}, e.effects())

	misspelt := func(ctx context.Context) error { return e.receipts().WaitForStream(ctx, "ordres") }
	e.ErrorIs(e.timeoutThatSays("has no group", misspelt), receipt.ErrNoGroup)
	e.ErrorContains(e.waitFor("a\x00b"), "has a NUL")
}

func TestWaitGoesOnThroughAFlushAndAChangeOfOwner(t *testing.T) {
	e := newEnv(t)
	billing := e.withNewDatabase()
	e.set("orders", relay.StreamSettings{Shards: 2})
	e.startRelay()
	stuck, _ := gatedHandler()
	stop := billing.consume(consumerkit.Config{HandlerTimeout: time.Hour, ShutdownTimeout: time.Millisecond}, stuck)
	e.write(order("o1", "a"))
	e.untilTimeoutSays("running", e.waiting("o1"))

	var waits errgroup.Group
	ctx := e.patiently()
	for _, wait := range []func() error{
		func() error { return e.receipts().Wait(ctx, "o1") },
		func() error { return e.receipts().WaitForStream(ctx, "orders") },
	} {
		waits.Go(func() error {
			if err := wait(); err != nil {
				return err
			}
			var one int
			return billing.db.QueryRow(ctx, `SELECT 1 FROM effects`).Scan(&one)
		})
	}
	stop()
	e.do("flushall")
	e.untilTimeoutSays("unread", e.waiting("o1"))
	billing.consume(consumerkit.Config{}, apply)
	e.NoError(waits.Wait())
}

func TestThousandWaitersShareOneConnectionAndThenNothingRuns(t *testing.T) {
	const waiters = 1000
	e := newEnv(t)
	e.startRelay()
	e.declareGroup("orders", "billing")
	e.emit("orders", waiters)
	e.untilLength("orders", waiters)

	var roundTrips atomic.Int64
	named := e.editURL(e.redisURL, func(u *url.URL) { u.RawQuery = "client_name=waiters" })
	own := e.withDatabase(e.dbURL).withRedis(named).overhearing(func([]redis.Cmder) { roundTrips.Add(1) })
	client := own.receipts()
	// This one keeps the look-ups going, so that they are never cut short and their connections closed.
	keeperCtx, stopKeeper := context.WithCancel(e.ctx)
	keeperEnded := make(chan error)
	go func() { keeperEnded <- client.Wait(keeperCtx, "e1", "nobody") }()

	var waits errgroup.Group
	ctx := e.patiently()
	for n := range waiters {
		waits.Go(func() error { return client.Wait(ctx, fmt.Sprint("e", n+1)) })
	}
	e.until("they have been looked after a few times", func() bool { return roundTrips.Load() > 20 })
	e.Less(own.db.Stat().AcquireCount(), int64(waiters), "transactions in Postgres")
	e.consume(consumerkit.Config{}, apply)
	e.NoError(waits.Wait())
	e.Equal(waiters, e.count("effects"))
	e.EqualValues(1, own.db.Stat().NewConnsCount())
	e.Equal(1, strings.Count(reply(e, e.redis.ClientList(e.ctx)), "name=waiters "), "connections to Redis")

	stopKeeper()
	e.ErrorIs(<-keeperEnded, context.Canceled)
	e.untilSwept()
	callsBefore := roundTrips.Load() + own.db.Stat().AcquireCount()
	e.untilSwept()
	e.Equal(callsBefore, roundTrips.Load()+own.db.Stat().AcquireCount())
}

func TestWaitNeedsOnlyAProducersPrivileges(t *testing.T) {
	e := newEnv(t)
	as := e.grant("../deploy")
	producer := as.producer.asRedisUser("producer")
	as.relay.startRelay()
	as.consumer.consume(consumerkit.Config{}, byItsName)
	producer.write(order("o1", "a"))
	e.NoError(producer.waitFor("o1"))
	e.NoError(producer.receipts().WaitForStream(e.patiently(), "orders"))
	e.NoError(producer.receipts().WaitForAll(e.patiently()))
	producer.write(order("dead", "a"))
	e.wantWaitEnded(producer.waitFor("dead"), receipt.ErrDead, "billing")
	e.wantWaitEnded(producer.waitFor("none"), receipt.ErrNoEvent, "")
	e.wantNothingDenied()

	// A missing privilege is not waited for.
	stranger, role := e.asNewRole()
	e.exec(`GRANT USAGE ON SCHEMA tailpost TO ` + role)
	err := stranger.waitFor("o1")
	e.ErrorContains(err, "GRANT SELECT (event_id)")
	e.NotErrorIs(err, context.DeadlineExceeded)
	e.do("acl", "setuser", "producer", "-hget")
	err = producer.waitFor("o1")
	e.ErrorContains(err, "deploy/redis.acl")
	e.NotErrorIs(err, context.DeadlineExceeded)
}

// passOn returns a handler that applies each event, and writes one to the stream whose id is its own and a suffix.
func passOn(stream, suffix string) consumerkit.Handler {
	return func(ctx context.Context, tx pgx.Tx, m consumerkit.Message) error {
		if err := apply(ctx, tx, m); err != nil {
			return err
		}
		return outbox.Write(ctx, tx, outbox.Event{Stream: stream, Key: m.Key, ID: m.ID + suffix})
	}
}

func TestWaitForAllFollowsHandlersAndParkedEvents(t *testing.T) {
	e := newEnv(t).tuned(quickly)
	e.set("orders", relay.StreamSettings{Shards: 4})
	e.tailpost("group", "create", "orders", "billing")
	e.tailpost("group", "create", "invoices", "mail")
	e.startRelay()
	e.consume(consumerkit.Config{}, passOn("invoices", " billed"))
	e.consume(consumerkit.Config{Stream: "invoices", Group: "mail"}, func(ctx context.Context, tx pgx.Tx, m consumerkit.Message) error {
		if m.ID == "e1 billed" && m.Attempt == 1 {
			return consumerkit.RetryAfter(time.Second, errors.New("long enough to be parked"))
		}
		return passOn("unread", " and mailed")(ctx, tx, m)
	})
	e.emit("orders", 10)
	e.exec(`SELECT tailpost.emit('orders', '', deliver_at => 'infinity')`)

	e.NoError(e.receipts().WaitForAll(e.patiently()))
	e.Equal(20, e.count("effects"))
	e.Equal(10, e.length("unread"))
}

type waitResult struct {
	Done            bool
	Reason, Group   string
	EventID         string `json:"event_id"`
	Caused, Delayed int
}

func TestWaitCommandFollowsAnEventThroughOtherServices(t *testing.T) {
	e := newEnv(t)
	billing, mail := e.withNewDatabase(), e.withNewDatabase()
	billing.tailpost("group", "create", "invoices", "mail")
	e.startRelay()
	billing.startRelay()
	billing.consume(consumerkit.Config{}, passOn("invoices", " billed"))
	e.write(order("o1", "a"))
	caused := []string{"wait", "o1", "--caused", "--consumer-database-url", billing.dbURL, "--consumer-database-url", mail.dbURL}

	e.Contains(e.tailpost("wait", "o1"), "is done")
	e.Equal([]string{"o1"}, billing.effects())
	e.tailpost("wait", "--stream", "orders", "--group", "billing")
	unreached := e.try("wait", "o1", "--caused")
	e.Equal(2, unreached.code)
	e.Contains(unreached.errors, "--consumer-database-url")
	e.untilCommand("it times out on the next service", func() bool {
		o := e.try(append(caused, "--timeout", "2s")...)
		e.NotZero(o.code)
		return o.code == 1 && strings.Contains(o.out, `event "o1 billed", group "mail"`)
	})

	mail.consume(consumerkit.Config{Stream: "invoices", Group: "mail"}, func(ctx context.Context, tx pgx.Tx, m consumerkit.Message) error {
		if m.ID != "o1 billed" {
			return consumerkit.Permanent(errors.New("no address"))
		}
		reminder := outbox.Event{Stream: "reminders", DeliverAt: time.Now().Add(time.Hour)}
		return errors.Join(apply(ctx, tx, m), outbox.Write(ctx, tx, reminder))
	})
	e.Equal(waitResult{Done: true, EventID: "o1", Caused: 1, Delayed: 1}, ask[waitResult](e, caused...))
	e.Equal([]string{"o1 billed"}, mail.effects())

	e.write(order("o2", "b"))
	caused[1] = "o2"
	e.Equal(waitResult{Reason: "dead", EventID: "o2 billed", Group: "mail"}, ask[waitResult](e, caused...))
	e.Equal(1, e.try("wait", "none").code)
	e.Equal(2, e.try("wait", "o1", "--stream", "orders").code)
}
