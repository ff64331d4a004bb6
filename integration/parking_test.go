package integration

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/prometheus/client_golang/prometheus"

	"github.com/tailpost/tailpost/consumerkit"
	"github.com/tailpost/tailpost/integration/internal/proxy"
	"github.com/tailpost/tailpost/internal/consumer/store"
	"github.com/tailpost/tailpost/internal/ops/status"
	"github.com/tailpost/tailpost/internal/wire"
	"github.com/tailpost/tailpost/outbox"
	"github.com/tailpost/tailpost/relay"
)

// A defect fails the events of type "bad" until it is mended.
type defect struct {
	mended atomic.Bool
	calls  atomic.Int64
}

func (d *defect) handle(ctx context.Context, tx pgx.Tx, m consumerkit.Message) error {
	if d.mended.Load() {
		return apply(ctx, tx, m)
	}
	return failing(&d.calls)(ctx, tx, m)
}

// handleOnce is like handle, but its failures are permanent. So they make dead letters, however many keys fail.
func (d *defect) handleOnce(ctx context.Context, tx pgx.Tx, m consumerkit.Message) error {
	return consumerkit.Permanent(d.handle(ctx, tx, m))
}

// account writes a key's events, with the given ids. The first is of type "bad".
func (e *env) account(key string, ids ...string) {
	events := make([]outbox.Event, len(ids))
	for i, id := range ids {
		events[i] = outbox.Event{ID: id, Stream: "orders", Key: key, Payload: []byte(id + "\x00\xff"), Headers: map[string]string{"of": key}}
	}
	events[0].Type = "bad"
	e.write(events...)
}

func TestFailingKeyIsParkedAndPinsNothing(t *testing.T) {
	e := newEnv(t)
	e.set("orders", relay.StreamSettings{MaxLen: 100})
	e.tailpost("group", "create", "orders", "billing")
	e.startRelay()
	var d defect
	metrics := prometheus.NewRegistry()
	e.consume(consumerkit.Config{Backoff: backoff(time.Hour), Metrics: metrics}, d.handle)
	e.account("stuck", "s1", "s2", "s3")
	e.emit("orders", 400)
	e.write(outbox.Event{ID: "s4", Stream: "orders", Key: "stuck"})
	e.untilEffects(400)
	e.untilAcknowledged("billing", "orders")
	e.untilParked(4)
	e.Equal(4, e.metric(metrics, "tailpost_consumer_events_total", "parked"))

	waiter := ask[[]store.Waiter](e, "parked", "list")[0]
	e.Equal([]string{"s1", "stuck", "no such customer"}, []string{waiter.EventID, waiter.Key, waiter.Error})
	e.Equal([]int{1, 3}, []int{waiter.Attempts, int(waiter.Behind)})
	e.WithinDuration(waiter.Since.Add(time.Hour), *waiter.NextTry, patience)
	e.Equal(status.GroupTrace{Name: "billing", State: status.Parked, Behind: "s1", Stored: true}, ask[status.Trace](e, "trace", "s3").Groups[0])
	e.Contains(e.try("parked", "retry", "s3").errors, `waits behind "s1"`)
	e.Contains(e.try("parked", "retry", "e9").errors, `"e9" is not parked`)
	e.untilGroup("status counts them", func(g *status.Group) bool { return g.Parked == 4 && g.Due == 4 && g.Oldest.EventID == "s1" })
	e.Contains(e.finding("parked", status.Warning).Text, "no such customer")

	// A flush neither repeats them nor forgets their attempts.
	e.do("flushall")
	e.emit("orders", 1)
	e.untilEffects(401)
	e.tailpost("parked", "retry", "s1")
	e.untilCommand("it has failed again", func() bool { return ask[[]store.Waiter](e, "parked", "list")[0].Attempts == 2 })
	d.mended.Store(true)
	e.tailpost("parked", "retry", "--key", "stuck")
	e.wantApplied("orders")
	e.Equal(3, value[int](e, `SELECT attempt FROM effects WHERE event_id = 's1'`))
	e.Zero(e.count(waitingKeyRows))
	e.Zero(e.count(inboxRowsKeptOpen), "their ids can be pruned again")
}

func TestParkedEventsComeBackWholeAndByThemselves(t *testing.T) {
	e := newEnv(t).tuned(quickly)
	e.startRelay()
	stop := e.load("orders")
	// The handler cannot go by Message.Attempt, which stands still while three keys of a type fail.
	var tried sync.Map
	e.consume(consumerkit.Config{Backoff: backoff(400 * time.Millisecond)}, func(ctx context.Context, tx pgx.Tx, m consumerkit.Message) error {
		if m.Headers["of"] != "" && (string(m.Payload) != m.ID+"\x00\xff" || m.Headers["of"] != m.Key || m.CreatedAt.IsZero()) {
			return consumerkit.Permanent(errors.New("damaged"))
		}
		if _, isRetry := tried.LoadOrStore(m.ID, true); m.Type == "bad" && !isRetry {
			return errors.New("not yet")
		}
		return apply(ctx, tx, m)
	})
	for round := range 3 {
		for _, key := range []string{"k1", "k2", ""} {
			e.account(key, key+"a"+strconv.Itoa(round), key+"b"+strconv.Itoa(round))
		}
		e.untilSent("orders", 60)
	}
	stop()
	e.untilEffects(len(e.sent.ids("orders")))
	e.sent.streams["orders"] = slices.DeleteFunc(e.sent.streams["orders"], func(event outbox.Event) bool { return event.Key == "" })
	e.wantApplied("orders")
	e.Positive(e.deliveries("parked"))
}

func TestBuriedEventFreesItsKeyUnderSkipDeadLetters(t *testing.T) {
	e := newEnv(t)
	e.startRelay()
	var d defect
	e.consume(consumerkit.Config{SkipDeadLetters: true, Backoff: backoff(time.Hour)}, d.handle)
	e.account("k", "a", "b")
	e.untilParked(2)
	e.Contains(e.try("parked", "bury", "b").errors, `waits behind "a"`)
	e.tailpost("parked", "bury", "a")
	e.wantAppliedBut([]string{"a"}, "orders")
	e.Contains(e.tailpost("dlq", "show", "a"), `a\x00\xff`)
	e.Equal(1, e.length("orders:dlq"))
	d.mended.Store(true)
	e.tailpost("dlq", "retry", "a", "--yes")
	e.untilEffects(2)
}

func TestHeldKeyWaitsForItsDeadLetter(t *testing.T) {
	e := newEnv(t)
	e.startRelay()
	var d defect
	e.consume(consumerkit.Config{MaxAttempts: 2}, d.handle)
	e.write(outbox.Event{ID: "1", Stream: "orders", Key: "account"})
	e.account("account", "6", "11", "16")
	e.account("other", "x", "y")
	e.emit("orders", 20)
	e.untilParked(3)
	e.untilAcknowledged("billing", "orders")
	e.untilGroup("status counts them", func(g *status.Group) bool { return g.HeldKeys == 2 && g.Parked == 3 && g.Due == 0 })
	e.trouble("2 dead letter(s), which hold 2 key(s)")
	e.Contains(e.try("parked", "retry", "11").errors, `waits for the dead letter "6"`)

	e.tailpost("dlq", "retry", "6")
	e.until("the retry has failed", func() bool { return e.count(lettersAtRestAfter, 3) == 1 })
	e.tailpost("dlq", "discard", "--yes", "x")
	e.untilEffects(22)
	e.Equal([]string{"1"}, column[string](e, `SELECT event_id FROM effects WHERE key = 'account'`))

	d.mended.Store(true)
	e.tailpost("dlq", "retry", "6")
	e.untilEffects(25)
	e.Equal([]string{"1", "6", "11", "16"}, column[string](e, `SELECT event_id FROM effects WHERE key = 'account' ORDER BY n`))
	e.Zero(e.count(waitingKeyRows))
}

func TestScaleThousandsOfHeldKeysAreReleasedAcrossAChangeOfShards(t *testing.T) {
	const keys = 2000
	e := newEnv(t)
	e.set("orders", relay.StreamSettings{Shards: 2})
	e.startRelay()
	var d defect
	for range 2 {
		e.consume(consumerkit.Config{Name: outbox.NewID()}, d.handleOnce)
	}
	e.exec(`INSERT INTO tailpost.outbox (stream, key, type, payload) SELECT 'orders', n::text, 'bad', '' FROM generate_series(1, $1::int) n`, keys)
	e.bulk(2*keys, `(n % 2000 + 1)::text`, `''`)
	e.untilParked(2 * keys)
	e.tailpost("stream", "set", "orders", "--shards", "5")
	d.mended.Store(true)
	e.tailpost("dlq", "retry", "--all")
	e.bulk(keys, `n::text`, `''`)
	e.wantOutboxApplied()
	e.until("no key waits", func() bool { return e.count(waitingKeyRows) == 0 })
}

func TestUnorderedEventIsParkedAlone(t *testing.T) {
	e := newEnv(t)
	e.startRelay()
	var d defect
	for _, name := range []string{"a", "b"} {
		e.consume(consumerkit.Config{Unordered: true, Backoff: backoff(time.Hour), Name: name}, d.handle)
	}
	for i := range 2 {
		e.account("k", "bad"+strconv.Itoa(i), "good"+strconv.Itoa(i))
	}
	e.untilEffects(2)
	e.untilParked(2)
	d.mended.Store(true)
	e.tailpost("parked", "retry", "--all")
	e.untilEffects(4)
	e.ElementsMatch(e.sent.ids("orders"), e.effects())
}

func TestGroupThatHasParkedAllItMayStopsReadingAndSaysSo(t *testing.T) {
	e := newEnv(t).tuned(func(v *wire.Timings) { v.ParkedEvents = 3 })
	e.startRelay()
	var d defect
	e.consume(consumerkit.Config{Backoff: backoff(time.Hour)}, d.handle)
	e.account("k", "a", "b", "c")
	e.untilLogged(atError("events", "3", "bytes", anyValue)) // the limits
	e.emit("orders", 10)
	e.trouble("has reached its limit of parked events")
	e.untilGroup("the rest is unread", func(g *status.Group) bool { return g.Lag == 10 })
	d.mended.Store(true)
	e.tailpost("parked", "retry", "a")
	e.wantApplied("orders")
}

func TestKeyThatAFrozenOwnerParksLateIsNotOvertaken(t *testing.T) {
	e := newEnv(t)
	e.inject("e1", "k")
	e.inject("e2", "k")
	// The former owner's transaction has e1's id, and commits only once its successor waits for it.
	stall := e.stallParking()
	subscriber := store.Subscriber{Group: "billing", Streams: []string{"orders"}, Statement: patience}
	subscriptions, err := store.Subscribe(e.ctx, e.db, subscriber)
	e.NoError(err)
	scope := store.Scope{Stream: "orders", Group: "billing", Statement: patience}
	former := store.NewPostgres(scope, subscriptions[0], e.db, nil)
	fields := wire.Fields{"event_id", "e1", "type", "", "key", "k", "created_at", "2026-01-01T00:00:00Z", "payload", ""}
	parked := e.background(func(ctx context.Context) error {
		_, err := former.Park(context.WithoutCancel(ctx), []store.Item{{
			Event:   store.Event{Key: "k", Fields: fields, Tries: wire.Tries{Failures: 1, Due: time.Now().Add(time.Hour)}},
			Decoded: wire.Event{ID: "e1", Key: "k"},
		}})
		return err
	})
	e.untilWaitingForALock()
	e.consume(consumerkit.Config{}, apply)
	e.untilOutcome("contended")
	e.NoError(stall.Commit(e.ctx))
	parked()

	e.untilAcknowledged("billing", "orders")
	e.Empty(e.effects())
	e.tailpost("parked", "retry", "e1")
	e.untilEffects(2)
	e.Equal([]string{"e1", "e2"}, e.effects())
}

func TestParkingWhoseReplyIsLostKeepsOrder(t *testing.T) {
	e := newEnv(t)
	e.startRelay()
	via, network := e.viaPostgresProxy()
	var d defect
	network.LoseReplies("client_min_messages", 3)
	via.consume(consumerkit.Config{Backoff: backoff(time.Hour)}, d.handle)
	e.account("k", "a", "b", "c")
	e.untilParked(3)
	e.untilAcknowledged("billing", "orders")
	e.Equal(3, network.Lost())
	network.Set(proxy.Working)
	d.mended.Store(true)
	e.tailpost("parked", "retry", "a")
	e.wantApplied("orders")
}

func TestStatusNamesTheEntryThatHoldsAStream(t *testing.T) {
	e := newEnv(t)
	e.set("orders", relay.StreamSettings{MaxLen: 10})
	e.tailpost("group", "create", "orders", "billing")
	e.startRelay()
	cfg := e.config(consumerkit.Config{Backoff: backoff(time.Hour)})
	cfg.DB = nil
	cfg.SkipDeadLetters = true
	e.run(consumerkit.NewRedisOnly(cfg, func(_ context.Context, m consumerkit.Message) error {
		if m.Type == "bad" {
			return errors.New("no such address")
		}
		return nil
	}))
	e.account("k", "culprit")
	e.untilOutcome("retried")
	e.emit("orders", 30)
	e.untilHeld("orders", wire.HoldFull)
	e.trouble(`event "culprit", which has failed 1 time(s) with "no such address"`, "tailpost trace culprit")
}
