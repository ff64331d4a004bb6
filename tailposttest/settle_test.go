package tailposttest_test

import (
	"context"
	"errors"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"

	"github.com/tailpost/tailpost/consumerkit"
	"github.com/tailpost/tailpost/consumerkit/consumertest"
	"github.com/tailpost/tailpost/internal/source/catalog"
	"github.com/tailpost/tailpost/outbox"
	"github.com/tailpost/tailpost/relay"
	"github.com/tailpost/tailpost/tailposttest"
)

var errBroken = errors.New("the printer is on fire")

func TestSettleFollowsAChainThroughTwoDatabases(t *testing.T) {
	r := start(t)
	other := r.NewDB()
	r.addTable(other)
	passTo := func(stream string) consumerkit.Handler {
		return func(ctx context.Context, tx pgx.Tx, m consumerkit.Message) error {
			if err := record(ctx, tx, m); err != nil || len(m.Key) == 6 {
				return err
			}
			return outbox.Write(ctx, tx, event(stream, m.Key+"x"))
		}
	}
	inOther := r.config("ping")
	inOther.DB = other
	r.run(inOther, passTo("pong"))
	r.run(r.config("pong"), passTo("ping"))

	r.write(event("ping", "x"))
	r.Settle()
	require.Equal(t, []string{"x", "xxx", "xxxxx"}, r.handledIn(other))
	require.Equal(t, []string{"xx", "xxxx", "xxxxxx"}, r.handledIn(r.DB))
}

func TestSettleWaitsForAConsumerThatHasJustBeenRun(t *testing.T) {
	r := start(t)
	require.NoError(t, relay.SetStream(t.Context(), r.DB, "orders", relay.StreamSettings{Shards: 3}))
	r.write(event("orders", "a"), event("orders", "b"), event("orders", "c"))
	r.Settle()

	// The lock keeps the consumer from joining, for longer than Settle would need to find that no group has work.
	lock, err := r.DB.Begin(t.Context())
	require.NoError(t, err)
	_, err = lock.Exec(t.Context(), `LOCK tailpost.subscriptions`)
	require.NoError(t, err)
	r.run(r.config("orders"), record)
	usual := r.Timeout
	r.Timeout = 2 * time.Second
	time.AfterFunc(r.Timeout+time.Second, func() { _ = lock.Rollback(context.Background()) })
	require.Contains(t, r.failureOf(r.Settle), "not settled")

	r.Timeout = usual
	r.Settle()
	require.ElementsMatch(t, []string{"a", "b", "c"}, r.handledIn(r.DB))
}

func TestSettleBringsEveryKindOfRetryForward(t *testing.T) {
	for name, failure := range map[string]error{
		"a backoff":   errBroken,
		"retry after": consumerkit.RetryAfter(time.Hour, errBroken),
		"an outage":   consumerkit.Unavailable(errBroken),
		"a throttle":  consumerkit.Unavailable(consumerkit.RetryAfter(time.Hour, errBroken)),
	} {
		t.Run(name, func(t *testing.T) {
			r := start(t)
			var calls atomic.Int32
			r.run(r.config("orders"), func(ctx context.Context, tx pgx.Tx, m consumerkit.Message) error {
				if calls.Add(1) < 5 {
					return failure
				}
				return record(ctx, tx, m)
			})
			r.write(event("orders", "a"), event("orders", "a"))
			r.Settle()
			require.Equal(t, []string{"a", "a"}, r.handledIn(r.DB))
		})
	}
}

func TestRetryWaitsWhileAnotherConsumerIsAtWork(t *testing.T) {
	r := start(t)
	var isStored atomic.Bool
	var calls atomic.Int32
	slow := r.config("orders")
	slow.Group = "slow"
	r.run(slow, func(ctx context.Context, _ pgx.Tx, _ consumerkit.Message) error {
		// It stays at work for a while after the other has failed, which is when a retry would be too early.
		for calls.Load() == 0 && ctx.Err() == nil {
			time.Sleep(10 * time.Millisecond)
		}
		time.Sleep(3 * time.Second)
		isStored.Store(true)
		return nil
	})
	dependent := r.config("orders")
	dependent.Backoff = func(int) time.Duration { return time.Hour }
	r.run(dependent, func(context.Context, pgx.Tx, consumerkit.Message) error {
		calls.Add(1)
		if !isStored.Load() {
			return errBroken
		}
		return nil
	})
	r.write(event("orders", "a"))
	r.Settle()
	require.EqualValues(t, 2, calls.Load())
}

func TestDeadLetterFailsSettleUnlessItIsExpected(t *testing.T) {
	r := start(t)
	r.run(r.config("orders"), func(ctx context.Context, tx pgx.Tx, m consumerkit.Message) error {
		if m.Key == "bad" {
			return errBroken
		}
		return record(ctx, tx, m)
	})
	bad := event("orders", "bad")
	bad.ID = "first"
	r.write(bad, event("orders", "bad"), event("orders", "good"))

	letters := r.SettleWithDeadLetters()
	require.Len(t, letters, 1)
	const want = `event "first" (stream "orders", key "bad", type "thing.happened") is dead in group "workers", ` +
		`after 5 attempt(s): the printer is on fire`
	require.Equal(t, want, letters[0].String())
	require.Equal(t, []string{"good"}, r.handledIn(r.DB))

	message := r.failureOf(r.Settle)
	require.Contains(t, message, want)
	require.Contains(t, message, `behind the dead letter "first"`)
}

func TestConsumerWithoutADatabaseIsHurriedToItsDeadLetter(t *testing.T) {
	r := start(t)
	config := consumerkit.Config{Redis: r.Redis, Stream: "orders", Group: "workers", SkipDeadLetters: true}
	consumer, err := consumerkit.NewRedisOnly(config, func(context.Context, consumerkit.Message) error { return errBroken })
	require.NoError(t, err)
	r.Run(consumer)
	r.write(event("orders", "a"))
	require.Contains(t, r.failureOf(r.Settle), `is dead in group "workers", after 5 attempt(s): the printer is on fire`)
}

func TestOutageFailsSettleInTimeAndCanBeMended(t *testing.T) {
	r := start(t)
	var isMended atomic.Bool
	r.run(r.config("orders"), func(ctx context.Context, tx pgx.Tx, m consumerkit.Message) error {
		if !isMended.Load() {
			return errBroken
		}
		return record(ctx, tx, m)
	})
	var events []outbox.Event
	for key := range 20 {
		events = append(events, event("orders", strconv.Itoa(key)))
	}
	r.write(events...)

	failures := r.SettleUntilRetry()
	require.NotEmpty(t, failures)
	require.Equal(t, errBroken.Error(), failures[0].Error)

	usual := r.Timeout
	r.Timeout = time.Second
	message := r.failureOf(r.Settle)
	require.Contains(t, message, "not settled after Stack.Timeout, 1s")
	require.Regexp(t, `is (retrying|parked) in group "workers", after 0 attempt\(s\): the printer is on fire`, message)

	r.Timeout = usual
	isMended.Store(true)
	r.Settle()
	require.Len(t, r.handledIn(r.DB), 20)
}

func TestPausedGroupFailsSettle(t *testing.T) {
	r := start(t)
	err := catalog.Amend(t.Context(), r.DB, func(tx pgx.Tx) error {
		_, err := catalog.Tell(t.Context(), tx, "orders", "workers", catalog.Order{Paused: new(true)})
		return err
	})
	require.NoError(t, err)
	r.write(event("orders", "a"))
	r.Settle()

	r.run(r.config("orders"), func(context.Context, pgx.Tx, consumerkit.Message) error {
		return consumerkit.Unavailable(errBroken)
	})
	require.Contains(t, r.failureOf(r.Settle), "the group is paused")
}

func TestRunRefusesAConsumerOfOtherServers(t *testing.T) {
	r := start(t)
	config := r.config("orders")
	config.DB = consumertest.DB(t)
	require.Contains(t, r.failureOf(func() { r.run(config, record) }), "Stack.NewDB")

	config = r.config("orders")
	config.Redis = tailposttest.Start(t).Redis
	require.Contains(t, r.failureOf(func() { r.run(config, record) }), "its Redis is not this stack's")
}

func TestTimerThatSetsItsNextFiresOnceForEachCall(t *testing.T) {
	r := start(t)
	inADay := func(key string) outbox.Event {
		next := event("reminders", key)
		next.DeliverAt = time.Now().Add(24 * time.Hour)
		next.Timer = "daily"
		return next
	}
	r.run(r.config("reminders"), func(ctx context.Context, tx pgx.Tx, m consumerkit.Message) error {
		if err := record(ctx, tx, m); err != nil {
			return err
		}
		return outbox.Write(ctx, tx, inADay(m.Key+"x"))
	})
	r.write(event("reminders", "x"))

	require.Equal(t, 1, r.FireTimers(), "the timer that the first event's handler is about to set")
	require.Equal(t, 0, r.AdvanceTimers(23*time.Hour))
	require.Equal(t, []string{"x", "xx"}, r.handledIn(r.DB))
	require.Equal(t, 1, r.AdvanceTimers(time.Hour))
	r.Settle()
	require.Equal(t, []string{"x", "xx", "xxx"}, r.handledIn(r.DB))
}
