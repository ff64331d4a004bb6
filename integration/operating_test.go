package integration

import (
	"context"
	"encoding/json"
	"errors"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/tailpost/tailpost/consumerkit"
	"github.com/tailpost/tailpost/internal/ops/action"
	"github.com/tailpost/tailpost/internal/ops/status"
	"github.com/tailpost/tailpost/internal/wire"
	"github.com/tailpost/tailpost/outbox"
	"github.com/tailpost/tailpost/relay"
)

// trouble waits for status to say all of the texts, requires it to exit 1, and returns what it printed.
func (e *env) trouble(texts ...string) string {
	e.Helper()
	var o outcome
	defer func() { e.Equal(1, o.code, o.out+o.errors) }()
	e.untilCommand("status says "+strings.Join(texts, " and "), func() bool {
		o = e.try("status")
		return !slices.ContainsFunc(texts, func(text string) bool { return !strings.Contains(o.out, text) })
	})
	return o.out
}

func (e *env) untilWell() {
	e.Helper()
	e.untilCommand("status finds no trouble", func() bool { return e.try("status").code == 0 })
}

// paste runs in a shell the suggested command that starts with the given words.
func (e *env) paste(text, command, more string) {
	e.Helper()
	found := regexp.MustCompile("`tailpost (" + command + "[^`]*)`").FindStringSubmatch(text)
	e.NotNil(found, "%q suggests no %q", text, command)
	e.succeed(e.command("bash", "-c", shared.binary+" "+strings.Replace(found[1], command, command+" "+more, 1)))
}

func TestStatusNamesAMissingRelay(t *testing.T) {
	e := newEnv(t)
	e.emit("orders", 7)
	e.Regexp(`orders +no relay +0 +0.0 +7 `, e.trouble("no relay is working", "`tailpost relay`"))
	e.finding("relay", status.Problem)
	e.Contains(ask[status.Trace](e, "trace", "e1").Stuck, "no relay is working")

	e.spawnRelay("the-cure")
	e.wantStream("orders")
	e.Contains(e.tailpost("status"), "Relay: the-cure")
	e.tailpost("doctor")
}

func TestStatusNamesABadKey(t *testing.T) {
	e := newEnv(t)
	e.do("set", "orders", "a string")
	e.startRelay()
	e.emit("orders", 7)
	e.untilHeld("orders", wire.HoldBadKey)
	e.Regexp(`held \(bad key\) +1 +\S+ +7 `, e.trouble(`key "orders" holds something other than a stream`, "Rename or delete that key"))
	e.Contains(ask[status.Trace](e, "trace", "e1").Stuck, "other than a stream")

	e.do("rename", "orders", "elsewhere")
	e.wantStream("orders")
	e.untilWell()
}

func TestDoctorNamesAnAbandonedGroup(t *testing.T) {
	e := newEnv(t)
	const group = "it's $OLD"
	e.set("orders", relay.StreamSettings{MaxLen: 5})
	e.tailpost("group", "create", "orders", group)
	e.startRelay()
	e.consume(consumerkit.Config{}, apply)
	e.emit("orders", 12)
	e.untilEffects(5)
	e.until("the hold names the group", func() bool { return strings.Contains(e.untilHeld("orders", wire.HoldFull), group) })
	e.Regexp(`held \(full\) +1 +\S+ +7 `, e.trouble(group))

	abandoned := e.finding("abandoned_groups", status.Problem)
	e.Contains(abandoned.Text, group)
	e.paste(abandoned.Cure, "group drop", "--yes")
	e.wantApplied("orders")
	e.untilWell()
}

func TestStatusNamesAFullRedis(t *testing.T) {
	e := newEnv(t)
	e.startRelay()
	e.fillRedis()
	e.trouble("Redis is at maxmemory", "raise maxmemory")
	e.finding("memory", status.Problem)

	e.do("config", "set", "maxmemory", 1<<30)
	e.untilLength("orders", len(e.sent.ids("orders")))
	e.untilWell()
	e.finding("memory", status.OK)
}

func TestStatusNamesADeadLetterInAnotherDatabase(t *testing.T) {
	e := newEnv(t)
	billing := e.withNewDatabase()
	e.startRelay()
	var mended atomic.Bool
	billing.consume(consumerkit.Config{}, func(ctx context.Context, tx pgx.Tx, m consumerkit.Message) error {
		if !mended.Load() {
			return consumerkit.Permanent(errors.New("\x1b[2Jno such customer"))
		}
		return apply(ctx, tx, m)
	})
	e.emit("orders", 1)
	billing.untilLetters(1)

	there := "--consumer-database-url=" + billing.dbURL
	shown := e.try("status", there)
	e.Equal(1, shown.code)
	e.Contains(shown.out, `group "billing" of stream "orders" has 1 dead letter(s)`)
	e.Contains(e.tailpost("dlq", "list", there), `\x1b[2Jno such customer`)

	mended.Store(true)
	e.paste(shown.out, "dlq retry", "'"+there+"'")
	billing.untilEffects(1)
	e.tailpost("status", there)
}

func TestDoctorChecksTheSetup(t *testing.T) {
	e := bareEnv(t).withEmptyDatabase().withNewRedis()
	e.Equal("Run `tailpost migrate up`", e.finding("schema", status.Problem).Cure)
	e.tailpost("migrate", "up")
	e.do("config", "set", "maxmemory-policy", "allkeys-lru")
	e.Equal("Set maxmemory-policy noeviction", e.finding("eviction", status.Warning).Cure)
	e.Contains(e.finding("persistence", status.Warning).Cure, "set appendonly yes")
	e.finding("redis", status.OK)
	e.withRedis("redis://"+e.freeAddress()).finding("redis", status.Problem)
}

func TestStatusCountsEachGroupsProgress(t *testing.T) {
	e := newEnv(t)
	r := e.startRelay()
	e.emit("orders", 30)
	e.createGroup("orders", "billing")
	e.drain("orders", "billing", 10)
	e.read("orders", "billing", 5)
	r.stop()                                           // It would send the deleted entry again.
	e.do("xdel", "orders", e.entries("orders")[20].ID) // after which Redis reports no lag at all

	s := ask[status.Status](e, "status").Stream("orders")
	g := s.Group("billing")
	e.Equal([]int64{0, 29, 14, 5, 1}, []int64{s.Backlog, s.Length, g.Lag, g.Pending, int64(g.Consumers)})
	e.Positive(g.LagSeconds)

	e.start(e.command(shared.binary, "status", "--watch"))
	e.until("status repeats", func() bool { return e.timesPrinted("Relay: ") > 1 })
}

func TestTraceFollowsAnEvent(t *testing.T) {
	e := newEnv(t)
	trace := func() status.Trace { return ask[status.Trace](e, "trace", "e1") }
	e.Equal(1, e.try("trace", "e1").code)
	e.Equal(status.Unknown, trace().Stage)
	e.emit("orders", 1)
	e.Equal(status.Written, trace().Stage)
	e.exec(`SELECT tailpost.sequence()`)
	e.Equal(status.Sequenced, trace().Stage)

	e.startRelayWith(briefly)
	for _, group := range []string{"acknowledged", "running", "unread"} {
		e.createGroup("orders", group)
	}
	e.drain("orders", "acknowledged", 1)
	e.read("orders", "running", 1)
	e.consume(consumerkit.Config{Group: "applied"}, apply)
	e.consume(consumerkit.Config{Group: "dead"}, func(context.Context, pgx.Tx, consumerkit.Message) error { panic("no") })
	e.untilEffects(1)
	e.untilLetters(1)
	traced := trace()
	e.Equal(e.entries("orders")[0].ID, traced.EntryID)
	e.Len(traced.Groups, 5)
	for _, g := range traced.Groups {
		e.EqualValues(g.Name, g.State)
	}
	e.Regexp(`(?s)Entry id +`+traced.EntryID+`.*dead +dead`, e.try("trace", "e1").out)

	e.tailpost("group", "drop", "orders", "running", "--yes")
	e.tailpost("group", "drop", "orders", "unread", "--yes")
	e.set("orders", relay.StreamSettings{Keep: time.Millisecond})
	e.untilRows("tailpost.outbox", 0)
	e.Equal(status.Expired, trace().Stage)
}

func TestReplayFeedsANewGroupAndHarmsNoOther(t *testing.T) {
	e := newEnv(t)
	e.set("orders", relay.StreamSettings{Keep: time.Millisecond})
	e.startRelay()
	e.consume(consumerkit.Config{}, apply)
	e.emit("orders", 10)
	e.untilEffects(10)
	since := value[time.Time](e, `SELECT now()`).Format(time.RFC3339Nano)
	e.emit("orders", 20)
	e.emit("other", 3)
	e.untilFloorIsHead()

	e.EqualValues(30, ask[action.Replay](e, "replay", "orders", "--dry-run").Events)
	unconfirmed := e.try("replay", "orders", "--since", since, "--group", "projection")
	e.Equal(2, unconfirmed.code)
	e.Contains(unconfirmed.errors, "20 event(s)")
	e.Contains(unconfirmed.errors, "These groups will be given them again: billing")
	e.Zero(e.length("orders"))

	e.tailpost("replay", "orders", "--since", since, "--group", "projection", "--yes")
	e.emit("orders", 1)
	e.Equal(e.sent.ids("orders")[10:], e.drain("orders", "projection", 21))
	e.wantApplied("orders")
}

func TestEmitWritesAllLinesOrNone(t *testing.T) {
	e := newEnv(t)
	e.startRelay()
	emit := func(lines ...string) outcome {
		cmd := e.command(shared.binary, "emit", "orders")
		cmd.Stdin = strings.NewReader(strings.Join(lines, "\r\n"))
		return e.finish(cmd)
	}
	first := strings.TrimSpace(e.tailpost("emit", "orders", `C:\new`, "--key", "7", "--header", "a=b,c"))

	refused := emit(append(slices.Repeat([]string{`{"payload": 1}`}, 1500), `{"payload": `, ``, `{"event_id": "`+first+`", "payload": 1}`)...)
	e.Equal(2, refused.code)
	e.Contains(refused.errors, "line 1501: the object does not end on this line")
	e.Contains(refused.errors, "line 1503: event id")

	e.Equal("Wrote 2 event(s).\n", emit("\ufeff"+`{"event_id": "a", "payload": {"n": 12345678901234567890123}}`, `{"event_id": 2, "payload": "text"}`).out)
	e.wantEntries("orders", first, "a", "2")
	e.Subset(e.entries("orders")[0].Values, map[string]any{"payload": `C:\new`, "key": "7", "headers": `{"a": "b,c"}`})
	e.Equal(`{"n": 12345678901234567890123}`, e.entries("orders")[1].Values["payload"])
}

func TestTailFollowsEveryShardAndJoinsNoGroup(t *testing.T) {
	e := newEnv(t)
	e.set("orders", relay.StreamSettings{Shards: 2})
	e.startRelay()
	e.write(outbox.Event{ID: "old", Stream: "orders"})
	tail := e.start(e.command(shared.binary, "tail", "orders"))
	e.untilPrinted("event_id=old")
	e.write(slices.Repeat([]outbox.Event{{Stream: "orders", Payload: []byte("\x1b[31m\n")}}, 20)...)
	e.until("tail has shown them, escaped", func() bool { return e.timesPrinted(`payload=\x1b[31m\n`) == 20 })
	tail.End(syscall.SIGINT)
	e.Zero(tail.State().ExitCode())

	e.True(json.Valid([]byte(e.tailpost("tail", "orders", "--no-follow", "--last", "1", "--json"))))
	e.Empty(ask[status.Stream](e, "stream", "show", "orders").Groups)
}

func TestReplayRefusesTheNameOfADroppedGroup(t *testing.T) {
	e := newEnv(t)
	e.startRelay()
	e.emit("orders", 3)
	stop := e.consume(consumerkit.Config{}, apply)
	e.untilRows(lanesOfBillingAlone, 1)
	e.untilEffects(3)
	stop()
	e.tailpost("group", "drop", "orders", "billing", "--yes")
	e.Contains(e.try("replay", "orders", "--group", "billing", "--yes").errors, "name a new group")
}

func TestTraceDoesNotTakeADroppedEventForAcknowledged(t *testing.T) {
	e := newEnv(t)
	e.set("orders", relay.StreamSettings{MaxLen: 5, OnFull: relay.OnFullTrim})
	e.tailpost("group", "create", "orders", "billing")
	e.startRelay()
	e.emit("orders", 20)
	e.wantEntries("orders", e.sent.ids("orders")[15:]...)
	e.untilRows(laneRows, 1)
	e.Equal(status.Unseen, ask[status.Trace](e, "trace", "e1").Groups[0].State)
}

func TestLikelyMistakesArePointedOut(t *testing.T) {
	e := newEnv(t)
	e.startRelay()
	e.wantStream("orders")
	e.untilRows(levelLanes, 1)
	e.Contains(e.try("status", "--redis-url", e.redisURL+"/3").out, "none of the relay's streams")
	e.Subset(ask[status.Status](e, "status", "--redis-url", e.redisURL+"/3").Streams[0].Unknown, status.Figures{status.Backlog, status.Length, status.StateName})
	mistyped := e.try("status", "--database-url", e.dbURL+"&dbname=walet&sslmode=prefer").errors
	e.Contains(mistyped, `"walet" does not exist`)
	e.NotContains(mistyped, "TLS")
	e.Contains(e.try("status").out, `no group reads the stream "orders"`)
	for _, command := range [][]string{{"dlq", "list"}, {"dlq", "retry"}, {"parked", "retry"}, {"events", "--key", "ada"}} {
		e.Contains(e.try(append(command, "--stream", "ordres")...).errors, `no stream "ordres"`)
	}
	e.Contains(e.try("parked", "list", "--group", "biling").errors, `no group "biling"`)
	e.Contains(e.try("trace", e.entries("orders")[0].ID).errors, "event_id field")
	e.Contains(e.try("stream", "set", "ordres", "--keep", "2h").errors, `seen a stream "ordres"`)
	e.Empty(e.try("stream", "set", "orders", "--keep", "2h").errors)
}
