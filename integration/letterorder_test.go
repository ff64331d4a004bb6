package integration

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/tailpost/tailpost/consumerkit"
	"github.com/tailpost/tailpost/internal/consumer/store/deadletter"
	"github.com/tailpost/tailpost/internal/ops/status"
	"github.com/tailpost/tailpost/internal/wire"
	"github.com/tailpost/tailpost/migrations"
	"github.com/tailpost/tailpost/outbox"
)

// listed returns the ids that `dlq list` prints with these flags.
func (e *env) listed(flags ...string) []string {
	e.Helper()
	var ids []string
	for _, l := range ask[[]deadletter.Letter](e, append([]string{"dlq", "list"}, flags...)...) {
		ids = append(ids, l.EventID)
	}
	return ids
}

func TestCancelledAccountsStayCancelledAfterTheRunbooksRetry(t *testing.T) {
	const accounts = 20
	e := newEnv(t)
	e.exec(`CREATE TABLE plans (account text PRIMARY KEY, plan text)`)
	r := e.spawnRelay("a")
	var d defect
	e.consume(consumerkit.Config{}, func(ctx context.Context, tx pgx.Tx, m consumerkit.Message) error {
		// The fault kills each account's first event, and no other.
		if m.Type == "pro" && !d.mended.Load() {
			return consumerkit.Permanent(errors.New("the price list cannot be read"))
		}
		_, err := tx.Exec(ctx, `INSERT INTO plans VALUES ($1, $2) ON CONFLICT (account) DO UPDATE SET plan = $2`, m.Key, m.Type)
		return err
	})
	for i := range accounts {
		key := fmt.Sprint("account ", i)
		e.write(
			outbox.Event{ID: key + " pro", Stream: "orders", Key: key, Type: "pro"},
			outbox.Event{ID: key + " cancelled", Stream: "orders", Key: key, Type: "cancelled"},
		)
	}
	e.untilLetters(accounts)
	e.untilAcknowledged("billing", "orders")
	e.Zero(e.count("plans"))

	const waiting = "20 event(s) wait behind them"
	shown := e.trouble(waiting)
	e.untilServed(r.url+"/", waiting, "tailpost dlq retry")
	e.untilServed(r.url+"/stream?name=orders", "20 held keys, 20 events waiting")
	e.untilServed(r.url+"/letters", "held, with 1 event behind it")
	e.untilServed(r.url+"/metrics", `tailpost_group_held_events{group="billing",stream="orders"} 20`)
	e.Contains(e.tailpost("dlq", "list"), "holds its key, 1 behind it")
	e.Contains(e.try("trace", "account 0 pro").out, "1 event(s) wait behind it")

	d.mended.Store(true)
	e.paste(shown, "dlq retry", "")
	e.untilRows(waitingKeyRows, 0)
	e.Equal(accounts, e.count(`plans WHERE plan = 'cancelled'`))
}

func TestBuriedEventHoldsItsKeyAsItsGroupIsConfiguredNow(t *testing.T) {
	t.Parallel()
	holding := consumerkit.Config{}
	skipping := consumerkit.Config{SkipDeadLetters: true}
	unordered := consumerkit.Config{Unordered: true}
	for name, c := range map[string]struct {
		parkedBy, buriedUnder consumerkit.Config
		holds                 bool
	}{
		"by default":            {parkedBy: holding, buriedUnder: holding, holds: true},
		"no longer skipping":    {parkedBy: skipping, buriedUnder: holding, holds: true},
		"skipping by now":       {parkedBy: holding, buriedUnder: skipping},
		"having given up order": {parkedBy: holding, buriedUnder: unordered},
	} {
		t.Run(name, func(t *testing.T) {
			e := newEnv(t)
			e.startRelay()
			var d defect
			c.parkedBy.Backoff = backoff(time.Hour)
			stop := e.consume(c.parkedBy, d.handle)
			e.account("k", "a", "b")
			e.untilParked(2)
			stop()
			e.consume(c.buriedUnder, d.handle)
			e.until("the key is marked as its consumer is configured", func() bool {
				return e.onlyKeyWouldBeHeld() == c.holds
			})

			e.Contains(e.tailpost("parked", "bury", "--all", "--dry-run"), "1 event(s) would be buried")
			e.Contains(e.tailpost("parked", "bury", "--all", "--yes"), "Buried 1 event(s)")
			letter := e.letters()[0]
			e.Equal(c.holds, letter.HoldsKey)
			e.Equal(!c.holds, letter.MayBeOvertaken)
			if !c.holds {
				e.wantAppliedBut([]string{"a"}, "orders")
				return
			}
			d.mended.Store(true)
			e.tailpost("dlq", "retry", "a")
			e.untilEffects(2)
			e.wantApplied("orders")
		})
	}
}

// atSchemaSix returns an env whose database has the first six migrations.
func atSchemaSix(t *testing.T) *env {
	e := bareEnv(t).withEmptyDatabase().withNewRedis()
	names, err := fs.Glob(migrations.FS(), "0000[1-6]_*.sql")
	e.NoError(err)
	for _, name := range names {
		script, err := fs.ReadFile(migrations.FS(), name)
		e.NoError(err)
		e.exec(string(script))
	}
	return e
}

func entryOfType(eventType, id, key string) wire.Fields {
	return wire.Fields{"event_id", id, "type", eventType, "key", key, "created_at", "2026-01-01T00:00:00Z", "payload", ""}
}

// sixKeyID is the id of a key's row, as a consumer of schema version 6 makes it.
const sixKeyID = `substr(sha256('billing\000orders\000key:'::bytea || convert_to($2::text, 'UTF8')), 1, 16)`

// buryAtSix stores a dead letter as a consumer of schema version 6 does.
func (e *env) buryAtSix(id, key string, hold bool) {
	e.exec(`SELECT tailpost.bury('billing', 'orders', $1, `+sixKeyID+`, 0, $3, convert_to($2, 'UTF8'), 0, $2, '', '1-0', 'no', 5, $4)`,
		id, key, hold, entryOfType("", id, key).Bytes())
}

// parkAtSix parks an event for an hour, as a consumer of schema version 6 does by default.
func (e *env) parkAtSix(id, key string) {
	e.exec(`SELECT tailpost.park('billing', 'orders', false, ARRAY[$1::text], ARRAY[`+sixKeyID+`], ARRAY[convert_to($2, 'UTF8')],
		'{0}', '{3600000}', '{1-0}', ARRAY[$2], '{""}', ARRAY[$3::bytea], '{1}', '{0}', '{no}')`,
		id, key, entryOfType("", id, key).Pack())
}

func TestEventThatAnEarlierReleaseParkedHoldsItsKeyOnceBuried(t *testing.T) {
	e := atSchemaSix(t)
	e.parkAtSix("first", "k")
	e.parkAtSix("second", "k")
	e.migrated()

	e.tailpost("parked", "bury", "first") // before any consumer of this release has run
	e.consume(consumerkit.Config{}, apply)
	e.inject("third", "k")
	e.untilAcknowledged("billing", "orders")
	e.Empty(e.effects())
	e.tailpost("dlq", "retry", "first")
	e.untilEffects(3)
	e.Equal([]string{"first", "second", "third"}, e.effects())
}

func TestLettersOfAnEarlierReleaseSayThatTheyMayHaveBeenOvertaken(t *testing.T) {
	e := atSchemaSix(t)
	for _, id := range []string{"z oldest", "y older", "x old"} {
		e.buryAtSix(id, "k", false)
	}
	e.buryAtSix("held", "ledger", true)
	e.buryAtSix("keyless", "", false)
	e.migrated()
	r := e.spawnRelay("a")
	var d defect
	e.consume(consumerkit.Config{}, d.handle)
	e.account("k", "new", "behind")
	e.untilParked(1)

	const mark = "may have been overtaken"
	e.Equal([]string{"z oldest", "y older", "x old"}, e.listed("--overtaken"))
	e.Equal([]string{"held", "keyless", "new"}, e.listed("--in-order"))
	e.Contains(e.tailpost("dlq", "list", "x old"), mark)
	e.Contains(e.tailpost("dlq", "show", "x old"), mark)
	e.Contains(e.tailpost("dlq", "summary"), "3 "+mark)
	e.Contains(e.try("trace", "x old").out, mark)
	e.True(ask[status.Trace](e, "trace", "x old").Groups[0].MayBeOvertaken)
	e.untilServed(r.url+"/causes", "3 "+mark)
	e.untilServed(r.url+"/letters", mark)
	e.untilServed(r.url+"/event?id=x+old", mark)

	refused := e.try("dlq", "retry", "--all")
	e.Contains(refused.errors, "3 of 6 dead letter(s) "+mark)
	e.Contains(refused.errors, "add --yes")
	e.Zero(e.count(lettersToRetry))

	// The end of an old letter does not free the key that a newer one holds.
	e.tailpost("dlq", "discard", "y older", "--yes")
	e.Equal(1, e.count(keysHeldByLetter, "new"))
	d.mended.Store(true)
	e.tailpost("dlq", "retry", "--key", "k", "--yes")
	e.untilEffects(4)
	e.Equal([]string{"z oldest", "x old", "new", "behind"}, e.effects())
	e.tailpost("dlq", "retry", "--all")
	e.untilEffects(6)
}

func TestRetryAsksOnlyIfALetterMayHaveBeenOvertaken(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		cfg       consumerkit.Config
		redisOnly bool
		overtaken []string
	}{
		"by default":              {overtaken: []string{"1-1"}},
		"skipping":                {cfg: consumerkit.Config{SkipDeadLetters: true}, overtaken: []string{"1-1", "keyed"}},
		"unordered":               {cfg: consumerkit.Config{Unordered: true}},
		"skipping in Redis alone": {cfg: consumerkit.Config{SkipDeadLetters: true}, redisOnly: true, overtaken: []string{"1-1", "keyed"}},
		"unordered in Redis":      {cfg: consumerkit.Config{Unordered: true}, redisOnly: true},
	} {
		t.Run(name, func(t *testing.T) {
			e := newEnv(t)
			e.do("xadd", "orders", "1-1", "nobody", "can read this")
			e.inject("keyed", "k")
			e.inject("keyless", "")
			if c.redisOnly {
				cfg := e.config(c.cfg)
				cfg.DB = nil
				e.run(consumerkit.NewRedisOnly(cfg, func(ctx context.Context, m consumerkit.Message) error {
					return failWithType(ctx, nil, m)
				}))
			} else {
				e.consume(c.cfg, failWithType)
			}
			e.untilLength("orders:dlq", 3)

			e.ElementsMatch(c.overtaken, e.listed("--overtaken"))
			e.Contains(e.tailpost("dlq", "retry", "--in-order"), fmt.Sprint(3-len(c.overtaken), " dead letter(s) will be retried"))
			for _, id := range c.overtaken {
				e.Contains(e.try("dlq", "retry", id).errors, "add --yes")
			}
		})
	}
}

func TestLetterThatAnEarlierReleaseKeptInRedisMayHaveBeenOvertaken(t *testing.T) {
	e := newEnv(t)
	e.do("sadd", "tailpost:dead", `{"stream":"orders","group":"mail","event_id":""}`)
	for id, key := range map[string]string{"keyed": "k", "keyless": ""} {
		letter := fmt.Sprintf(`{"stream":"orders","group":"mail","event_id":%q,"key":%q,"error":"no"}`, id, key)
		e.do("hset", deadletter.Keys("orders", "mail")[0], id, letter)
	}
	e.Equal([]string{"keyed"}, e.listed("--overtaken"))
	e.Equal([]string{"keyless"}, e.listed("--in-order"))
}
