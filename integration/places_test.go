package integration

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/tailpost/tailpost/consumerkit"
	"github.com/tailpost/tailpost/internal/ops/action"
	"github.com/tailpost/tailpost/internal/ops/places"
	"github.com/tailpost/tailpost/internal/ops/status"
	"github.com/tailpost/tailpost/outbox"
	"github.com/tailpost/tailpost/relay"
)

func failWithKey(_ context.Context, _ pgx.Tx, m consumerkit.Message) error {
	return errors.New("no account for " + m.Key)
}

// parkKeys has group billing park an event of each key in the database of billing, and stop.
func (e *env) parkKeys(billing *env, keys ...string) {
	e.Helper()
	stop := billing.consume(consumerkit.Config{Backoff: backoff(time.Hour)}, failWithKey)
	for i, key := range keys {
		e.write(outbox.Event{Stream: "orders", Key: key})
		billing.untilParked(i + 1)
	}
	e.until("it has reported them", func() bool {
		return strings.Contains(e.hashes("*:reports:*"), fmt.Sprintf(`"parked":%d`, len(keys)))
	})
	stop()
}

// hashes returns all that the matching keys hold.
func (e *env) hashes(pattern string) string {
	var all strings.Builder
	for _, key := range e.keys(pattern) {
		fmt.Fprintln(&all, reply(e, e.redis.HGetAll(e.ctx, key)))
	}
	return all.String()
}

func TestConsumersDatabaseIsRememberedWhenRedisForgetsIt(t *testing.T) {
	e := newEnv(t)
	billing := e.withNewDatabase()
	e.startRelay()
	e.parkKeys(billing, "ada")
	e.untilRecorded(billing, "billing")
	e.do("flushall")

	partial := e.try("erase", "--key", "ada", "--yes")
	e.Equal(1, partial.code, partial.errors)
	e.Regexp("database "+billing.sourceID()+` .* not reached: give its URL with --consumer-database-url`, partial.out)
	e.wantNothingDone([]string{"stream", "drop", "orders", "--yes"}, billing.sourceID(), "--consumer-database-url")
	e.wantNothingDone([]string{"group", "drop", "orders", "billing", "--purge", "--yes"}, billing.sourceID(), "--consumer-database-url")
	e.Equal(1, billing.count(parkedRows))

	e.tailpost("erase", "--key", "ada", "--yes", "--consumer-database-url", billing.dbURL)
	e.Zero(billing.count(parkedRows))
	e.tailpost("stream", "drop", "orders", "--yes", "--consumer-database-url", billing.dbURL)
	e.Zero(billing.count(inboxRows))
}

// This is also the state just after an upgrade.
func TestPlaceThatNoRelayHasRecordedIsNotTakenForAbsent(t *testing.T) {
	e := newEnv(t)
	billing := e.withNewDatabase()
	r := e.startRelay()
	e.parkKeys(billing, "ada")
	e.untilRows(lanesOfBillingAlone, 1)
	r.stop()
	e.forgetPlaces()

	erase := []string{"erase", "--key", "ada", "--dry-run"}
	e.Contains(e.try(erase...).out, "database "+billing.sourceID(), "Redis still tells")
	e.do("flushall")
	e.startRelay()
	e.untilSwept()
	unknown := e.try(erase...)
	e.Equal(1, unknown.code)
	e.Contains(unknown.out, `any database of group "billing"`)

	// Either piece of its advice settles it.
	e.tailpost(append(erase, "--consumer-database-url", billing.dbURL)...)
	e.Contains(unknown.out, "tailpost group create orders billing")
	e.tailpost("group", "create", "orders", "billing")
	e.tailpost(erase...)
}

func TestGroupsWithoutADatabaseAreNoGap(t *testing.T) {
	e := newEnv(t)
	r := e.startRelay()
	e.emit("orders", 1)
	e.tailpost("group", "create", "orders", "undeployed")
	e.createGroup("orders", "plain")
	e.drain("orders", "plain", 1)
	cfg := e.config(consumerkit.Config{Group: "mail", SkipDeadLetters: true})
	cfg.DB = nil
	stop := e.run(consumerkit.NewRedisOnly(cfg, func(context.Context, consumerkit.Message) error { return nil }))
	e.untilRows(placeRows, 3)
	stop()
	r.stop()
	e.do("flushall")

	e.tailpost("erase", "--key", "ada", "--yes")
	e.tailpost("stream", "drop", "orders", "--yes")
}

func TestGroupThatHasMovedHasBothDatabasesUntilOneIsRetired(t *testing.T) {
	e := newEnv(t)
	old, current := e.withNewDatabase(), e.withNewDatabase()
	e.startRelay()
	e.parkKeys(old, "ada")
	e.untilRecorded(old, "billing")
	stop := current.consume(consumerkit.Config{}, apply)
	e.untilRecorded(current, "billing")
	stop()

	erase := []string{"erase", "--key", "ada", "--yes", "--consumer-database-url", current.dbURL}
	partial := e.try(erase...)
	e.Equal(1, partial.code)
	e.Contains(partial.out, "tailpost source retire "+old.sourceID())
	e.tailpost("source", "retire", old.sourceID(), "--yes")
	e.untilSwept()
	e.tailpost(erase...)

	dropped := e.try("group", "drop", "orders", "billing", "--yes")
	e.Contains(dropped.errors, "database "+current.sourceID()+" stays there")
	e.Equal(1, e.try("erase", "--key", "ada", "--yes").code)
	e.tailpost("source", "retire", current.sourceID(), "--yes")
	e.untilSwept()
	e.tailpost("erase", "--key", "ada", "--yes")
}

func TestPlaceSeenBeforeItWasForgottenIsNotRecordedAfterwards(t *testing.T) {
	e := newEnv(t)
	e.tailpost("group", "create", "orders", "billing")
	record, err := places.Load(e.ctx, e.db, nil)
	e.NoError(err)
	e.tailpost("group", "drop", "orders", "billing", "--yes")
	e.NoError(places.Save(e.ctx, e.db, record, []places.Place{{Stream: "orders", Group: "billing", Database: "stale"}}))
	e.Zero(e.count(placeRows))
}

func TestPlacesOfManyStreamsAreAllRecorded(t *testing.T) {
	e := newEnv(t)
	const streams = 1100
	other := e.withNewDatabase()
	for _, source := range []*env{e, other} {
		source.exec(`INSERT INTO tailpost.outbox (stream, payload) SELECT 'tenant-' || n, '' FROM generate_series(1, $1::int) n`, streams)
		source.startRelay()
	}
	e.untilRows(placeRows, streams)
}

func TestEraseTakesTheKeyOutOfWhatStoppedConsumersReported(t *testing.T) {
	t.Parallel()
	for name, mayRewrite := range map[string]bool{"with HSET": true, "without HSET": false} {
		t.Run(name, func(t *testing.T) {
			e := newEnv(t)
			billing := e.withNewDatabase()
			e.startRelay()
			e.parkKeys(billing, "adaline", "bob")
			// This group cannot park, so the entry stays pending, with its error beside it.
			cfg := e.config(consumerkit.Config{Group: "mail", SkipDeadLetters: true, Backoff: backoff(time.Hour)})
			cfg.DB = nil
			stop := e.run(consumerkit.NewRedisOnly(cfg, func(ctx context.Context, m consumerkit.Message) error {
				return failWithKey(ctx, nil, m)
			}))
			e.until("the error is stored", func() bool { return strings.Contains(e.hashes("*:tries:mail"), "adaline") })
			stop()
			e.Contains(e.try("status").out, "adaline")

			operator := e
			if !mayRewrite {
				e.do("acl", "setuser", "operator", "on", ">CHANGE-ME", "~*", "allcommands", "-hset")
				operator = e.asRedisUser("operator")
			}
			operator.tailpost("erase", "--key", "adaline", "--yes", "--consumer-database-url", billing.dbURL)
			e.NotContains(e.hashes("*:reports:*")+e.hashes("*:tries:*")+e.try("status", "--json").out, "adaline")
			g := ask[status.Status](e, "status").Stream("orders").Group("billing")
			if mayRewrite {
				e.EqualValues(1, g.Parked)
			} else {
				e.Contains(g.Unknown, status.ParkedSize)
			}
		})
	}
}

func TestEraseLeavesTheSameKeyInAnotherDatabasesStream(t *testing.T) {
	e := newEnv(t)
	warehouse := e.withNewDatabase()
	e.startRelay()
	warehouse.startRelay()
	e.consume(consumerkit.Config{Streams: []string{"orders", "parts"}}, failWithType)
	for range 2 {
		e.write(outbox.Event{Stream: "orders", Key: "7"})
		warehouse.write(outbox.Event{Stream: "parts", Key: "7"})
	}
	e.untilLetters(2)
	e.untilParked(2)

	e.Contains(e.tailpost("erase", "--key", "7", "--yes"), `stream "parts"`)
	e.Len(e.letters(), 1)
	e.Equal("parts", e.letters()[0].Stream)
	e.Equal(1, e.count(parkedRows))
	e.Equal(2, e.length("parts"))
}

func TestReplayRefusesToReachBackFurtherThanIsRetained(t *testing.T) {
	e := newEnv(t)
	e.set("orders", relay.StreamSettings{Keep: time.Millisecond})
	r := e.startRelayWith(relay.Config{Retention: time.Second})
	e.createGroup("orders", "billing")
	e.emit("orders", 19)
	e.drain("orders", "billing", 19)
	e.untilRows("tailpost.outbox", 0)
	r.stop()
	e.startRelay()
	e.emit("orders", 2)
	e.drain("orders", "billing", 2)

	e.wantNothingDone([]string{"replay", "orders", "--group", "search", "--yes"}, "backfill")
	refused := e.try("replay", "orders", "--since", "720h", "--group", "search", "--yes")
	e.Equal(2, refused.code)
	e.Contains(refused.errors, "tailpost backfill")
	oldest := regexp.MustCompile(`give --since (\S+Z)`).FindStringSubmatch(refused.errors)[1]
	e.tailpost("replay", "orders", "--since", oldest, "--group", "search", "--yes")
	e.Equal(e.sent.ids("orders")[19:], e.drain("orders", "search", 2))
}

func TestDryRunCountsWhatTheRealRunDoes(t *testing.T) {
	e := newEnv(t)
	billing := e.withNewDatabase()
	e.startRelay()
	stop := billing.consume(consumerkit.Config{}, failWithType)
	for _, key := range []string{"ada", "ada", "ada", "bob", "bob"} {
		e.write(outbox.Event{Stream: "orders", Key: key})
	}
	billing.untilParked(3)
	e.untilLength("orders:dlq", 2)
	stop()
	twoSpellings := []string{"--consumer-database-url", billing.dbURL, "--consumer-database-url", billing.dbURL + "&application_name=twice"}
	with := func(args ...string) []string { return append(args, twoSpellings...) }

	dry := ask[action.Erasure](e, with("erase", "--key", "ada", "--dry-run")...)
	e.Equal(dry.Places, ask[action.Erasure](e, with("erase", "--key", "ada", "--yes")...).Places)

	e.EqualValues(2, ask[action.Replay](e, "replay", "orders", "--dry-run").Events, "erased events are not sent")

	stored := billing.count(inboxRows) + billing.count(letterRows) + billing.count(parkedRows)
	want := fmt.Sprintf("Its %d processed id(s)", stored)
	e.Contains(e.tailpost(with("group", "drop", "orders", "billing", "--purge", "--dry-run")...), want)
	e.Contains(e.try(with("group", "drop", "orders", "billing", "--purge", "--yes")...).errors, want)
	e.Zero(billing.count(inboxRows) + billing.count(letterRows) + billing.count(parkedRows))
	e.Zero(e.length("orders:dlq"))
}
