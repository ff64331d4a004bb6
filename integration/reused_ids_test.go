package integration

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/tailpost/tailpost/consumerkit"
	"github.com/tailpost/tailpost/internal/consumer/store"
	"github.com/tailpost/tailpost/internal/wire"
	"github.com/tailpost/tailpost/outbox"
)

// injectContent adds an entry to the stream orders. No two have the same time or headers.
func (e *env) injectContent(id, key, eventType, payload string) {
	now := time.Now().Format(time.RFC3339Nano)
	e.do("xadd", "orders", "*", "event_id", id, "type", eventType, "key", key, "created_at", now, "payload", payload,
		"headers", fmt.Sprintf(`{"sent": %q}`, now))
}

// ownIDOfX is the id that an event gets if it comes with the id "x", and a different event has that one.
func ownIDOfX(key, payload string) string {
	return store.ReusedID("x", store.FingerprintOf(wire.Event{ID: "x", Key: key, Payload: []byte(payload)}))
}

func (e *env) effectsOfKey(key string) []string {
	return column[string](e, `SELECT event_id FROM effects WHERE key = $1 ORDER BY n`, key)
}

// A consumerMaker makes a consumer that writes each event's effect.
type consumerMaker func(e *env, cfg consumerkit.Config) (*consumerkit.Consumer, error)

func oneStepConsumer(e *env, cfg consumerkit.Config) (*consumerkit.Consumer, error) {
	return consumerkit.New(e.config(cfg), apply)
}

func sharingConsumer(e *env, cfg consumerkit.Config) (*consumerkit.Consumer, error) {
	cfg.EventsPerTx = 10
	cfg.Concurrency = 1
	return consumerkit.New(e.config(cfg), apply)
}

func sqlConsumer(e *env, cfg consumerkit.Config) (*consumerkit.Consumer, error) {
	return consumerkit.NewSQL(e.config(cfg), func(ctx context.Context, tx *sql.Tx, m consumerkit.Message) error {
		_, err := tx.ExecContext(ctx, insertEffect, m.ID, m.Key, m.Attempt, "")
		return err
	})
}

func batchConsumer(e *env, cfg consumerkit.Config) (*consumerkit.Consumer, error) {
	cfg.Concurrency = 1
	return consumerkit.NewBatch(e.config(cfg), func(ctx context.Context, tx pgx.Tx, batch []consumerkit.Message) error {
		for _, m := range batch {
			if err := apply(ctx, tx, m); err != nil {
				return err
			}
		}
		return nil
	})
}

// applyOutside writes the effect outside the kit's transaction. It also spoils the payload, as a handler may.
func (e *env) applyOutside(ctx context.Context, m consumerkit.Message) error {
	clear(m.Payload)
	_, err := e.db.Exec(ctx, insertEffect, m.ID, m.Key, m.Attempt, "")
	return err
}

func twoStepConsumer(e *env, cfg consumerkit.Config) (*consumerkit.Consumer, error) {
	call := func(ctx context.Context, m consumerkit.Message) (func(context.Context, pgx.Tx) error, error) {
		return nil, e.applyOutside(ctx, m)
	}
	return consumerkit.NewTwoStep(e.config(cfg), call)
}

func redisOnlyConsumer(e *env, cfg consumerkit.Config) (*consumerkit.Consumer, error) {
	cfg = e.config(cfg)
	cfg.DB = nil
	cfg.SkipDeadLetters = true
	return consumerkit.NewRedisOnly(cfg, e.applyOutside)
}

func TestReusedIDBecomesALetterThatHoldsItsKeyAndIsAppliedOnce(t *testing.T) {
	t.Parallel()
	for name, makeConsumer := range map[string]consumerMaker{
		"one step": oneStepConsumer, "shared": sharingConsumer, "sql": sqlConsumer,
		"batch": batchConsumer, "two steps": twoStepConsumer,
	} {
		t.Run(name, func(t *testing.T) {
			e := newEnv(t)
			// The consumer has all of these in memory at once.
			e.injectContent("x", "k", "", "first")
			e.injectContent("before", "k", "", "")
			e.injectContent("x", "k", "", "first")
			e.injectContent("x", "k", "", "second")
			e.injectContent("after", "k", "", "")
			e.injectContent("other", "another key", "", "")
			e.run(makeConsumer(e, consumerkit.Config{}))
			e.untilAcknowledged("billing", "orders")

			ownID := ownIDOfX("k", "second")
			letter := e.untilLetters(1)[0]
			e.Equal(ownID, letter.EventID)
			e.Equal(store.ReuseError, letter.Error)
			e.True(letter.HoldsKey)
			e.Equal([]string{"x", "before"}, e.effectsOfKey("k"))
			e.Equal([]string{"other"}, e.effectsOfKey("another key"))

			// It is a duplicate from now on, both before its retry and after.
			e.injectContent("x", "k", "", "second")
			e.untilAcknowledged("billing", "orders")
			e.tailpost("dlq", "retry", ownID)
			e.untilEffects(5)
			e.injectContent("x", "k", "", "second")
			e.untilAcknowledged("billing", "orders")
			e.untilParked(0)
			e.Equal([]string{"x", "before", ownID, "after"}, e.effectsOfKey("k"))
			e.Empty(e.letters())
		})
	}
}

func TestClaimKeepsAKeysLaterEventsBehindAReusedID(t *testing.T) {
	e := newEnv(t)
	subscription := subscriptionOf("billing")
	e.exec(`SELECT tailpost.record(` + subscription + `, '{x, known}', '{1, 1}', now())`)
	verdicts := value[string](e, `SELECT tailpost.claim_entries(`+subscription+`,
		ids => '{before, x, after, known, other}', fingerprints => '{1, 2, 1, 1, 1}', keys => '{k, k, k, k, o}',
		program => tailpost.schema_version(), patience_ms => 1000)`)
	e.Equal("nrakn", verdicts)
	e.Zero(e.count(inboxRowsOfEvent, "after"))
}

func TestReusedIDWithoutPostgresBecomesALetterToo(t *testing.T) {
	e := newEnv(t)
	e.injectContent("x", "k", "", "first")
	e.injectContent("x", "k", "", "second")
	e.injectContent("x", "k", "", "first")
	e.injectContent("x", "k", "", "second")
	e.run(redisOnlyConsumer(e, consumerkit.Config{}))
	e.untilAcknowledged("billing", "orders")
	e.Equal([]string{"x"}, e.effects())
	e.Equal(1, strings.Count(e.tailpost("dlq", "list", "--json"), "reused id"))

	ownID := ownIDOfX("k", "second")
	e.tailpost("dlq", "retry", ownID, "--yes")
	e.untilEffects(2)
	e.injectContent("x", "k", "", "second")
	e.untilAcknowledged("billing", "orders")
	e.Equal([]string{"x", ownID}, e.effects())
}

func TestReusedIDThatIsParkedDiesInItsTurn(t *testing.T) {
	e := newEnv(t)
	e.injectContent("x", "elsewhere", "", "")
	var d defect
	e.consume(consumerkit.Config{Backoff: backoff(time.Hour)}, d.handle)
	e.untilEffects(1)
	e.injectContent("failing", "k", "bad", "")
	e.untilParked(1)
	e.injectContent("x", "k", "", "")
	e.injectContent("x", "k", "", "")
	e.injectContent("after", "k", "", "")
	e.untilAcknowledged("billing", "orders")
	e.untilParked(3)
	e.Empty(e.letters())

	d.mended.Store(true)
	e.tailpost("parked", "retry", "failing")
	letter := e.untilLetters(1)[0]
	e.Equal(store.ReuseError, letter.Error)
	e.Equal([]string{"failing"}, e.effectsOfKey("k"))
	e.tailpost("dlq", "retry", letter.EventID)
	e.untilEffects(4)
	e.Equal([]string{"failing", ownIDOfX("k", ""), "after"}, e.effectsOfKey("k"))
}

func TestTwoDatabasesThatWriteOneIDLoseNeitherEvent(t *testing.T) {
	a := newEnv(t)
	b := a.withNewDatabase()
	a.startRelay()
	b.startRelay()
	a.write(outbox.Event{ID: "order 1", Stream: "orders", Key: "ada"})
	b.write(outbox.Event{ID: "order 1", Stream: "orders", Key: "bob"})
	a.untilLength("orders", 2)
	a.consume(consumerkit.Config{}, apply)

	letter := a.untilLetters(1)[0]
	a.Equal(store.ReuseError, letter.Error)
	a.tailpost("dlq", "retry", letter.EventID)
	a.untilEffects(2)
	a.ElementsMatch([]string{"ada", "bob"}, column[string](a, `SELECT key FROM effects`))
}

func TestDerivedMigratedAndErasedIDsMatchAnyEvent(t *testing.T) {
	const derivedID = "01234567-89ab-8d1d-a123-0123456789ab"
	e := atSchemaSix(t)
	e.storeIDsAtSix("billing", `SELECT 'migrated'`)
	e.migrated()
	e.startRelay()
	e.consume(consumerkit.Config{}, failWithType)
	e.write(outbox.Event{ID: "erased letter", Stream: "orders", Key: "ada", Type: "no"})
	e.write(outbox.Event{ID: "erased while parked", Stream: "orders", Key: "ada", Type: "no"})
	e.untilParked(1)
	e.untilLetters(1)
	e.tailpost("erase", "--key", "ada", "--yes")
	e.injectContent(derivedID, "k", "", "first")
	e.untilLetters(1)

	for _, id := range []string{derivedID, "migrated", "erased letter", "erased while parked"} {
		e.injectContent(id, "another key", "", "second")
	}
	e.untilAcknowledged("billing", "orders")
	e.Equal([]string{derivedID}, e.eventsIn(letterRows))
	e.Zero(e.count(parkedRows))
}

func TestIDThatALetterHasReusedIsNotPruned(t *testing.T) {
	e := newEnv(t)
	e.injectContent("x", "k", "", "first")
	e.injectContent("old", "k", "", "")
	stop := e.consume(consumerkit.Config{}, apply)
	e.untilEffects(2)
	e.backdateProcessedIDs(time.Hour)
	e.injectContent("x", "k", "", "second")
	e.untilLetters(1)
	stop()
	e.Equal(1, e.count(inboxRowsOfEvent+` AND processed_at > now() - interval '30 min'`, "x"), "its age starts again")

	e.backdateProcessedIDs(time.Hour)
	e.exec(`SELECT tailpost.prune(` + subscriptionOf("billing") + `, '-infinity', keep => '1 s', most => 100)`)
	e.Zero(e.count(inboxRowsOfEvent, "old"))
	e.Equal(1, e.count(inboxRowsOfEvent, "x"))
}

func TestLetterThatTurnsOutToReuseAnIDOnceItIsDecodedSaysSo(t *testing.T) {
	e := newEnv(t)
	e.injectContent("x", "", "", "first")
	e.do("xadd", "orders", "*", "body", "second")
	var d defect
	decode := func(fields map[string]string) (consumerkit.Message, error) {
		if !d.mended.Load() {
			return consumerkit.Message{}, errors.New("unknown format")
		}
		return consumerkit.Message{ID: "x", Payload: []byte(fields["body"])}, nil
	}
	e.consume(consumerkit.Config{Decode: decode}, apply)
	e.untilEffects(1)
	e.untilLetters(1)

	d.mended.Store(true)
	e.tailpost("dlq", "retry", "--all", "--yes")
	e.until("the letter names the reuse", func() bool { return len(e.lettersThatSay(store.ReuseError)) == 1 })
	e.tailpost("dlq", "retry", "--all", "--yes")
	e.untilEffects(2)
	e.Equal([]string{"x", ownIDOfX("", "second")}, e.effects())
	e.Empty(e.letters())
}
