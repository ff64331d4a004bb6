package integration

import (
	"context"
	"crypto/rand"
	"errors"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/tailpost/tailpost/consumerkit"
	"github.com/tailpost/tailpost/internal/wire"
	"github.com/tailpost/tailpost/outbox"
)

// These tests are about what a handler does outside its database, and would do twice.

// callOutside runs a two-step handler, and returns the count of its first steps.
func (e *env) callOutside(cfg consumerkit.Config) *atomic.Int64 {
	calls := new(atomic.Int64)
	firstStep := func(_ context.Context, m consumerkit.Message) (func(context.Context, pgx.Tx) error, error) {
		calls.Add(1)
		return func(ctx context.Context, tx pgx.Tx) error { return apply(ctx, tx, m) }, nil
	}
	e.run(consumerkit.NewTwoStep(e.config(cfg), firstStep))
	return calls
}

func TestFewOutsideCallsAreRepeatedUnaskedAndManyAreNot(t *testing.T) {
	t.Parallel()
	for name, areMany := range map[string]bool{"few": false, "many": true} {
		t.Run(name, func(t *testing.T) {
			e := newEnv(t)
			e.startRelay()
			own := e.withNewDatabase()
			calls := own.callOutside(consumerkit.Config{})
			e.emit("orders", 16)
			own.untilCheckpointed(1)
			copied := own.withClone()
			if areMany {
				copied.shiftCallTime(-time.Minute)
			} else {
				copied.shiftCallTime(time.Minute) // however slow this machine is
			}
			e.emit("orders", 32)
			own.untilCheckpointed(1)
			callsBefore := calls.Load()

			own.replaceWith(copied)
			e.emit("orders", 16)
			if areMany {
				stop := e.untilStopped(wire.StopCalls)
				e.Contains(stop.Detail, "32 outside call")
				e.untilSwept()
				e.Equal(callsBefore, calls.Load())
				e.liftStop(stop)
			}
			own.wantApplied("orders")
			e.Equal(callsBefore+32+16, calls.Load())
			e.Nil(e.recovery().Stop)
		})
	}
}

func TestCallsForParkedEventsCountThoughNoEntryIsAcknowledged(t *testing.T) {
	e := newEnv(t).tuned(quickly)
	e.startRelay()
	own := e.withNewDatabase()
	var isMended atomic.Bool
	firstStep := func(_ context.Context, m consumerkit.Message) (func(context.Context, pgx.Tx) error, error) {
		if !isMended.Load() {
			return nil, consumerkit.Permanent(errors.New("bad"))
		}
		return func(ctx context.Context, tx pgx.Tx) error { return apply(ctx, tx, m) }, nil
	}
	stop := own.run(consumerkit.NewTwoStep(own.config(consumerkit.Config{}), firstStep))
	e.write(outbox.Event{Stream: "orders", ID: "bad", Key: "k"}, outbox.Event{Stream: "orders", ID: "behind", Key: "k"})
	own.untilParked(1)
	e.untilAcknowledged("billing", "orders")
	copied := own.withClone()
	copied.shiftCallTime(-time.Minute)
	isMended.Store(true)
	own.tailpost("dlq", "retry", "bad")
	own.untilEffects(2)
	stop()

	own.replaceWith(copied)
	own.callOutside(consumerkit.Config{})
	e.Contains(e.untilStopped(wire.StopCalls).Detail, "2 outside call")
}

// invoicing returns a handler that writes an event for each that it applies.
func invoicing(drawID func() string) consumerkit.Handler {
	return func(ctx context.Context, tx pgx.Tx, m consumerkit.Message) error {
		err := outbox.Write(ctx, tx, outbox.Event{Stream: "invoices", ID: drawID()})
		return errors.Join(err, apply(ctx, tx, m))
	}
}

func leaveIDEmpty() string { return "" }

func asBatchHandler(handle consumerkit.Handler) consumerkit.BatchHandler {
	return func(ctx context.Context, tx pgx.Tx, batch []consumerkit.Message) (err error) {
		for _, m := range batch {
			err = errors.Join(err, handle(ctx, tx, m))
		}
		return err
	}
}

func TestRerunThatWouldWriteEventsUnderNewIDsStopsTheGroup(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		one   consumerkit.Handler
		batch consumerkit.BatchHandler
		stops bool
	}{
		"default ids":              {one: invoicing(leaveIDEmpty)},
		"the user's ids":           {one: invoicing(rand.Text), stops: true},
		"a batch that writes":      {batch: asBatchHandler(invoicing(leaveIDEmpty)), stops: true},
		"a batch that writes none": {batch: asBatchHandler(apply)},
	} {
		t.Run(name, func(t *testing.T) {
			e := newEnv(t)
			e.startRelay()
			own := e.withNewDatabase()
			if c.one != nil {
				own.consume(consumerkit.Config{}, c.one)
			} else {
				own.run(consumerkit.NewBatch(own.config(consumerkit.Config{}), c.batch))
			}
			e.emit("orders", 4)
			own.untilCheckpointed(1)
			goBack := own.keepCopy()
			e.emit("orders", 4)
			own.untilCheckpointed(1)

			goBack()
			if c.stops {
				stop := e.untilStopped(wire.StopUnderived)
				e.Equal(4, own.count("effects"))
				e.liftStop(stop)
			}
			own.wantApplied("orders")
		})
	}
}

// refuseToCountUnderived fails each checkpoint that would count an underivable write. That keeps the group in the
// moment between a handler's commit and its checkpoint.
func (e *env) refuseToCountUnderived() (allow func()) {
	e.exec(`
		CREATE OR REPLACE FUNCTION refuse_count() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RAISE disk_full; END $$;
		CREATE TRIGGER refuse_count BEFORE UPDATE ON tailpost.progress
		FOR EACH ROW WHEN (new.underived > old.underived) EXECUTE FUNCTION refuse_count()`)
	return func() { e.exec(`DROP TRIGGER refuse_count ON tailpost.progress`) }
}

// untilComparedOrStopped waits for the verdict on a new ticket, and returns the stop if it is one.
func (e *env) untilComparedOrStopped() (stop *wire.Stop) {
	e.Helper()
	e.until("the group has begun a history, or stopped", func() bool {
		stop = e.recovery().Stop
		return stop != nil || e.count(`tailpost.histories JOIN tailpost.current_ticket USING (ticket)`) == 1
	})
	return stop
}

func TestLocalFailoverBeforeTheCheckpointStopsAGroupWhoseIDsCannotBeDerived(t *testing.T) {
	e := newEnv(t)
	e.startRelay()
	own := e.withRewindableDatabase("synchronous_commit=off", "wal_writer_delay=10s")
	own.exec(`CHECKPOINT`)
	own.startRelay()
	own.run(consumerkit.NewBatch(own.config(consumerkit.Config{}), asBatchHandler(invoicing(leaveIDEmpty))))
	e.emit("orders", 1)
	own.untilCheckpointed(1)

	allowCounting := own.refuseToCountUnderived()
	e.emit("orders", 1)
	e.untilLength("invoices", 2)
	own.restart()
	e.Nil(own.untilComparedOrStopped(), "a crash loses nothing that the relay has sent")
	allowCounting()
	own.untilCheckpointed(1)
	e.Equal(2, own.count(`tailpost.outbox WHERE stream = 'invoices'`))

	failOver := own.keepStandbyBehind()
	failOver()
	e.Nil(own.untilComparedOrStopped(), "an idle group has nothing to lose")
	e.emit("orders", 1)
	own.untilCheckpointed(1)

	failOver = own.keepStandbyBehind()
	own.refuseToCountUnderived()
	e.emit("orders", 1)
	e.untilLength("invoices", 4)
	failOver()
	stop := own.untilComparedOrStopped()
	e.NotNil(stop, "the last invoice has been sent, and would be written again under another id")
	e.Equal(wire.StopUnderived, stop.Reason)
	e.Equal(3, own.count("effects"))
	e.liftStop(*stop)
	own.wantApplied("orders")
}

func TestReplacedDatabaseWithAParkedEventStopsOnlyAGroupWhoseIDsCannotBeDerived(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		drawID func() string
		stops  bool
	}{
		"default ids":    {drawID: leaveIDEmpty},
		"the user's ids": {drawID: rand.Text, stops: true},
	} {
		t.Run(name, func(t *testing.T) {
			e := newEnv(t).tuned(quickly)
			e.startRelay()
			own := e.withNewDatabase()
			handle := func(ctx context.Context, tx pgx.Tx, m consumerkit.Message) error {
				if m.ID == "early" {
					return errors.New("not yet")
				}
				return invoicing(c.drawID)(ctx, tx, m)
			}
			own.consume(consumerkit.Config{Backoff: backoff(time.Hour)}, handle)
			e.emit("orders", 1)
			own.untilCheckpointed(1)
			e.write(outbox.Event{Stream: "orders", ID: "early", Key: "k"})
			own.untilParked(1)
			e.untilAcknowledged("billing", "orders")

			own.replaceWith(own.withClone())
			e.Equal(c.stops, own.untilComparedOrStopped() != nil)
		})
	}
}

func TestPushAsksBeforeItRepeatsManyRequests(t *testing.T) {
	e := newEnv(t)
	e.startRelay()
	own := e.withNewDatabase()
	// The receiver keeps its record in the producer's database, which does not go back.
	receiver := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, err := e.db.Exec(r.Context(), insertEffect, r.Header.Get("Ce-Id"), r.Header.Get("Ce-Subject"), 1, "")
		if err != nil {
			w.WriteHeader(http.StatusServiceUnavailable)
		}
	}))
	t.Cleanup(receiver.Close)
	own.start(own.command(shared.binary, "push", "orders", "billing",
		"--url", receiver.URL, "--secret", pushSecret, "--listen", "off"))
	send := func(ids ...string) {
		for _, id := range ids {
			e.write(outbox.Event{Stream: "orders", ID: id, Key: "k"})
		}
	}
	send("v1")
	e.untilEffects(1)
	e.untilAcknowledged("billing", "orders")
	copied := own.withClone()
	copied.shiftCallTime(-time.Minute)
	send("v2", "v3")
	e.untilRows(`(SELECT DISTINCT event_id FROM effects) received`, 3)
	e.untilAcknowledged("billing", "orders")
	received := e.count("effects")

	own.replaceWith(copied)
	send("v4")
	e.Contains(e.untilStopped(wire.StopCalls).Detail, "2 outside call")
	e.untilSwept()
	e.Equal(received, e.count("effects"))

	e.tailpost("group", "recover", "orders", "billing", "--repeat", "--yes")
	e.untilEffects(received + 3)
	e.Equal([]string{"v2", "v3", "v4"}, e.effects()[received:])
}

func TestCloneStopsItsGroupAtTheSecondReturn(t *testing.T) {
	e := newEnv(t)
	e.startRelay()
	original := e.withNewDatabase()
	e.emit("orders", 16)
	original.consumeAllAndStop(1)
	clone := original.withClone()

	// Each gets what it has missed.
	for _, database := range []*env{clone, original} {
		e.emit("orders", 16)
		database.consumeAllAndStop(1)
	}
	stopClone := clone.consume(consumerkit.Config{}, apply)
	stop := e.untilStopped(wire.StopClone)
	stopClone()

	e.emit("orders", 16)
	stops := e.log.count(atError("reason", anyValue))
	original.consume(consumerkit.Config{}, apply)
	e.until("the original stops too", func() bool { return e.log.count(atError("reason", anyValue)) > stops })
	e.Equal(48, original.count("effects"))
	e.liftStop(stop)
	original.wantApplied("orders")
}

func TestNoOutsideCallStartsWhileItsResultCannotBeRecorded(t *testing.T) {
	t.Parallel()
	const workers = 4
	for name, c := range map[string]struct{ fail, mend func(own *env) }{
		"read-only": {
			fail: func(own *env) { own.setForNewSessions(`default_transaction_read_only = on`) },
			mend: func(own *env) { own.setForNewSessions(`default_transaction_read_only = off`) },
		},
		// A checkpoint needs no more room, so only the ids are refused.
		"full": {fail: (*env).fillInboxDisk, mend: (*env).freeInboxDisk},
	} {
		t.Run(name, func(t *testing.T) {
			e := newEnv(t).tuned(func(v *wire.Timings) { v.StandAsideAfter = 500 * time.Millisecond })
			e.startRelay()
			own := e.withNewDatabase()
			calls := own.callOutside(consumerkit.Config{Concurrency: workers})
			e.emit("orders", 16)
			own.untilCheckpointed(1)

			c.fail(own)
			e.emit("orders", 100)
			e.until("the replica has stood aside and come back, time and again", func() bool {
				return e.log.count(atWarn("reason", anyValue)) >= 3
			})
			e.LessOrEqual(calls.Load(), int64(16+workers))

			c.mend(own)
			own.wantApplied("orders")
			e.LessOrEqual(calls.Load(), int64(116+2*workers), "those in flight when it failed, and when it was mended")
		})
	}
}

func TestLocalNoOutsideCallStartsOnAStandby(t *testing.T) {
	e := newEnv(t)
	e.startRelay()
	own := e.withRewindableDatabase()
	calls := own.callOutside(consumerkit.Config{})
	e.emit("orders", 16)
	own.untilCheckpointed(1)
	standby, err := own.primary.StartStandby(e.ctx, "fsync=off", "primary_conninfo=")
	e.NoError(err)
	e.Cleanup(standby.Remove)

	own.primary.Remove()
	own.switchTo(standby)
	e.emit("orders", 16)
	e.untilLogged(atWarn("error", "during recovery"))
	e.untilSwept()
	e.EqualValues(16, calls.Load())

	e.execOn(standby, `SELECT pg_promote()`)
	own.wantApplied("orders")
	e.EqualValues(32, calls.Load())
}

func TestCommitsAreAsDurableAsThePoolSaysButForOutsideCalls(t *testing.T) {
	e := newEnv(t)
	e.onCommit(`true`, `UPDATE effects SET worker = current_setting('synchronous_commit') WHERE n = new.n`)
	relaxed := e.withDatabase(e.dbURL + "&synchronous_commit=off")
	e.inject("a", "k")
	relaxed.consume(consumerkit.Config{}, apply)
	e.untilEffects(1)
	relaxed.callOutside(consumerkit.Config{Group: "mail"})
	e.untilEffects(2)
	e.Equal([]string{"off", "on"}, column[string](e, `SELECT worker FROM effects ORDER BY n`))
}
